"""How much a sound run may change, by its variable and by how much of the globe it covers."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from earthmark.averages import MIN_COVERAGE
from earthmark.calendars import Slots
from earthmark.grids import Floats
from earthmark.variables import WIDE, split_level

TEMPERATURES = ("tas", "tasmax", "tasmin", "ts", "ta")
WINDS = ("ua", "va", "uas", "vas")
WATER = ("pr", "hus", "huss", "prw")  # which change by a share of themselves as the air warms
DYNAMIC = (*TEMPERATURES, *WINDS, *WATER, "wap", "zg", "ps", "psl")

FACTOR = 2  # by which a vital sign must leave its early range
CALM = 1.25  # times the baseline: a failure is dated to when its sign last was within this
SMOOTH = 0.15  # of a map's spread: the roughness of a checkerboard of 1 % of it, which is harmless
FEW_CELLS = 32  # which are points, whatever their bounds say

Failure = tuple[int, str]  # a slot, and what the values do from then on
Onset = tuple[int | None, str]  # the same as a position, which is None if the test is passed


def earliest(slots: Slots, onsets: Iterable[Onset]) -> Failure | None:
    """The first of some onsets, which are positions in `slots`."""
    found = [(int(slots[position]), cause) for position, cause in onsets if position]
    return min(found, key=lambda failure: failure[0], default=None)


@dataclass(frozen=True)
class Tolerance:
    """For a variable that has values on the share `coverage` of the globe, on a grid of `cells`."""

    variable: str
    coverage: float
    cells: int

    @property
    def base(self) -> str:
        return split_level(self.variable)[0]

    @property
    def hpa(self) -> float | None:
        return split_level(self.variable)[1]

    def is_above(self, hpa: float) -> bool:
        return self.hpa is not None and self.hpa < hpa

    @property
    def share(self) -> float:
        """The share of the globe that the field stands for."""
        return self.coverage if self.cells >= FEW_CELLS else min(self.coverage, 0.01)

    @property
    def is_wide(self) -> bool:
        return self.share > WIDE

    @property
    def is_steady(self) -> bool:
        """Whether its years are alike, unlike a region's rain or the stratosphere's vapour."""
        if self.base == "pr":
            return self.is_wide
        return self.base in DYNAMIC and not (self.base == "hus" and self.is_above(200))

    @property
    def is_even(self) -> bool:
        """Whether it is about as strong in all seasons, as the whole troposphere's fields are."""
        return self.share > MIN_COVERAGE and not self.is_above(200)

    def level(self, means: Floats) -> Floats:
        """Means on the scale of `drift`, which for water is their logarithm."""
        return np.log(means.clip(1e-30)) if self.base in WATER else means

    @property
    def drift(self) -> float:
        """The most that a sound mean moves in a year. A region's may move up to 4 times as far."""
        return self._global_drift * min(4, max(1, math.sqrt(MIN_COVERAGE / self.share)))

    @property
    def _global_drift(self) -> float:
        """4 K at the surface, twice what quadrupling CO₂ at once gives, and more than comes with
        such a warming for the others.
        """
        if self.base in TEMPERATURES:
            return 20 if self.is_above(200) else 8 if self.is_above(500) else 4  # K
        if self.base == "pr":
            return 0.2
        if self.base in WATER:
            return 1.2 if self.is_above(500) else 0.4
        if self.base in WINDS:
            return 40 if self.is_above(200) else 6  # m s-1
        if self.base == "zg":  # 4 K expand each e-folding of pressure by 120 m
            return 40 + 160 * math.log(1013 / (self.hpa or 1013))  # m
        return 300 if self.base in ("ps", "psl") else math.inf  # Pa
