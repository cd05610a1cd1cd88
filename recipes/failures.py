"""The ways in which a run goes wrong though each of its values is possible.

The sudden ones, which single steps show, are here. Each test returns the position of the step from
which the run is wrong, or None.
"""

import math

import numpy as np

from earthmark.calendars import Slots
from earthmark.grids import Floats
from earthmark.periods import runs
from earthmark.recipes.moments import Moments
from earthmark.recipes.records import Record
from earthmark.recipes.slow_failures import slow_failure
from earthmark.recipes.survey import Survey
from earthmark.recipes.tolerances import CALM, FACTOR, SMOOTH, Failure, Tolerance, earliest
from earthmark.recipes.vitals import Vitals
from earthmark.variables import describe

_GAPLESS = 0.9999  # of the globe: all of it, but for rounding
# Steps. A run must have moved before it can freeze, and one step twice may be a restart's seam.
_MOVING, _STILL = 3, 3
_MONTH, _YEAR = 28, 360  # days, on any calendar


def first_failure(record: Record, survey: Survey, breaks: bool) -> Failure | None:
    """The slot from which a model's run is wrong, and what its values then do.

    `breaks` says that its values go missing or become impossible after the surveyed steps.
    """
    slots, moments, vitals = survey
    if describe(record.variable).patchy:  # ice melts
        return None
    coverage, cells = float(np.median(moments.coverage)), math.prod(record.grid.shape)
    tolerance = Tolerance(record.variable, coverage, cells)
    days, months = record.timeline.starts(slots), record.timeline.months(slots)
    onsets = [(_frozen(days, moments, tolerance, lag), "no longer change") for lag in (1, 2)]
    if not tolerance.is_steady:
        return earliest(slots, onsets)
    if tolerance.is_wide:
        runaway = _runaway(days, moments.spread, tolerance.is_even, breaks)
        onsets.append((runaway, "grow in spatial variance without bound"))
        onsets.append((_holed(days, moments, tolerance), "are missing over part of the globe"))
    if tolerance.is_even:
        onsets.append((_jumps(days, tolerance.level(moments.mean), tolerance), "drift away"))
        onsets.append(
            (_roughens(days, moments, vitals), "fill with noise at the scale of the grid")
        )
    onsets.append((_checkered(vitals, months), "fill with a checkerboard or stripes"))
    sudden = earliest(slots, onsets)
    # A slow failure may have led up to it.
    before = slots < (sudden[0] if sudden else np.inf)
    return slow_failure(survey.where(before), months[before], tolerance) or sudden


def never_changes(moments: Moments) -> bool:
    """Whether a run of several steps stands still from its first few on."""
    later = _changes(moments, 1)[_MOVING:]
    return later.size >= _STILL and not later.any()


def _changes(moments: Moments, lag: int) -> np.ndarray:
    """Whether each step differs from the one `lag` steps before it. The first ones do."""
    # Not the spread, whose rounding depends on the other maps of its batch.
    table = np.stack([moments.lowest, moments.highest, moments.mean])
    changes = np.ones(table.shape[1], bool)
    changes[lag:] = (table[:, lag:] != table[:, :-lag]).any(0)
    return changes


def _frozen(days: Floats, moments: Moments, tolerance: Tolerance, lag: int) -> int | None:
    """The first repeat of a map, or of `lag` maps in turn, in a run that kept changing before.

    The repeats must last a month, or to the end. A region may be dry or dark for longer.
    """
    changes = _changes(moments, lag)
    if not tolerance.is_wide:
        changes |= (moments.lowest == 0) & (moments.highest == 0)
    changed = changes.cumsum()
    for first, *_, last in (s for s in runs(np.flatnonzero(~changes).tolist()) if len(s) >= _STILL):
        has_moved = first >= _MOVING + lag and changed[first] >= 0.9 * first
        if has_moved and (last == days.size - 1 or days[last] - days[first] >= _MONTH):
            return first
    return None


def _holed(days: Floats, moments: Moments, tolerance: Tolerance) -> int | None:
    """The step from which a field lacks, to the end, over 1 % more than it did in its first year.

    If it began without gaps, the first year is no excuse. But the weather buries a level near the
    ground and lays it bare, so that must lose a fifth.
    """
    coverage, hpa = moments.coverage, tolerance.hpa or 0
    least = coverage[days < days[0] + _YEAR].min()
    if coverage[0] > _GAPLESS and hpa <= 850:
        least = coverage[0]
    elif hpa > 500:
        least *= 0.8
    is_whole = coverage > 0.99 * least
    return None if is_whole[-1] else int(np.flatnonzero(is_whole)[-1]) + 1


def _runaway(days: Floats, spread: Floats, is_even: bool, breaks: bool) -> int | None:
    """The step from which a map's spread stays above its early range, if it ends far above.

    Far is 3 times the first year's highest. The first month has not seen the other seasons, so
    beside that it is 10 times, with no return in the last year; and 100 times where the seasons
    can do as much. A run that `breaks` anyway needs half the growth, and in its last step alone.
    """
    final = 2 * spread[-1] if breaks else np.median(spread[-3:])
    first_year, first_month = (spread[days < days[0] + length].max() for length in (_YEAR, _MONTH))
    last_year = spread[days > days[-1] - _YEAR]
    has_returned = days[-1] >= days[0] + _YEAR and last_year.min() <= FACTOR * first_month
    if final > 3 * first_year:
        calm = first_year
    elif final > (10 if is_even else 100) * first_month and not has_returned:
        calm = first_month
    else:
        return None
    return int(np.flatnonzero(spread[:-1] <= CALM * calm)[-1]) + 1 if calm > 0 else None


def _jumps(days: Floats, means: Floats, tolerance: Tolerance) -> int | None:
    """The step from which a global mean is outside all its earlier range, if it ends far outside.

    It is for the last few weeks, of which no monthly mean tells yet.
    """
    if days[-1] - days[0] < 3 * _MONTH:
        return None
    earlier = means[days <= days[-1] - _MONTH]
    outside = np.maximum(means - earlier.max(), earlier.min() - means)
    if not outside[-1] > 3 * tolerance.drift:
        return None
    return int(np.flatnonzero(outside <= tolerance.drift / 4)[-1]) + 1


def _roughens(days: Floats, moments: Moments, vitals: Vitals) -> int | None:
    """The step from which a map is rougher than in its first days, if it ends 3 times as rough.

    It is for noise that saturates within weeks. A run that starts from rest grows its whole
    pattern meanwhile, and is left alone.
    """
    early, late = days < days[0] + 3, days > days[-1] - _YEAR / 4
    if moments.spread[late].max() > FACTOR * moments.spread[early].max():
        return None
    calm = max(vitals.roughness[early].max(), SMOOTH * moments.spread[early].max())
    if not vitals.roughness[late].min() > 3 * calm:
        return None
    return int(np.flatnonzero(vitals.roughness <= CALM * calm)[-1]) + 1


def _checkered(vitals: Vitals, months: Slots) -> int | None:
    """The step from which a wave of two cells has grown, if it rules the last month.

    No weather is rougher from cell to cell than from every second cell to the next, so this needs
    no baseline but the first step.
    """
    rough, last = vitals.roughness, months == months[-1]
    if (rough[last] > FACTOR * np.maximum(vitals.coarse_roughness[last], rough[0])).all():
        is_calm = rough <= CALM * np.fmax(rough[0], vitals.coarse_roughness)
        return int(np.flatnonzero(is_calm)[-1]) + 1
    return None
