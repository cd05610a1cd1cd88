"""Latitude-longitude grids, and conservative regridding between them."""

import dataclasses
import functools
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import NDArray
from scipy import sparse

Floats = NDArray[np.floating[Any]]

MIN_VALID_AREA = 0.5 - 1e-6  # of a target cell; exactly half is kept


@dataclass(frozen=True, eq=False)
class Grid:
    """Cell centres and their (n, 2) bounds, in degrees."""

    lat: Floats
    lon: Floats
    lat_bounds: Floats
    lon_bounds: Floats

    @classmethod
    @functools.cache
    def regular(cls, step: float, first_lon: float | None = None) -> "Grid":
        """The global grid whose cells have edges at the poles and, by default, at 0°E."""
        lat = np.arange(step / 2 - 90, 90, step)
        lon = np.arange(0, 360, step) + (step / 2 if first_lon is None else first_lon)
        return cls(lat, lon, lat_bounds(lat), lon_bounds(lon))

    @classmethod
    def of(cls, field: xr.DataArray | xr.Dataset) -> "Grid":
        """The grid of a field with ascending `lat` and `lon`. See `coords` for its bounds."""
        lat, lon = (field[name].values.astype(float) for name in ("lat", "lon"))
        if not {"south", "north", "west", "east"} <= set(field.coords):
            return cls(lat, lon, lat_bounds(lat), lon_bounds(lon))
        south, north, west, east = (field[n].values for n in ("south", "north", "west", "east"))
        return cls(lat, lon, np.column_stack([south, north]), np.column_stack([west, east]))

    @functools.cached_property
    def coords(self) -> xr.Coordinates:
        """Coordinates for a DataArray, which has room for bounds only as one vector an edge."""
        return xr.Coordinates(
            {
                "lat": ("lat", self.lat, {"units": "degrees_north", "standard_name": "latitude"}),
                "lon": ("lon", self.lon, {"units": "degrees_east", "standard_name": "longitude"}),
                "south": ("lat", self.lat_bounds[:, 0]),
                "north": ("lat", self.lat_bounds[:, 1]),
                "west": ("lon", self.lon_bounds[:, 0]),
                "east": ("lon", self.lon_bounds[:, 1]),
            }
        )

    @property
    def shape(self) -> tuple[int, int]:
        return self.lat.size, self.lon.size

    @property
    def spacing(self) -> tuple[float, float]:
        height, width = (np.median(np.diff(b)) for b in (self.lat_bounds, self.lon_bounds))
        return float(height), float(width)

    @functools.cached_property
    def areas(self) -> Floats:
        """Each cell's share of the sphere: Δsin φ · Δλ / 4π."""
        heights = np.diff(np.sin(np.radians(self.lat_bounds)))
        return np.outer(heights / 2, np.diff(self.lon_bounds) / 360)

    @functools.cached_property
    def weights(self) -> Floats:
        """`areas`, as one vector in single precision."""
        return self.areas.ravel().astype(np.float32)

    @functools.cached_property
    def coverage(self) -> float:
        """The share of the sphere that the grid covers."""
        return float(self.areas.sum())

    @functools.cached_property
    def _values(self) -> Floats:
        return np.concatenate([self.lat, self.lon, self.lat_bounds, self.lon_bounds], axis=None)

    def __getstate__(self) -> dict[str, Floats]:
        """Without what is cached, which Dask would send with every task."""
        return {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}

    def take_rows(self, rows: NDArray[np.bool_]) -> "Grid":
        return Grid(self.lat[rows], self.lon, self.lat_bounds[rows], self.lon_bounds)

    def matches(self, other: "Grid") -> bool:
        """Whether two grids differ by no more than storing them in single precision would."""
        return self is other or (
            self.shape == other.shape and np.allclose(self._values, other._values, 0, 1e-3)
        )

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Grid) and self.matches(other) and hash(self) == hash(other)

    def __hash__(self) -> int:
        return self._hash

    @functools.cached_property
    def _hash(self) -> int:
        return hash(self._values.tobytes())

    def __str__(self) -> str:
        return "{} x {} ({:.3g}° x {:.3g}°)".format(*self.shape, *self.spacing)


