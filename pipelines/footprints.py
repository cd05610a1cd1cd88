"""Footprints: the areas that two sides' values are means over, and how to make them the same.

A wider mean has milder extremes and less variance. So a side's grid, or its mask, would pass for an
error of the model wherever the other side's footprint differs.
"""

import functools
from dataclasses import dataclass
from typing import NamedTuple

import dask.array
import numpy as np
import xarray as xr

from earthmark.grids import (
    COMMON_GRID,
    Floats,
    Grid,
    overlap_weights,
    regrid_values,
    transform_maps,
)
from earthmark.regions import Mask

MAX_BLUR = 0.07  # square degrees. Cells of 0.5° never add more, and it is 1-2 % of Rx1day
MAX_COVER_DIFFERENCE = 0.01  # of a footprint's area
# With 0.5, two footprints have one second moment, which suits smooth fields. With 1 or more, they
# damp white noise alike. Daily weather lies between the two.
WIDENING = 0.85


@dataclass(frozen=True)
class Footprint:
    """The way of one side's maps to the grid `target`: through `cells`, if there are any.

    The value of each of those cells is the side's mean over the same cell of `reach`.
    """

    cells: Grid | None = None
    reach: Grid | None = None
    target: Grid = COMMON_GRID

    def _steps(self, source: Grid) -> list[tuple[Grid, Grid]]:
        if self.cells is None or self.reach is None:
            return [(source, self.target)]
        return [(source, self.reach), (self.cells, self.target)]

    def regrid(self, field: xr.DataArray) -> xr.DataArray:
        """A field on the target grid, lazily if it is lazy."""
        function = functools.partial(_regrid, steps=self._steps(Grid.of(field)))
        return transform_maps(field, function, self.target.coords)

    def cover(self, counts: Floats, source: Grid) -> Floats:
        """The share of each target cell's footprint that has values, lazily if `counts` is lazy.

        `counts` holds the steps that each cell of `source` has. It needs over half of the most.
        """
        function = functools.partial(_cover, steps=self._steps(source))
        if isinstance(counts, dask.array.Array):
            return counts.rechunk(-1).map_blocks(
                function, chunks=self.target.shape, meta=np.empty((0, 0), np.float32)
            )
        return function(counts)


PLAIN = Footprint()  # straight to the 2.5° grid


def _regrid(values: Floats, steps: list[tuple[Grid, Grid]]) -> Floats:
    for source, target in steps:
        values = regrid_values(values, source, target)
    return values


def _cover(counts: Floats, steps: list[tuple[Grid, Grid]]) -> Floats:
    share = (counts > counts.max() / 2).astype(float)
    for source, target in steps:
        rows, columns = overlap_weights(source, target)
        share = rows @ share @ columns.T
    return share.astype(np.float32)


def steps_present(maps: Floats) -> Floats:
    """How many steps of (time, lat, lon) each cell has a value in, lazily if the maps are lazy."""
    if isinstance(maps, dask.array.Array):
        # Left unoptimised, the graph keeps the reads that it shares with other statistics.
        chunks = maps.rechunk({1: -1, 2: -1}).to_delayed(optimize_graph=False).ravel()
        counts = [
            dask.array.from_delayed(dask.delayed(steps_present)(chunk), maps.shape[1:], int)
            for chunk in chunks
        ]
        return dask.array.stack(counts).sum(0)
    if not np.isnan(maps.max()):  # which is quicker than counting
        return np.full(maps.shape[1:], len(maps))
    return np.count_nonzero(~np.isnan(maps), 0)


def covered_alike(model: Floats, reference: Floats) -> Mask:
    """Where two results of `Footprint.cover` agree: not at a coast that only one side stops at."""
    return abs(model - reference) <= MAX_COVER_DIFFERENCE


