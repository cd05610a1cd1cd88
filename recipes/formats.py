"""Opening a file as what it is, whatever its name says."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import fsspec
import xarray as xr
import zarr

from earthmark.errors import EarthmarkError, SourceError, explain
from earthmark.folders import is_remote, locate
from earthmark.recipes.files import is_zarr
from earthmark.recipes.hdf5 import open_netcdf4

_OTHER_FORMATS = {
    b"<": "a web page, not data. The download probably needed a login: fetch the file again",
    b"PK": "a ZIP archive. Unzip it",
    b"\x1f\x8b": "compressed with gzip. Unpack it",
    b"GRIB": "GRIB. Convert it to NetCDF",
    b"CDF\x05": "in the CDF-5 format. Convert it with `nccopy -k nc4`",
    b"version https://git-lfs": "a Git LFS pointer. Run `git lfs pull`",
}

# xarray does the right thing with two fill values, or one of the wrong type, but warns.
warnings.filterwarnings(
    "ignore", "variable .* has (multiple fill|non-conforming)", xr.SerializationWarning
)


class AnyFormat(xr.backends.BackendEntrypoint):
    """An xarray engine for NetCDF 3 and 4 and Zarr 2 and 3.

    Values are unpacked by the file's own scale and offset. Time is left as numbers.
    """

    def open_dataset(self, filename_or_obj: Any, *, drop_variables: Any = None) -> xr.Dataset:
        with reading(filename_or_obj):
            raw = _open_raw(filename_or_obj)
            return xr.decode_cf(raw, decode_times=False, decode_timedelta=False, decode_coords=True)


def open_file(url: str) -> xr.Dataset:
    return AnyFormat().open_dataset(url)


@contextmanager
def reading(url: str) -> Iterator[None]:
    """Blame a file for whatever the libraries that read it raise."""
    try:
        yield
    except EarthmarkError:
        raise
    except PermissionError:
        raise SourceError(f"{url}: permission denied. Ask for read access.") from None
    except Exception as error:
        raise SourceError(
            f"{url}: cannot be read, and is probably truncated or damaged ({explain(error)}). "
            "Download or write it again."
        ) from error


def _open_raw(url: str) -> xr.Dataset:
    if is_zarr(url):
        indexed = zarr.open_group(url, mode="r").metadata.consolidated_metadata is not None
        return xr.open_dataset(
            url, engine="zarr", consolidated=indexed, decode_cf=False, cache=False
        )
    fs, path = locate(url)
    head = fs.cat_file(path, 0, 1024)
    if b"\x89HDF" in (head[:4], head[512:516]):
        return open_netcdf4(url)
    if head[:4] in (b"CDF\x01", b"CDF\x02"):
        # SciPy notices a truncated file, where the NetCDF library would read zeros.
        local = fsspec.open_local(f"simplecache::{url}") if is_remote(url) else path
        return xr.open_dataset(local, engine="scipy", decode_cf=False, cache=False)
    text = head.lstrip(b"\xef\xbb\xbf \t\r\n")
    known = (kind for magic, kind in _OTHER_FORMATS.items() if text.startswith(magic))
    other = (
        "neither NetCDF nor Zarr. Check the path" if head else "empty. Download or write it again"
    )
    raise SourceError(f"{url}: this file is {next(known, other)}.")