def _reach(steps: Floats) -> Floats:
    """How far each cell of a ring reaches back and ahead, given each one's step to the next.

    That is half-way to its neighbour, except across a hole: a step far longer than those around it.
    There the cell reaches as far as on its other side.
    """
    usual = np.sort(steps)[(len(steps) - 1) // 2] if len(steps) > 1 else 1
    around = np.maximum(np.roll(steps, 1), np.roll(steps, -1))
    ahead = np.where((steps > 1.75 * around) | (steps > 3.5 * usual), np.nan, steps / 2)
    reach = np.column_stack([np.roll(ahead, 1), ahead])
    return np.nan_to_num(np.where(np.isnan(reach), reach[:, ::-1], reach), nan=usual / 2) * [-1, 1]


def is_gaussian(lat: Floats) -> bool:
    """Its rows lie within 0.02 steps of these. A regular grid's outermost are 0.25 or more away."""
    step = 180 / (lat.size + 0.5)
    return lat.size >= 8 and np.allclose(
        lat, step * (np.arange(lat.size) + 0.75) - 90, 0, step / 20
    )


def lat_bounds(lat: Floats) -> Floats:
    """Midpoints between ascending centres, half a step beyond each end, clipped at the poles.

    A Gaussian grid's rows have the areas of its Gauss–Legendre weights instead. Midpoints would
    weigh its outermost rows 1 % too much, and yet stop short of the poles.
    """
    if is_gaussian(lat):
        edges = _gaussian_edges(lat.size)
        return np.column_stack([edges[:-1], edges[1:]])
    return (lat[:, None] + _reach(np.diff(lat, append=np.inf))).clip(-90, 90)


@functools.lru_cache(maxsize=16)
def _gaussian_edges(rows: int) -> Floats:
    from scipy.special import roots_legendre

    return np.degrees(np.arcsin(np.r_[-1, np.cumsum(roots_legendre(rows)[1])[:-1] - 1, 1]))


def lon_bounds(lon: Floats) -> Floats:
    """Midpoints between ascending centres, for the globe or for a region that may straddle 0°E."""
    return lon[:, None] + _reach(np.diff(lon, append=lon[0] + 360))


COMMON_GRID = Grid.regular(2.5)  # PMP's, and that of Brunner and Sippel (2023)


def _overlaps(source: Floats, target: Floats) -> Floats:
    """The share of each target interval (rows) that each source interval (columns) covers."""
    length = np.minimum(target[:, 1:], source[:, 1]) - np.maximum(target[:, :1], source[:, 0])
    share = length / np.diff(target)
    return np.where(share > 1e-9, share, 0)


@functools.lru_cache(maxsize=64)
def overlap_weights(source: Grid, target: Grid) -> tuple[sparse.csr_array, sparse.csr_array]:
    """The share of each target row, and of each target column, that each source one covers."""
    rows = _overlaps(*(np.sin(np.radians(grid.lat_bounds)) for grid in (source, target)))
    columns = sum(_overlaps(source.lon_bounds + turn, target.lon_bounds) for turn in (-360, 0, 360))
    return sparse.csr_array(rows), sparse.csr_array(columns)


def _apply(rows: sparse.csr_array, columns: sparse.csr_array, maps: Floats) -> Floats:
    """A x Bᵀ for each map, a few at a time: as many as stay in the processor's cache."""
    count = min(len(maps), max(1, 2**19 // math.prod(maps.shape[1:])))
    stacked = sparse.kron(sparse.eye_array(count), rows, "csr").astype(maps.dtype)
    columns = columns.astype(maps.dtype)
    result = np.empty((len(maps), rows.shape[0], columns.shape[0]), maps.dtype)
    for start in range(0, len(maps), count):
        few = slice(min(start, len(maps) - count), start + count)  # the last overlaps, to be full
        regridded = columns @ (stacked @ maps[few].reshape(-1, maps.shape[-1])).T
        result[few].reshape(regridded.T.shape)[:] = regridded.T
    return result


def regrid_values(values: Floats, source: Grid, target: Grid) -> Floats:
    """First-order conservative regridding of the last two axes: A(xv)Bᵀ / AvBᵀ.

    A and B hold the overlaps in sin φ and in longitude, and v is 1 where x is present. A target
    cell is missing when under half of its area is valid.
    """
    if source == target:
        return values
    rows, columns = overlap_weights(source, target)
    maps = values.reshape(math.prod(values.shape[:-2]), *source.shape)
    totals = _apply(rows, columns, maps)
    covered = np.outer(rows.sum(1), columns.sum(1)).astype(maps.dtype)
    if np.isnan(totals).any():
        valid = ~np.isnan(maps)
        totals = _apply(rows, columns, np.where(valid, maps, 0))
        covered = _apply(rows, columns, valid.astype(maps.dtype))
    totals /= np.where(covered >= MIN_VALID_AREA, covered, np.nan)
    return totals.reshape(*values.shape[:-2], *target.shape)


def transform_maps(
    field: xr.DataArray, function: Callable[[Floats], Floats], coords: xr.Coordinates
) -> xr.DataArray:
    """Replace the axes `lat` and `lon` by those of `coords`, lazily if the field is lazy.

    This is `apply_ufunc` with one task for each chunk, where that would make four.
    """
    field = field.transpose(..., "lat", "lon")
    data, shape = field.data, tuple(coords.sizes.values())
    if field.chunks:
        # A vector keeps a last axis of length 1 at first, since dropping one makes Dask copy.
        data = data.rechunk({-2: -1, -1: -1}).map_blocks(
            function if shape[1:] else lambda maps: function(maps)[..., None],
            chunks=(*data.chunks[:-2], *(*shape, 1)[:2]),
            meta=np.empty((0,) * field.ndim, field.dtype),
        )
        data = data if shape[1:] else data[..., 0]
    else:
        data = function(data)
    others = field.coords.to_dataset().drop_dims(["lat", "lon"]).coords
    result = xr.DataArray(data, others, (*field.dims[:-2], *coords.sizes), field.name, field.attrs)
    return result.assign_coords(coords)


def regrid(field: xr.DataArray, target: Grid = COMMON_GRID) -> xr.DataArray:
    """`regrid_values` for a field."""
    return transform_maps(
        field, functools.partial(regrid_values, source=Grid.of(field), target=target), target.coords
    )
