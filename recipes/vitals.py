"""Vital signs: how strong the seasons, the weather and the grid-scale noise are at each step.

They are taken at a few fixed cells, which costs little beside reading the map.
"""

import functools
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from earthmark.averages import ratio
from earthmark.calendars import STEPS_PER_DAY, Slots, Timeline
from earthmark.grids import Floats, Grid

PROBES = 256  # cells
_FOURTH_DIFFERENCE = np.array([1.0, -4, 6, -4, 1])
# (1 − B)(1 − √3 B + B²)(1 − B + B²) removes a constant, and waves of 12 and of 6 months.
_NO_SEASONS = np.convolve(np.convolve([1.0, -1], [1, -np.sqrt(3), 1]), [1, -1, 1])


class Vitals(NamedTuple):
    """One number a step, in the variable's units. NaN is unknown."""

    contrast: Floats  # ⟨x sin φ⟩ / √⟨sin² φ⟩: north against south, which swings with the seasons
    roughness: Floats  # the mean size of the fourth difference, along rows and along columns
    coarse_roughness: Floats  # the same between every second cell, which misses a checkerboard
    weather: Floats  # the mean size of the pattern's fast changes in time

    def where(self, keep: np.ndarray) -> "Vitals":
        return Vitals(*(column[keep] for column in self))


class VitalsMeter:
    """Takes the `Vitals` of the steps `slots`, from maps that arrive in any order."""

    def __init__(self, timeline: Timeline, slots: Slots, grid: Grid) -> None:
        self.timeline, self.grid = timeline, grid
        self.first = slots[0] if slots.size else 0
        self.steps = slots - self.first
        self.values = np.full((self.steps.max(initial=0) + 1, PROBES), np.nan, np.float32)
        self.roughness = np.full((2, len(self.values)), np.nan)

    def add(self, slots: Slots, maps: Floats) -> None:
        cells, steps = maps.reshape(len(maps), -1), slots - self.first
        self.values[steps] = cells[:, np.ravel_multi_index(_probes(self.grid), self.grid.shape)]
        for row, spacing in enumerate((1, 2)):
            stencils = cells.take(_stencils(self.grid, spacing), axis=1)
            with np.errstate(invalid="ignore"):  # infinities, in a run that blew up
                self.roughness[row, steps] = _mean(abs(stencils @ _FOURTH_DIFFERENCE))

    def result(self) -> Vitals:
        values = np.where(np.isfinite(self.values), self.values, np.nan).astype(float)
        sines = np.sin(np.radians(self.grid.lat[_probes(self.grid)[0]]))
        contrast = ratio(_mean(values * sines), np.sqrt(np.mean(sines**2)))
        weather = _weather(values, self.timeline.frequency)
        return Vitals(*(sign[self.steps] for sign in (contrast, *self.roughness, weather)))


def _mean(values: Floats) -> Floats:
    """The mean of each row, over the values that are present."""
    present = ~np.isnan(values)
    return ratio(values.sum(1, where=present), present.sum(1))


def _weather(values: Floats, frequency: str) -> Floats:
    """The mean absolute anomaly of each step of (step, probe), after a high-pass filter in time.

    Months lose the annual and the semi-annual cycle. Shorter steps are differenced twice, a day
    apart, which removes the daily cycle too. The first few steps have no value.
    """
    taps = _NO_SEASONS if frequency == "mon" else np.array([1, -2, 1])
    lag = STEPS_PER_DAY.get(frequency, 1)
    weather, count = np.full(len(values), np.nan), len(values) - lag * (taps.size - 1)
    if count > 0:
        fast = np.zeros((count, PROBES))
        for n, tap in enumerate(taps):
            fast += tap * values[n * lag :][:count]
        weather[-count:] = _mean(abs(fast - _mean(fast)[:, None])) / np.linalg.norm(taps)
    return weather


@functools.lru_cache(maxsize=16)
def _probes(grid: Grid) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    """The rows and columns of cells that are spread evenly by area: a Fibonacci lattice."""
    number, areas = np.arange(PROBES), grid.areas.sum(1).cumsum()
    rows = np.searchsorted(areas, (number + 0.5) / PROBES * areas[-1])
    columns = number * (np.sqrt(5) - 1) / 2 % 1 * grid.lon.size
    return rows, columns.astype(np.intp)


@functools.lru_cache(maxsize=32)
def _stencils(grid: Grid, spacing: int) -> NDArray[np.intp]:
    """Five cells in a line at each probe, along each axis that has room, as flat indices (n, 5)."""
    offsets, lines = spacing * np.arange(-2, 3), [np.empty((0, 5), np.intp)]
    for axis, length in enumerate(grid.shape):
        if length > 8:  # which has room at either spacing
            cells = [index[:, None] for index in _probes(grid)]
            cells[axis] = cells[axis].clip(2 * spacing, length - 1 - 2 * spacing) + offsets
            lines.append(np.ravel_multi_index(cells, grid.shape))
    return np.concatenate(lines)
