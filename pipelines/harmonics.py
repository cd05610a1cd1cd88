"""The spherical harmonic transform of maps on a global grid, and variance by degree and latitude.

A map is f = Σ aₗₘ Pₗₘ(sin φ) exp(imλ), with Pₗₘ scaled to a mean square of 1 on the sphere. The
transform is exact up to the grid's last degree on regular rows too, where a plain quadrature is
exact for only half of the degrees.
"""

import functools
import threading
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from scipy import fft
from scipy.special import roots_legendre

from earthmark.grids import Floats, Grid, lat_bounds

MAX_DEGREE = 359  # that of the finest stored grid, whose tables take 94 MB
_lock = threading.Lock()

Zone = tuple[float, float]  # its southern and northern edges, both in the northern hemisphere


class Tables(NamedTuple):
    """For each order m, arrays of (degree from m up, row from the equator to the North Pole)."""

    lat: Floats
    legendre: list[Floats]
    analysis: list[Floats]  # from the even or odd part of a map, as l − m is, to aₗₘ


class Variances(NamedTuple):
    """Mean squares over an area, summed over each of some sets of maps."""

    by_degree: Floats  # (set, degree), on the globe
    coupling: Floats  # (set, zone, degree, degree): the product of the parts of two degrees
    remainder: Floats  # (set, zone, north or south): what no degree holds, such as a checkerboard


def is_global(grid: Grid) -> bool:
    """Whether a grid's cells are evenly spaced round the globe, and from pole to pole."""
    rows, columns = grid.shape
    height, width = np.ptp(grid.lat) / max(1, rows - 1), 360 / columns
    return bool(
        np.allclose(grid.lon - grid.lon[0], width * np.arange(columns), 0, 0.01 * width)
        and np.allclose(grid.lat - grid.lat[0], height * np.arange(rows), 0, 0.3 * height)
        and 90 - min(-grid.lat[0], grid.lat[-1]) < 1.05 * height
    )


