"""What scanning finds in a file, which is all that is needed to read it later."""

import functools
import hashlib
import re
import uuid
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from earthmark.folders import locate
from earthmark.recipes.axes import Indices, Plane
from earthmark.recipes.files import File, listing, signature
from earthmark.recipes.layers import Layer
from earthmark.recipes.stamps import Stamps
from earthmark.study import Input
from earthmark.units import is_per_month
from earthmark.variables import Range


@dataclass(frozen=True)
class Conversion:
    """From a file's values to CMOR's: mask `missing`, clip, and then scale · x + offset."""

    units: str
    scale: float
    offset: float
    missing: tuple[float, ...] = ()  # fill values that the file does not declare
    clip: Range | None = None
    blank: float | None = None  # what a whole map reads as, if its Zarr chunks were never written


@dataclass(frozen=True, eq=False)
class ZarrChunks:
    """The stored chunks of a Zarr array, which can be rewritten with no change to its metadata."""

    url: str
    axis: int | None  # of time
    length: int  # of a chunk along it
    encoding: str  # how its numbers are to be unpacked

    @functools.cached_property
    def _digests(self) -> NDArray[np.uint64]:
        """For each position along time, a sum of the signatures of the chunks there."""
        fs, path = locate(self.url)
        if "http" in fs.protocol:  # which cannot be listed, so nothing is known to be unchanged
            return np.array([uuid.uuid4().int % 2**64], np.uint64)
        with listing(self.url):
            entries = fs.find(path, detail=True)
        places, digests = [], []
        for name, entry in entries.items():
            if re.fullmatch(r"(/c)?([/.]\d+)+", key := name.removeprefix(path)):
                numbers = re.findall(r"\d+", key)
                places.append(0 if self.axis is None else int(numbers[self.axis]))
                digest = hashlib.blake2b(f"{numbers}{signature([entry])}".encode(), digest_size=8)
                digests.append(int.from_bytes(digest.digest()))
        sums = np.zeros(max(places, default=0) + 1, np.uint64)
        np.add.at(sums, places, np.array(digests, np.uint64))
        return sums

    def signature(self, steps: Indices) -> tuple[str, NDArray[np.uint64]]:
        """It changes if any chunk of these steps does, and not when others are added."""
        return self.encoding, self._digests.take(np.unique(steps // self.length), mode="clip")


@dataclass(frozen=True, eq=False)
class Presumption:
    """How to check a file that was not scanned, but taken to be like others of its series."""

    settings: Input
    run: tuple[str, str]  # the model and the experiment
    shapes: Mapping[str, tuple[str, ...]]  # the variable and its coordinates
    clock: str  # which of those is time
    witness: Any  # what must be the same of them in every file


@dataclass(frozen=True, eq=False)
class Layout:
    """How one variable of one file becomes maps in CMOR units."""

    file: File
    name: str
    plane: Plane
    stamps: Stamps
    conversion: Conversion
    streams: str | None
    chunks: Mapping[str, int]  # their length along each dimension, if the file has any
    zarr: ZarrChunks | None = None
    grows: bool = False  # whether steps may be added to the file, leaving the others as they are
    presumed: Presumption | None = None

    @property
    def monthly_totals(self) -> bool:
        monthly = self.stamps.frequency in ("mon", "clim", None)
        return monthly and is_per_month(self.conversion.units)

    def signature(self, steps: Indices) -> Any:
        return self.zarr.signature(steps) if self.zarr else self.file.signature


@dataclass(frozen=True, eq=False)
class Piece:
    """One member of one variable on one level, as far as one file holds it.

    `layer` is a model layer, or its number if the file does not say where it lies.
    """

    variable: str
    member: str
    layout: Layout
    position: Mapping[str, int]  # along the dimensions of level and member, and any of length one
    notes: tuple[str, ...]
    layer: Layer | int | None
    label: str  # of its member, as the file has it


@dataclass
class Contents:
    """What a file holds. `faults` and `left_out` give a reason for each variable they name."""

    file: File
    model: str
    experiment: str
    source: str
    layers: tuple[Layer, ...] = ()
    names: tuple[str, ...] = ()  # of all its maps, as the file has them
    pieces: list[Piece] = field(default_factory=list)
    faults: dict[str, str] = field(default_factory=dict)
    left_out: dict[str, str] = field(default_factory=dict)
    needs_grid_file: bool = False

    @property
    def is_lasting(self) -> bool:
        """Whether this holds for as long as the file keeps its signature."""
        return bool(self.file.signature) and not self.faults and not self.needs_grid_file


Scans = dict[File, list[Contents]]  # a ZIP archive has several
