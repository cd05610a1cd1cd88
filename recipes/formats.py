"""Opening a file as what it is, whatever its name says."""

import functools
import os
import tempfile
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import xarray as xr
import zarr

from earthmark.errors import EarthmarkError, SourceError, explain
from earthmark.folders import is_remote, locate
from earthmark.recipes.files import is_zarr, signature
from earthmark.recipes.hdf5 import open_netcdf4

# CMOR's fill value and the NetCDF library's, which files also use without declaring them.
USUAL_FILLS = np.array([1e20, -1e20, 9.969209968386869e36, -9.969209968386869e36], np.float32)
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

    Values are unpacked by the file's own scale and offset. Time is left as numbers, and
    USUAL_FILLS are left for `normalise` to mask.
    """

    def open_dataset(self, filename_or_obj: Any, *, drop_variables: Any = None) -> xr.Dataset:
        with reading(filename_or_obj):
            raw = _open_raw(filename_or_obj)
            for variable in raw.data_vars.variables.values():
                _leave_usual_fills(variable)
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


def _leave_usual_fills(variable: xr.Variable) -> None:
    """Keep xarray from copying every map in search of USUAL_FILLS, which most maps do not hold."""
    if variable.dtype.kind == "f" and not {"scale_factor", "add_offset"} & variable.attrs.keys():
        for name in ("_FillValue", "missing_value"):
            fill = variable.attrs.get(name)
            if isinstance(fill, float | np.floating) and np.isclose(fill, USUAL_FILLS, 1e-7).any():
                del variable.attrs[name]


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
        local = _download(url, signature([fs.info(path)])) if is_remote(url) else path
        return xr.open_dataset(local, engine="scipy", decode_cf=False, cache=False)
    text = head.lstrip(b"\xef\xbb\xbf \t\r\n")
    known = (kind for magic, kind in _OTHER_FORMATS.items() if text.startswith(magic))
    other = (
        "neither NetCDF nor Zarr. Check the path" if head else "empty. Download or write it again"
    )
    raise SourceError(f"{url}: this file is {next(known, other)}.")


@functools.cache
def _downloads() -> tempfile.TemporaryDirectory:
    return tempfile.TemporaryDirectory(prefix="earthmark-")


@functools.cache
def _download(url: str, _signature: str) -> str:
    """A local copy of one version of a file, which lasts as long as the process."""
    handle, local = tempfile.mkstemp(dir=_downloads().name)
    os.close(handle)
    fs, path = locate(url)
    fs.get_file(path, local)
    return local
