"""Spatial spectra of fields that cover the globe, by the degree of their spherical harmonics."""

from dataclasses import dataclass

import numpy as np
import xarray as xr
from scipy.linalg import helmert

from earthmark.averages import ratio
from earthmark.grids import Floats, Grid
from earthmark.pipelines import harmonics, jackknife, splines
from earthmark.pipelines.damping import KM_PER_DEGREE, Cells, Spacing
from earthmark.pipelines.spectra_tiles import LONGEST, REGIONS, in_band

EQUATOR = 360 * KM_PER_DEGREE
ZONES = ((0, 20), (20, 60))
POLAR = 65  # degrees of latitude, beyond which any gap is filled
MAX_FILLED = 0.005  # of the area between those latitudes
DIMS = {
    "by_degree": ("part", "degree"),
    "coupling": ("part", "zone", "degree", "other_degree"),
    "remainder": ("part", "zone", "hemisphere"),
}


def sizes(grid: Grid) -> dict[str, int]:
    count = harmonics.last_degree(grid) + 1
    return {"zone": len(ZONES), "hemisphere": 2, "degree": count, "other_degree": count}


def year_spectra(months: Floats, grid: Grid) -> list[Floats]:
    """The arrays of DIMS for maps of (month, day, lat, lon), whose parts are weather and total.

    A day with a gap that cannot be filled is left out, and all is missing if a month has under
    two other days.
    """
    whole, gaps = _days_and_gaps(months, grid)
    counts = whole.sum(1)
    if counts.min() < 2:
        size = sizes(grid) | {"part": 2}
        return [np.full([size[dim] for dim in dims], np.nan, np.float32) for dims in DIMS.values()]
    # A month's n days make n − 1 independent departures from their mean, and that mean.
    waves = np.empty((grid.lon.size // 2 + 1, grid.lat.size, counts.sum()), np.complex64)
    departures = np.split(waves[..., 12:], np.cumsum(counts - 1)[:-1], axis=-1)
    for month, count in enumerate(counts):
        days = months[month, whole[month]]
        if gaps.any():
            splines.fill(days, gaps, grid)
        first = days[0].copy()
        days -= first  # which, like the next line, saves single precision its digits
        waves[..., month] = harmonics.zonal_waves(first - first.mean() + days.mean(0))
        contrasts = (helmert(count) / np.sqrt(count - 1)).astype(np.float32)
        departures[month][:] = harmonics.zonal_waves(np.tensordot(contrasts, days, 1))
    found = harmonics.variances(waves, grid, [slice(12, counts.sum()), slice(0, 12)], ZONES)
    share = np.float32(np.mean(1 - 1 / counts))  # of the weather, that is not in the means
    return [np.stack([weather, share * weather + means]) / 12 for weather, means in found]


def _days_and_gaps(months: Floats, grid: Grid) -> tuple[np.ndarray, np.ndarray]:
    """The days to use, as (month, day), and the cells to fill on all of them, as (lat, lon).

    Days are taken from the fullest down, while their gaps together are within MAX_FILLED.
    """
    used, gaps = np.isfinite(months.sum((-2, -1))), np.zeros(grid.shape, bool)
    if used.all():
        return used, gaps
    areas = grid.areas[:, 0] * (abs(grid.lat) < POLAR)
    areas = areas / areas.sum() / grid.lon.size
    blank = ~np.isfinite(months).reshape(-1, *grid.shape)
    shares = np.count_nonzero(blank, -1) @ areas
    for day in np.argsort(shares)[: np.count_nonzero(shares <= MAX_FILLED)]:
        if np.count_nonzero(gaps | blank[day], -1) @ areas <= MAX_FILLED:
            used.flat[day], gaps = True, gaps | blank[day]
    return used, gaps


def has_harmonics(side: xr.Dataset) -> bool:
    """Whether a side covers the globe, once filled, in at least half of its years."""
    return "by_degree" in side and np.isfinite(side.by_degree.values[:, 0, 0]).mean() >= 0.5


def _wavelengths(degrees: np.ndarray) -> Floats:
    """2πa / √(l(l + 1)) in km, and for the mean, longer than any band."""
    return EQUATOR / np.sqrt(np.maximum(degrees * (degrees + 1), 1e-6))


@dataclass(frozen=True)
class GlobalSpectra:
    """One side's variances, with the damping by its `cells` undone. See `TileSpectra`."""

    side: xr.Dataset
    kept: jackknife.Kept
    cells: Cells
    limit: Spacing

    @property
    def regions(self) -> list[str]:
        return list(REGIONS)

    @property
    def degrees(self) -> np.ndarray:
        return np.arange(self.side.sizes["degree"])

    @property
    def _power(self) -> Floats:
        """The weather's variance on the globe at each degree, as it is stored."""
        return np.nanmean(self.side.by_degree.values[:, 0], 0)

    @property
    def holds_points(self) -> bool:
        """Whether the maps are sums of their harmonics, as only a spectral model's points are.

        The cell means of such a sum are not: their damping varies with latitude.
        """
        return self._remainder < 1e-7

    @property
    def is_spectral(self) -> bool:
        """Whether the maps are truncated or nearly such sums, as a spectral model's rounded are."""
        return self.truncation > 0 or self._remainder < 1e-4

    @property
    def _remainder(self) -> float:
        """The weather's variance that no degree holds, over that of waves under six cells."""
        cell = KM_PER_DEGREE * max(self.cells.stored)
        small = self._power[_wavelengths(self.degrees) < 6 * cell].sum()
        return float(ratio(np.nanmean(self.side.remainder.values[:, 0]), small))

    @property
    def truncation(self) -> float:
        """The wavelength in km at which the power drops tenfold for good, or else 0."""
        power = self._power
        beyond = np.maximum.accumulate(power[::-1])[::-1]
        (drops,) = np.nonzero(beyond[11:] < 0.1 * power[10:-1])
        return float(_wavelengths(10 + drops[-1])) if drops.size else 0.0

    def waves(self, shortest: float, longest: float) -> tuple[Floats, Floats]:
        inside = self.degrees[in_band(_wavelengths(self.degrees), shortest, longest)]
        return _wavelengths(inside), self._power[inside] / self._damping(inside, (-90, 90))

    def variance(self, region: str, part: int, shortest: float, longest: float) -> Floats:
        """A band that reaches 0 km goes on to the corners of the wavenumbers that `limit` holds."""
        limits, degrees = REGIONS[region], self.degrees
        reach = _reach(self.limit, limits)
        inside = in_band(_wavelengths(degrees), shortest, longest) & (degrees <= reach)
        yearly = self._filtered(self.side.coupling.values[:, part], region, inside[None])[:, 0]
        if shortest == 0 and reach > degrees[-1]:
            own = _reach(self.cells.stored, limits)
            share = (reach**2 - degrees[-1] ** 2) / (own**2 - degrees[-1] ** 2)
            remainder = np.tensordot(self.side.remainder.values[:, part], _areas(region), 2)
            yearly = yearly + share * remainder / self._damping(degrees[-1:], limits)
        return jackknife.means(yearly, self.kept)

    def curve(self, region: str) -> tuple[Floats, Floats]:
        """Each point is of the degrees within a sixth of its own: fewer could not tell regions."""
        last = min(self.degrees[-1], np.ceil(180 / max(self.limit) - 1e-2) - 1)
        wavelengths = LONGEST * 0.5 ** (np.arange(60) / 8)
        wavelengths = wavelengths[wavelengths >= _wavelengths(last)]
        centres = EQUATOR / wavelengths[:, None]
        offsets = 6 * ((self.degrees + 0.5) / centres - 1)
        filters = np.cos(np.pi / 2 * offsets) * (abs(offsets) < 1) * (self.degrees <= last)
        filters *= np.sqrt(centres / np.square(filters).sum(1, keepdims=True))
        coupling = jackknife.means(self.side.coupling.values[:, 0], self.kept[:1])
        return wavelengths, self._filtered(coupling, region, filters)[0]

    def _filtered(self, coupling: Floats, region: str, filters: np.ndarray) -> Floats:
        """The region's variance as (year, filter), with each degree's amplitude times a filter."""
        north = filters / np.sqrt(self._damping(self.degrees, REGIONS[region]))
        both = np.stack([north, north * (-1) ** self.degrees]).astype(np.float32)
        return np.einsum(
            "yzhfl,hfl,zh->yf", both @ coupling[:, :, None], both, _areas(region), dtype=float
        )

    def _damping(self, degrees: np.ndarray, limits: tuple[float, float]) -> Floats:
        """The mean over the directions of a wave and the latitudes of a region."""
        k = KM_PER_DEGREE / _wavelengths(degrees)[:, None, None]
        bearings, cosines = np.pi / 16 * (np.arange(8)[:, None] + 0.5), _cosines(limits)
        ky, kx = k * np.cos(bearings), k * np.sin(bearings) * cosines
        return self.cells.damping(ky, kx, cosines).mean((1, 2))


def _areas(region: str) -> Floats:
    """The share of a region that each zone is, as (zone, hemisphere)."""
    edges = np.stack([ZONES, np.negative(ZONES)], 1).clip(*REGIONS[region])
    areas = np.ptp(np.sin(np.radians(edges)), axis=-1)
    return areas / areas.sum()


def _cosines(limits: tuple[float, float]) -> Floats:
    """cos φ at the middles of 12 strips of equal area."""
    south, north = np.sin(np.radians(limits))
    return np.sqrt(1 - np.linspace(south, north, 25)[1::2] ** 2)


def _reach(spacing: Spacing, limits: tuple[float, float]) -> float:
    """The degree up to which there are as many harmonics as a grid has cells, area for area."""
    cell = np.prod(np.radians(spacing)) * _cosines(limits).mean()
    return float(np.sqrt(4 * np.pi / cell))
