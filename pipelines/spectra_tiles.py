"""Spatial spectra of fields with gaps, from two-dimensional Fourier transforms of tapered tiles.

Zonal spectra would lose power at every wavenumber on a grid with taller rows, so a coarser model
would look blurred.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import xarray as xr

from earthmark.errors import Unsuitable
from earthmark.grids import Floats, Grid
from earthmark.pipelines import jackknife
from earthmark.pipelines.damping import KM_PER_DEGREE, Cells, Spacing

TILE = 40  # degrees on a side: wide enough for 2000 km, and small enough to fit between mountains
TILE_KM = TILE * KM_PER_DEGREE
TILE_LATS, TILE_LONS = np.arange(-40, 41, 20), np.arange(0, 360, 20)  # of the centres
COSINES = np.cos(np.radians(TILE_LATS))[:, None, None]
REGIONS = {"60S60N": (-60, 60), "20N60N": (20, 60), "20S20N": (-20, 20), "60S20S": (-60, -20)}
LONGEST = TILE_KM / 2  # where curves begin: the taper mixes the first ring with all longer waves
COARSEST = 5.7  # degrees, which admits T21
DIMS: dict[str, tuple[str, ...]] = {"tiles": ("part", "row", "column", "ky", "kx")}


class Axis(NamedTuple):
    """The cells of one side of a tile."""

    cells: np.ndarray
    weights: Floats  # the taper times the cell's width, summing to 1
    slope: Floats  # the position, with a weighted mean of 0 and a variance of 1
    waves: Floats  # (2 · wavenumber, cell): the tapered cosines, then the sines


def sizes(grid: Grid) -> dict[str, int]:
    """`ky` and `kx` count cycles per tile northward and eastward, up to the grid's limit."""
    ky, kx = map(_count_waves, grid.spacing)
    return {"row": TILE_LATS.size, "column": TILE_LONS.size, "ky": ky, "kx": kx}


def rows_in(region: str) -> np.ndarray:
    """Whether each row of tiles lies wholly in a region."""
    south, north = REGIONS[region]
    return (south <= TILE_LATS - TILE / 2) & (north >= TILE_LATS + TILE / 2)


def _count_waves(spacing: float) -> int:
    return int(TILE / 2 / spacing + 1e-3) + 1


def _axis(offsets: Floats, bounds: Floats, spacing: float) -> Axis | None:
    """From each cell's distance to the tile's centre. None, if the cells do not fill the tile."""
    cells = np.flatnonzero(abs(offsets) < TILE / 2 - 1e-3)
    x, widths = offsets[cells] / TILE, np.diff(bounds)[cells, 0] / TILE
    gaps = TILE * np.diff(np.sort([-0.5, *x, 0.5]))
    if spacing > COARSEST or gaps.max() > 1.25 * spacing:
        return None
    taper = np.cos(np.pi * x) ** 2 * widths
    weights = taper / taper.sum()
    slope = x - weights @ x
    k = np.arange(_count_waves(spacing))[:, None]
    waves = taper * np.exp(2j * np.pi * k * x) / np.sqrt(3 / 8)
    parts = weights, slope / np.sqrt(weights @ slope**2), np.vstack([waves.real, waves.imag])
    return Axis(cells, *(part.astype(np.float32) for part in parts))


def year_spectra(months: Floats, grid: Grid) -> list[Floats]:
    """The array of DIMS for maps of (month, day, lat, lon), whose parts are weather and total."""
    maps, (height, width) = months.reshape(-1, *grid.shape), grid.spacing
    rows = [_axis(grid.lat - lat, grid.lat_bounds, height) for lat in TILE_LATS]
    columns = [
        _axis((grid.lon - lon + 180) % 360 - 180, grid.lon_bounds, width) for lon in TILE_LONS
    ]
    power = np.full((2, *sizes(grid).values()), np.nan, np.float32)
    for row, y in enumerate(rows):
        if y:
            band = np.ascontiguousarray(maps[:, y.cells[0] : y.cells[-1] + 1])
            for column, x in enumerate(columns):
                if x:
                    coefficients = fourier_coefficients(band.take(x.cells, -1), y, x)
                    power[:, row, column] = _powers(coefficients)
    return [power]


