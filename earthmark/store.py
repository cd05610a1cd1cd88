"""The store: finished work, kept under keys made from everything that shaped it.

An entry is a completion mark, `<key>.json`, written after whatever it stands for: a Zarr group
of maps, `<key>.zarr`, or one file, `<key>.bin`. Without its mark an entry does not exist.
"""

import dataclasses
import hashlib
import json
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, ClassVar

import dask.array
import numpy as np
import xarray as xr
import zarr
from zarr.abc.store import ByteRequest
from zarr.codecs import BloscCodec, Crc32cCodec
from zarr.core.buffer import Buffer, BufferPrototype
from zarr.storage import FsspecStore, LocalStore, WrapperStore

from earthmark.errors import DamagedStore, StudyError
from earthmark.folders import Folder, is_remote
from earthmark.grids import Floats

FORMAT = 1
MARKER = "earthmark-store.json"
TASK_BYTES = 32 * 2**20  # of maps in one Dask task: enough to hide the scheduler's overhead


def make_key(name: str, *inputs: Any) -> str:
    """`name`, followed by a digest of the values of `inputs`."""
    text = json.dumps(inputs, default=_as_json, sort_keys=True)
    return f"{name}_{hashlib.sha256(text.encode()).hexdigest()[:20]}"


def _as_json(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        return [value.dtype.str, value.shape, hashlib.sha256(value.tobytes()).hexdigest()]
    fields = [getattr(value, field.name) for field in dataclasses.fields(value) if field.compare]
    return [type(value).__name__, *fields]


class _Whole(WrapperStore):
    """Zarr would read an absent chunk as missing values. We write every chunk, so it is damage."""

    async def get(
        self, key: str, prototype: BufferPrototype, byte_range: ByteRequest | None = None
    ) -> Buffer | None:
        value = await super().get(key, prototype, byte_range)
        if value is None and "/c/" in key:
            raise FileNotFoundError(f"chunk {key} is absent")
        return value


class Store(Folder):
    def prepare(self) -> None:
        """Create the store if it is new, and refuse one that a later release wrote."""
        found = self.read_json(MARKER)
        if found is None:
            self.write(MARKER, json.dumps({"format": FORMAT}))
        elif found["format"] > FORMAT:
            raise StudyError(
                f"{self.url}: the store has format {found['format']}, and this earthmark reads "
                f"up to {FORMAT}. Upgrade earthmark, or choose another store."
            )

    def mark(self, key: str) -> dict[str, Any] | None:
        """What was noted when the entry was finished, or None if it was not."""
        return self.read_json(f"{key}.json")

    def finish(self, key: str, **notes: Any) -> None:
        self.write(f"{key}.json", json.dumps(notes))

    def put(self, key: str, content: bytes, **notes: Any) -> None:
        self.write(f"{key}.bin", content)
        self.finish(key, crc32=zlib.crc32(content), **notes)

    def get(self, key: str) -> bytes:
        with self._reading(key):
            content = self.read(f"{key}.bin")
            if zlib.crc32(content) != (self.mark(key) or {}).get("crc32"):
                raise ValueError("its checksum is wrong")
        return content

    def save(self, key: str, dataset: xr.Dataset, **notes: Any) -> None:
        """Keep a small dataset, as one NetCDF 3 file: in a bucket that is one request."""
        self.put(key, bytes(dataset.to_netcdf(engine="scipy")), **notes)

    def load(self, key: str) -> xr.Dataset:
        cftime = xr.coders.CFDatetimeCoder(use_cftime=True)
        loaded = xr.load_dataset(
            self.get(key), engine="scipy", decode_times=cftime, decode_timedelta=False
        )
        return loaded.drop_encoding()

    def create_maps(
        self,
        key: str,
        shape: tuple[int, ...],
        chunks: tuple[int, ...],
        name: str = "maps",
        attributes: dict[str, Any] | None = None,
    ) -> zarr.Array:
        """An empty float32 array (time, lat, lon), in a new group. Write it all, then `finish`."""
        return zarr.create_array(
            self.group(key),
            name=name,
            shape=shape,
            chunks=chunks,
            dtype=np.float32,
            fill_value=np.nan,
            compressors=[BloscCodec(cname="lz4", clevel=1, shuffle="shuffle"), Crc32cCodec()],
            dimension_names=("time", "lat", "lon"),
            config={"write_empty_chunks": True},
            attributes=attributes,
            overwrite=True,
        )

    def open_maps(self, key: str, name: str = "maps") -> "StoredMaps":
        with self._reading(key):
            group = _Whole(self.group(key, read_only=True))
            array = zarr.open_array(group, path=name, zarr_format=3, mode="r")
        return StoredMaps(self, key, array)

    def group(self, key: str, read_only: bool = False) -> FsspecStore | LocalStore:
        url = self / f"{key}.zarr"
        return (FsspecStore.from_url if is_remote(url) else LocalStore)(url, read_only=read_only)

    @contextmanager
    def _reading(self, key: str) -> Iterator[None]:
        """Withdraw the mark of an entry that turns out to be damaged, so that it is made again."""
        try:
            yield
        except (FileNotFoundError, ValueError) as error:
            self.remove(f"{key}.json")
            raise DamagedStore(
                f"{self / key} is damaged ({error}). Run again, and it will be rebuilt."
            ) from error


@dataclasses.dataclass(frozen=True)
class StoredMaps:
    """A finished array, whose every read is checked."""

    store: Store
    key: str
    array: zarr.Array

    ndim: ClassVar = 3
    dtype: ClassVar = np.dtype(np.float32)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.array.shape

    def __getitem__(self, selection: Any) -> Floats:
        with self.store._reading(self.key):
            return np.asarray(self.array[selection])

    def lazy(self) -> dask.array.Array:
        """A Dask array whose every task reads whole stored chunks."""
        steps, *rest = self.array.chunks
        steps *= max(1, TASK_BYTES // (4 * int(np.prod(self.array.chunks))))
        return dask.array.from_array(
            self,
            chunks=(steps, *rest),
            name=make_key("read", self.store / self.key),
            meta=np.empty((0, 0, 0), self.dtype),
            inline_array=True,
        )