class _Axis(NamedTuple):
    """The cells of a grid along latitude or longitude."""

    centres: Floats
    bounds: Floats

    @property
    def spacing(self) -> float:
        return round(float(np.median(np.diff(self.bounds))), 3)

    def cuts(self, edges: Floats) -> Floats:
        """a · b for each edge that cuts a cell into the lengths a and b, and NaN off the grid."""
        before = (edges[..., None] - self.bounds[:, 0]) % 360
        products = before * (np.diff(self.bounds)[:, 0] - before)
        return np.fmax.reduce(np.where(products >= 0, products, np.nan), -1)

    def blur(self, target: "_Axis") -> float:
        """What regridding to other cells adds to a footprint's second moment: the mean of `cuts`.

        It is 0 if these cells nest in the others, and Δ²/6 if the edges fall at random.
        """
        cuts = self.cuts(target.bounds)
        return float(np.nansum(cuts) / max(1, np.isfinite(cuts).sum()))

    def matches(self, other: "_Axis") -> bool:
        """Whether the two have the same cells wherever both reach."""
        return self.blur(other) + other.blur(self) < 0.01


@functools.lru_cache(maxsize=64)
def shared_footprint(own: Grid, other: Grid) -> Footprint:
    """The way to 2.5° from the grid `own` that ends in the same footprint as that from `other`.

    It is PLAIN, and so the same for many other grids, wherever that will do.
    """
    common = _axes(COMMON_GRID)
    lat, lon = map(_way, _axes(own), _axes(other), common)
    if lat is None and lon is None:
        return PLAIN
    lat, lon = lat or (common[0], common[0]), lon or (common[1], common[1])
    return Footprint(cells=_grid(lat[0], lon[0]), reach=_grid(lat[1], lon[1]))


def _way(own: _Axis, other: _Axis, common: _Axis) -> tuple[_Axis, _Axis] | None:
    """The cells and the reach of a `Footprint` along one axis, or None to go straight to 2.5°.

    The finer side is averaged over the coarser side's cells. Where an edge of those cuts a finer
    cell, that mean takes in some of the next cell, so the coarser side reaches further too.
    Cells of one size meet half-way, where each side's weights mirror the other's.
    """
    if max(own.blur(common), other.blur(common)) <= MAX_BLUR or own.matches(other):
        return None
    fine, coarse = sorted((own, other), key=lambda axis: (axis.spacing, *axis.centres))
    if fine.spacing == coarse.spacing:
        between = _half_way(coarse, fine)
        return between, between
    if own is fine:
        return None if coarse.matches(common) else (coarse, coarse)
    if fine.blur(coarse) <= MAX_BLUR:
        return None
    margins = WIDENING * np.nan_to_num(fine.cuts(coarse.bounds)) / coarse.spacing
    return coarse, _Axis(coarse.centres, coarse.bounds + margins * [-1, 1])


def _half_way(axis: _Axis, other: _Axis) -> _Axis:
    """An axis, moved half of the way to the nearest cells of another with the same spacing."""
    offsets = (other.centres[:, None] - axis.centres + 180) % 360 - 180
    shift = offsets.flat[abs(offsets).argmin()] / 2
    return _Axis(axis.centres + shift, axis.bounds + shift)


def _axes(grid: Grid) -> tuple[_Axis, _Axis]:
    return _Axis(grid.lat, grid.lat_bounds), _Axis(grid.lon, grid.lon_bounds)


def _grid(lat: _Axis, lon: _Axis) -> Grid:
    return Grid(lat.centres, lon.centres, lat.bounds.clip(-90, 90), lon.bounds)


def width(grid: Grid) -> float:
    """The width in degrees over which a value on the 2.5° grid is a mean of this grid's field.

    Along each axis it is 1 / Σ(w² / Δ), for cells of width Δ with weights w: the plain mean over
    that width damps noise as much. It is 2.5° for a grid that nests in the common one, but 5° for
    a 2.5° grid that is offset by half a cell.
    """

    def along(source: Floats, target: Floats) -> float:
        overlaps = np.minimum(target[:, 1:], source[:, 1]) - np.maximum(target[:, :1], source[:, 0])
        overlaps = overlaps.clip(0)[overlaps.max(1) > 0]
        weights = overlaps / overlaps.sum(1, keepdims=True)
        return float(np.median(1 / (weights**2 / np.diff(source).T).sum(1)))

    around = np.concatenate([grid.lon_bounds + turn for turn in (-360, 0, 360)])
    area = along(grid.lat_bounds, COMMON_GRID.lat_bounds) * along(around, COMMON_GRID.lon_bounds)
    return area**0.5