def fourier_coefficients(tiles: Floats, y: Axis, x: Axis) -> Floats:
    """∫ h(y) h(x) f · {cos, sin}(2π ky y) · {cos, sin}(2π kx x) / ∫h², as (day, 2, ky, 2, kx).

    h is a Hann window, and f the tile less its best-fitting plane, which would leak into short
    waves. The sums use the cells' own positions, so any grid gives the same wavenumbers. A day
    with a missing cell comes out wholly missing: filling it would invent or remove small scales.
    """
    tiles = tiles - tiles[:, :1, :1]  # which saves single precision its digits
    by_row, by_column = tiles @ x.weights, y.weights @ tiles
    northward = np.outer(by_row @ (y.weights * y.slope), y.slope) + (by_row @ y.weights)[:, None]
    eastward = np.outer(by_column @ (x.weights * x.slope), x.slope)
    tiles -= northward[:, :, None]
    tiles -= eastward[:, None]
    along_rows = tiles.reshape(-1, x.cells.size) @ x.waves.T
    both = y.waves @ along_rows.reshape(*tiles.shape[:2], -1)
    return both.reshape(len(tiles), 2, len(y.waves) // 2, 2, -1)


def _powers(coefficients: Floats) -> Floats:
    """The weather's and the total power of a year, missing if a month has under two whole days."""
    days = coefficients.reshape(12, -1, *coefficients.shape[1:])
    whole = np.isfinite(days[:, :, :1, :1, :1, :1])
    count = whole.sum(1, np.float32, keepdims=True)
    if count.min() < 2:
        return np.full((2, *coefficients.shape[2::2]), np.nan)
    days = days if whole.all() else np.where(whole, days, 0)
    mean = days.sum(1, keepdims=True) / count
    scatter = np.square((days - mean) * whole).sum(1, keepdims=True)
    by_month = np.stack([scatter / (count - 1), scatter / count + mean**2])
    return by_month.mean((1, 2)).sum((1, 3))


def shared_tiles(model: xr.Dataset, reference: xr.Dataset) -> np.ndarray:
    """The tiles (row, column) that both sides have in at least half of their years."""
    m, o = (np.isfinite(side.tiles.values[:, 0, ..., 0, 0]).mean(0) for side in (model, reference))
    if not (shared := np.minimum(m, o) >= 0.5).any():
        raise Unsuitable(
            f"it needs a tile of {TILE}° by {TILE}° within 60°S-60°N where neither side has gaps."
        )
    return shared


def in_band(wavelengths: Floats, shortest: float, longest: float) -> np.ndarray:
    """The margin keeps rounding in a grid's spacing from moving a wave that lies on a limit."""
    return (1.001 * wavelengths >= shortest) & (1.001 * wavelengths < longest)


@dataclass(frozen=True)
class TileSpectra:
    """One side's variances, with the damping by its `cells` undone."""

    side: xr.Dataset
    kept: jackknife.Kept  # all the years, and then those of each replicate
    cells: Cells
    limit: Spacing  # only waves that cells of this size hold are counted
    shared: np.ndarray

    holds_points = is_spectral = False  # tiles cannot show it
    truncation = 0.0

    @property
    def regions(self) -> list[str]:
        return [region for region in REGIONS if self._areas(region).any()]

    def waves(self, shortest: float, longest: float) -> tuple[Floats, Floats]:
        """The wavelength in km and the weather's variance of each wave in a band.

        The taper mixes in those a cycle away, so the longest and the band's last are left out.
        """
        shortest, longest = TILE_KM / (TILE_KM / shortest - 1), min(longest, TILE_KM / 2.5)
        wavelengths, _ = self._wavevectors()
        inside = in_band(wavelengths, shortest, longest)
        inside[self.shared.sum(1) == 0] = False
        return wavelengths[inside], self._mean_power("60S60N")[inside]

    def variance(self, region: str, part: int, shortest: float, longest: float) -> Floats:
        """The variance at wavelengths between two limits in km, for each row of `kept`."""
        wavelengths, copies = self._wavevectors()
        weights = copies * in_band(wavelengths, shortest, longest) / self._damping()
        yearly = np.einsum("nrcyx,ryx->nrc", self._tiles(part), weights.astype(np.float32))
        # Every tile with an area has values, in half of its years and so in every replicate.
        tiles, areas = np.nan_to_num(jackknife.means(yearly, self.kept)), self._areas(region)
        return np.tensordot(tiles, areas / areas.sum(), 2)

    def curve(self, region: str) -> tuple[Floats, Floats]:
        """Wavelengths in km, and the weather's variance per unit of ln(wavelength) there.

        That is 2πk² times the mean density of power around the ring of k cycles per tile.
        """
        wavelengths, copies = self._wavevectors()
        k = np.arange(2, min(copies.shape))
        rings = copies * (1 - abs(TILE_KM / wavelengths - k[:, None, None, None])).clip(0)
        rings *= COSINES / rings.sum((-2, -1), keepdims=True)
        return TILE_KM / k, 2 * np.pi * k**2 * np.tensordot(rings, self._mean_power(region), 3)

    def _areas(self, region: str) -> Floats:
        return self.shared * COSINES[..., 0] * rows_in(region)[:, None]

    def _tiles(self, part: int) -> Floats:
        ky, kx = map(_count_waves, self.limit)
        return self.side.tiles.values[:, part, ..., :ky, :kx]

    def _mean_power(self, region: str) -> Floats:
        """Each row's part of a region's mean power of weather, as (row, ky, kx)."""
        tiles = np.nan_to_num(jackknife.means(self._tiles(0), self.kept[:1])[0])
        areas = self._areas(region)
        return np.einsum("rcyx,rc->ryx", tiles, areas / areas.sum()) / self._damping()

    def _cycles(self) -> tuple[np.ndarray, np.ndarray]:
        ky, kx = (np.arange(_count_waves(x)) for x in self.limit)
        return ky[:, None], kx

    def _wavevectors(self) -> tuple[Floats, Floats]:
        """Wavelengths in km as (row, ky, kx), and how many of (±ky, ±kx) each wave stands for."""
        ky, kx = self._cycles()
        cycles = np.maximum(np.hypot(ky, kx / COSINES), 1e-6)
        return TILE_KM / cycles, (1.0 + (ky > 0)) * (1 + (kx > 0))

    def _damping(self) -> Floats:
        """The taper gives each wave some power from longer ones, which are damped less.

        For a spectrum of k⁻³, that lowers the mean k² by 2.
        """
        ky, kx = self._cycles()
        squares = ky**2 + (kx / COSINES) ** 2
        per_degree = np.sqrt(squares / (squares + 2)) / TILE
        return self.cells.damping(ky * per_degree, kx * per_degree, COSINES)