def last_degree(grid: Grid) -> int:
    """The highest degree of which the grid holds every harmonic."""
    rows = min(grid.lat.size - 1, _off_the_poles(grid.lat))
    return min(rows, (grid.lon.size - 1) // 2, MAX_DEGREE)


def _off_the_poles(lat: Floats) -> int:
    return int((abs(lat) < 90 - 1e-3).sum())


def _interpolation(lat: Floats, to: Floats, order: int) -> Floats:
    """The matrix that takes a zonal wave's amplitude from the rows `lat` to the latitudes `to`.

    Along a great circle through the poles, the amplitude is a series of cosines of colatitude if
    the order is even, and of sines if it is odd.
    """
    wave = np.sin if order % 2 else np.cos
    k = np.arange(1, _off_the_poles(lat) + 1) if order % 2 else np.arange(lat.size)
    known, wanted = (wave(np.radians(90 - x)[:, None] * k) for x in (lat, to))
    return wanted @ np.linalg.pinv(known)


def _legendre(lat: Floats, last: int) -> list[Floats]:
    """Pₗₘ(sin φ) for each order, as (degree, row), by the three-term recurrence in degree."""
    sine, cosine = np.sin(np.radians(lat)), np.cos(np.radians(lat))
    m = np.arange(last + 1)[:, None]
    growth = np.sqrt((2 * m[1:] + 1) / (2 * m[1:])) * cosine
    current = np.cumprod(np.vstack([np.ones_like(sine), growth]), 0)
    previous = np.zeros_like(current)
    starts = np.r_[0, np.cumsum(np.arange(last + 1, 0, -1))]
    table = np.empty((starts[-1], lat.size), np.float32)
    for step in range(last + 1):
        table[starts[: len(m)] + step] = _flushed(current)
        m = m[:-1]
        below, above = (np.sqrt((n**2 - m**2) / (4 * n**2 - 1)) for n in (m + step, m + step + 1))
        previous, current = current[:-1], (sine * current[:-1] - below * previous[:-1]) / above
    return np.split(table, starts[1:-1])


def _flushed(table: Floats) -> Floats:
    """In single precision, without values whose products would be subnormal, and so very slow."""
    return np.where(abs(table) < 1e-12, 0, table).astype(np.float32)


def _mirrored(lat: Floats) -> Floats:
    """The rows that the transform works on: the grid's own, if they mirror at the equator."""
    if np.allclose(lat, -lat[::-1], 0, 1e-3):
        return (lat - lat[::-1]) / 2
    return 180 * (np.arange(lat.size) + 0.5) / lat.size - 90


def _fold(rows: Floats, sign: int) -> Floats:
    """The even (+1) or odd (−1) part of something along its first axis, from the equator north."""
    half = len(rows) // 2
    return (rows[half:] + sign * rows[::-1][half:]) / 2


@functools.lru_cache(maxsize=3)
def _tables(grid: Grid) -> Tables:
    """aₗₘ = ½ ∫ Pₗₘ fₘ d(sin φ), with both interpolated to nodes where Gauss's rule is exact."""
    lat = _mirrored(grid.lat)
    north = lat[lat.size // 2 :]
    nodes, weights = roots_legendre(lat.size + 1)
    copies = np.where(north > 0, 2, 1)
    products = {}
    for order in 0, 1:
        to_nodes = _interpolation(lat, np.degrees(np.arcsin(nodes)), order)
        for odd in 0, 1:
            folded = copies * _fold(to_nodes.T, (-1) ** odd).T
            products[order, odd] = folded.T * weights / 2 @ folded
    legendre, analysis = _legendre(north, last_degree(grid)), []
    for m, functions in enumerate(legendre):
        table = np.empty_like(functions)
        for odd in 0, 1:
            table[odd::2] = _flushed(functions[odd::2] @ products[m % 2, odd])
        analysis.append(table)
    return Tables(north, legendre, analysis)


def zonal_waves(maps: Floats) -> np.ndarray:
    """The complex amplitudes of float32 maps with no gaps, as (order, row, map).

    Their squared sizes sum to a row's mean square.
    """
    waves = fft.rfft(maps, norm="forward").T
    waves[1 : (maps.shape[-1] + 1) // 2] *= np.float32(np.sqrt(2))
    return waves


def _on_mirrored_rows(waves: np.ndarray, grid: Grid) -> Iterator[Floats]:
    """For each order, the real and imaginary parts of its amplitude, as (row, 2 · map)."""
    waves = np.ascontiguousarray(waves)
    lat = _mirrored(grid.lat)
    if np.allclose(lat, grid.lat, 0, 1e-3):
        return iter(waves.view(np.float32))
    moves = [_interpolation(grid.lat, lat, order).astype(np.float32) for order in (0, 1)]
    return (moves[m % 2] @ wave for m, wave in enumerate(waves.view(np.float32)))


def variances(
    waves: np.ndarray, grid: Grid, sets: Sequence[slice], zones: Sequence[Zone]
) -> Variances:
    """How the variance of some maps' `zonal_waves` is shared among degrees and zones.

    The variance in a zone of the degrees from a to b alone is the sum of `coupling[a:b, a:b]`.
    In the zone's mirror image, the entries whose degrees have an odd sum change sign.
    """
    with _lock:  # or each thread would make its own
        tables = _tables(grid)
    edges = np.sin(np.radians(lat_bounds(_mirrored(grid.lat))[-tables.lat.size :]))
    edges[-1, 1] = 1
    areas = np.array([np.diff(edges.clip(*np.sin(np.radians(zone))))[:, 0] for zone in zones])
    areas = (areas / areas.sum(1, keepdims=True)).astype(np.float32)
    count, columns = len(tables.legendre), [slice(2 * s.start, 2 * s.stop) for s in sets]
    by_degree = np.zeros((len(sets), count), np.float32)
    coupling = np.zeros((len(sets), len(zones), count, count), np.float32)
    rest = np.zeros((2, tables.lat.size, 2 * waves.shape[-1]), np.float32)
    for m, wave in enumerate(_on_mirrored_rows(waves, grid)):
        parts = _fold(wave, 1), _fold(wave, -1)
        if m < count:
            functions = tables.legendre[m]
            coefficients = np.empty((count - m, wave.shape[1]), np.float32)
            for odd, part in enumerate(parts):
                coefficients[odd::2] = tables.analysis[m][odd::2] @ part
                part -= functions[odd::2].T @ coefficients[odd::2]
            overlaps = [_overlap(functions, area) for area in areas]
            for n, some in enumerate(columns):
                products = coefficients[:, some] @ coefficients[:, some].T
                by_degree[n, m:] += products.diagonal()
                for zone, overlap in enumerate(overlaps):
                    coupling[n, zone, m:, m:] += products * overlap
        rest[0] += np.square(parts[0] + parts[1])
        rest[1] += np.square(parts[0] - parts[1])
    remainder = np.array([areas @ rest[..., some].sum(-1).T for some in columns])
    return Variances(by_degree, coupling, remainder)


def _overlap(functions: Floats, area: Floats) -> Floats:
    """The mean over a zone of the product of each two functions."""
    rows = np.flatnonzero(area)
    weighted = functions[:, rows] * np.sqrt(area[rows])
    return weighted @ weighted.T
