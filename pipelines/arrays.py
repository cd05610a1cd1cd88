"""The arrays that a study draws on, and which years of them can be used."""

import functools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from earthmark.averages import MIN_COVERAGE
from earthmark.calendars import Slots, Timeline
from earthmark.periods import Years
from earthmark.recipes.blocks import can_give
from earthmark.recipes.catalog import Catalog
from earthmark.recipes.records import Record

Months = frozenset[int]  # counted from January of year 0


@dataclass(frozen=True)
class Array:
    """A record of a dataset, at the frequency that it is wanted at."""

    dataset: str
    record: Record
    frequency: str

    @property
    def timeline(self) -> Timeline:
        return Timeline(self.record.timeline.calendar, self.frequency)

    @functools.cached_property
    def months(self) -> Months:
        """The months that the files claim to hold."""
        return _claimed_months(self.record.timeline, self.record.slots.tobytes())

    @functools.cached_property
    def years(self) -> Years:
        """The years of those months, and of the first and the last step."""
        ends = self.record.timeline.years(self.record.slots[[0, -1]]).tolist()
        return tuple(sorted({*years_with_data(self.months), *ends}))

    def __str__(self) -> str:
        return f"{self.dataset} {self.record.member} {self.record.variable} {self.frequency}"


def covered_steps(timeline: Timeline, slots: Slots, frequency: str) -> Slots:
    """The steps at a coarser frequency that have enough of their steps among `slots`."""
    if not timeline.dated or not slots.size or frequency == timeline.frequency:
        return slots
    every_step = timeline.span(*timeline.years(slots[[0, -1]]))
    coarse = Timeline(timeline.calendar, frequency).slots(timeline.centres(every_step))
    steps, position = np.unique(coarse, return_inverse=True)
    share = np.bincount(position, np.isin(every_step, slots)) / np.bincount(position)
    return steps[share >= MIN_COVERAGE]


def covered_months(timeline: Timeline, slots: Slots) -> Months:
    """Those of a climatology are 0 to 11."""
    return frozenset(covered_steps(timeline, slots, "mon").tolist())


@functools.lru_cache(maxsize=16)  # the variables and members of a dataset mostly share their steps
def _claimed_months(timeline: Timeline, slots: bytes) -> Months:
    return covered_months(timeline, np.frombuffer(slots, np.int64))


@functools.lru_cache(maxsize=256)
def years_with_data(months: Months) -> Years:
    return tuple(sorted({month // 12 for month in months}))


@functools.lru_cache(maxsize=256)
def whole_years(months: Months) -> Years:
    return tuple(y for y in years_with_data(months) if months >= set(range(12 * y, 12 * y + 12)))


def find_array(
    dataset: str,
    catalog: Catalog,
    member: str,
    variables: Iterable[str],
    frequencies: Sequence[str],
    period: Years | None = None,
) -> Array | None:
    """The first of `variables` that can be had at the first possible of `frequencies`.

    Of several records that can give it, the one with most years in the period is taken, and of
    those the one with the least to read.
    """

    def merit(array: Array) -> tuple[int, bool, int]:
        years = [year for year in whole_years(array.months) if period is None or year in period]
        return len(years), array.record.timeline == array.timeline, -array.record.slots.size

    for variable in variables:
        for frequency in frequencies:
            records = [r for r in catalog.find(variable, member) if can_give(r, frequency)]
            if records:
                return max((_array(dataset, record, frequency) for record in records), key=merit)
    return None


_array = functools.lru_cache(maxsize=256)(Array)  # so that its months are counted once
