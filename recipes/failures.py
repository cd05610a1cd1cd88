"""The ways in which a run goes wrong though each of its values is possible.

A run is measured against its own first year, so seasons of any strength are sound. Each test
returns the step or month from which the run is wrong, or None.
"""

import math
import warnings
from collections.abc import Iterable, Iterator

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from earthmark.averages import MIN_COVERAGE, ratio
from earthmark.calendars import Slots
from earthmark.grids import Floats
from earthmark.recipes.moments import Moments
from earthmark.recipes.records import Record
from earthmark.recipes.survey import Survey
from earthmark.recipes.vitals import Vitals
from earthmark.variables import WIDE, describe, split_level

TEMPERATURES = ("tas", "tasmax", "tasmin", "ts", "ta")
WINDS = ("ua", "va", "uas", "vas")
WATER = ("pr", "hus", "huss", "prw")  # which change by a share of themselves as the air warms
DYNAMIC = (*TEMPERATURES, *WINDS, *WATER, "wap", "zg", "ps", "psl")

FACTOR = 2  # by which a sign must leave the range of the first year, beyond its own scatter
SPIN_UP = 2  # months, in which a run that starts from rest grows its weather
LASTING = 12  # months; a fault that is over sooner, and before the run is, does not end it
_CALM = 1.25  # times the baseline: a fault is dated to when it last was within this
_GAPLESS = 0.9999  # of the globe: all of it, but for rounding
_HOLED = 0.99  # of the globe: more is missing than a few stray cells
_FEW_CELLS = 32
# Steps. A run must have moved before it can freeze, and one step twice may be a restart's seam.
_MOVING, _STILL = 3, 3
_ROUNDING = 1e-5  # of a map's largest value: a sign that is smaller says nothing

Onset = tuple[int | None, str]  # the step or month from which a test fails, and the cause


def first_failure(record: Record, survey: Survey, breaks: bool) -> tuple[int, str] | None:
    """The slot from which a model's run is wrong, and what its values then do.

    `breaks` says that its values go missing or become impossible after the surveyed steps.
    """
    (slots, moments, vitals), variable = survey, record.variable
    base, coverage = split_level(variable)[0], float(np.median(moments.coverage))
    if math.prod(record.grid.shape) < _FEW_CELLS:  # they are points, whatever their bounds say
        coverage = min(coverage, 0.01)
    if describe(variable).patchy or (base == "pr" and coverage <= WIDE and not moments.highest[-1]):
        return None  # ice melts, and a region has its dry season
    onsets = [(_frozen(moments), "no longer change")]
    if base in DYNAMIC and coverage > WIDE:
        days, is_even = record.timeline.starts(slots), _is_even(variable, coverage)
        runaway = _runaway(days, moments.spread, is_even, breaks)
        onsets.append((runaway, "grow in spatial variance without bound"))
        onsets.append((_holed(moments.coverage), "are missing over part of the globe"))
    if base not in DYNAMIC or (base == "pr" and coverage <= WIDE):  # one storm can rule a region
        return _earliest(slots, onsets)
    months = record.timeline.months(slots)
    onsets.append((_checkered(vitals, months), "fill with a checkerboard or stripes"))
    sudden = _earliest(slots, onsets)
    # A slow failure may have led up to a sudden one. A few steps do not stand for their month.
    _, month, counts = np.unique(months, return_inverse=True, return_counts=True)
    kept = (2 * counts[month] >= np.median(counts)) & (slots < (sudden[0] if sudden else np.inf))
    if not kept.any():
        return sudden
    return _slow_failure(record, coverage, survey.where(kept), months[kept]) or sudden


def _slow_failure(
    record: Record, coverage: float, survey: Survey, months: Slots
) -> tuple[int, str] | None:
    months = months - months[0]
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # of months with NaN
        onsets = list(_mean_failures(record.variable, coverage, months, survey))
        if math.prod(record.grid.shape) >= _FEW_CELLS:
            onsets += _pattern_failures(record.variable, coverage, months, survey)
    first_slots = survey.slots[np.searchsorted(months, np.arange(months[-1] + 1))]
    return _earliest(first_slots, onsets)


def _earliest(slots: Slots, onsets: Iterable[Onset]) -> tuple[int, str] | None:
    found = [(int(slots[position]), cause) for position, cause in onsets if position]
    return min(found, key=lambda failure: failure[0], default=None)


def never_changes(moments: Moments) -> bool:
    """Whether a run of several steps stands still from its first few on."""
    later = _changes(moments)[_MOVING - 1 :]
    return later.size >= _STILL and not later.any()


# Tests of single steps


def _changes(moments: Moments) -> np.ndarray:
    return np.count_nonzero(np.diff(np.stack(moments)), axis=0) > 0


def _frozen(moments: Moments) -> int | None:
    """The first repeat of a map that then stays to the end, in a run that kept changing before."""
    changes = _changes(moments)
    if not changes.any():
        return None
    moving = int(np.flatnonzero(changes)[-1]) + 1
    if moving >= _MOVING and changes[:moving].mean() >= 0.9 and changes.size - moving >= _STILL:
        return moving + 1
    return None


def _holed(coverage: Floats) -> int | None:
    """The step from which a field that began without gaps has them to the end."""
    if coverage[0] > _GAPLESS and coverage[-1] <= _HOLED:
        return int(np.flatnonzero(coverage > _HOLED)[-1]) + 1
    return None


def _runaway(days: Floats, spread: Floats, is_even: bool, breaks: bool) -> int | None:
    """The step from which a map's spread stays above its early range, if it ends far above.

    Far is 3 times the first year's highest. The first month has not seen the other seasons, so
    beside that it is 10 times, with no return in the last year; and 100 times where the seasons
    can do as much. A run that `breaks` anyway needs half the growth, and in its last step alone.
    """
    final = 2 * spread[-1] if breaks else np.median(spread[-3:])
    first_year, first_month = (spread[days < days[0] + length].max() for length in (360, 28))
    has_returned = (
        days[-1] >= days[0] + 360 and spread[days > days[-1] - 360].min() <= FACTOR * first_month
    )
    if final > 3 * first_year:
        calm = first_year
    elif final > (10 if is_even else 100) * first_month and not has_returned:
        calm = first_month
    else:
        return None
    return int(np.flatnonzero(spread[:-1] <= _CALM * calm)[-1]) + 1 if calm > 0 else None


def _checkered(vitals: Vitals, months: Slots) -> int | None:
    """The step from which a wave of two cells has grown, if it rules the last month.

    No weather is rougher from cell to cell than from every second cell to the next, so this needs
    no baseline but the first step.
    """
    rough, last = vitals.roughness, months == months[-1]
    if (rough[last] > FACTOR * np.maximum(vitals.coarse_roughness[last], rough[0])).all():
        is_calm = rough <= _CALM * np.fmax(rough[0], vitals.coarse_roughness)
        return int(np.flatnonzero(is_calm)[-1]) + 1
    return None


# Tests of monthly means


def _monthly(months: Slots, values: Floats) -> Floats:
    """The mean of the known values in each month. `months` are counted from the run's first."""
    known = np.isfinite(values)
    total, count = (np.bincount(months, x) * 1.0 for x in (np.where(known, values, 0), known))
    return ratio(total, count)


def _mean_failures(
    variable: str, coverage: float, months: Slots, survey: Survey
) -> Iterator[Onset]:
    """Drift, and seasons that fade or stick."""
    base, moments = split_level(variable)[0], survey.moments
    mean = _monthly(months, moments.mean)
    # A small region's mean, like a pole's, moves more than the globe's.
    limit = _drift_limit(variable) * min(4, max(1, math.sqrt(MIN_COVERAGE / coverage)))
    level = np.log(mean.clip(1e-30)) if base in WATER else mean
    yield _drifts(level, limit), "drift away"
    if coverage > MIN_COVERAGE:
        yield _leaves_at_once(level, 4 * limit), "drift away"
    if base in TEMPERATURES:
        for extreme in (moments.lowest, moments.highest):
            yield _drifts(_monthly(months, extreme), 5 * limit), "drift away in some region"
    if coverage > WIDE:
        least = 0.3 * np.nanmean(_monthly(months, moments.spread)[:12])
        yield _loses_seasons(_monthly(months, survey.vitals.contrast), least), "lose their seasons"
    elif base in TEMPERATURES:
        yield _loses_seasons(mean, least=10), "lose their seasons"


def _pattern_failures(
    variable: str, coverage: float, months: Slots, survey: Survey
) -> Iterator[Onset]:
    """Noise that grows, and weather or a pattern that fades."""
    (_, moments, vitals), is_even = survey, _is_even(variable, coverage)
    rounding = _ROUNDING * max(abs(moments.lowest[0]), abs(moments.highest[0]), 1e-30)
    moistening: Floats | float = 0
    if split_level(variable)[0] in WATER:
        mean = _monthly(months, moments.mean)
        moistening = np.log(np.fmax(mean / np.nanmean(mean[:12]), 1))

    def size(sign: Floats) -> Floats:
        return np.log(np.maximum(_monthly(months, sign), rounding))

    def grows(logs: Floats, final: int = 1) -> int | None:
        return _rises(logs - moistening, SPIN_UP, final, is_even)

    def fades(logs: Floats, final: int = 1) -> int | None:
        return _rises(-logs, 0, final, is_even)

    for roughness in (vitals.roughness, vitals.coarse_roughness):
        yield grows(size(roughness)), "fill with noise at the scale of the grid"
    spread, weather = size(moments.spread), size(vitals.weather)
    yield grows(spread), "grow in spatial variance"
    yield fades(spread), "lose their spatial pattern"
    yield fades(weather, final=3), "lose their weather"
    had_weather = np.nanmin(weather[:12], initial=np.inf) > math.log(rounding)
    if had_weather and is_even:
        yield grows(weather, final=3), "flicker from step to step"


def _is_stratospheric(variable: str) -> bool:
    return (split_level(variable)[1] or 1000) < 200


def _is_even(variable: str, coverage: float) -> bool:
    """Whether a field is about as strong in all seasons, as the whole troposphere's are."""
    return coverage > MIN_COVERAGE and not _is_stratospheric(variable)


def _drift_limit(variable: str) -> float:
    """The most that a sound global mean moves in a year. For water it is of the logarithm.

    It is 5 K at the surface, where quadrupling CO₂ at once gives 1 to 2 K, and for the others
    somewhat more than comes with such a warming.
    """
    base, hpa = split_level(variable)
    hpa = hpa or 1000
    if base in TEMPERATURES:
        return 5 if hpa >= 500 else 20 if _is_stratospheric(variable) else 10  # K
    if base in WATER:
        return 0.25 if base == "pr" else 0.5 if hpa >= 500 else 1.5
    if base in WINDS:
        return 40 if _is_stratospheric(variable) else 8  # m s-1
    if base == "zg":
        return 40 + 200 * math.log(1013 / hpa)  # m; 5 K expand each e-folding of pressure by 150
    return 400 if base in ("ps", "psl") else math.inf  # Pa


def _scatter(series: Floats) -> float:
    """The standard deviation of a series about its smooth course, which outliers do not move."""
    second_differences = abs(np.diff(series, 2))
    known = second_differences[np.isfinite(second_differences)]
    return float(1.48 * np.median(known) / math.sqrt(6)) if known.size else 0


def _drifts(means: Floats, limit: float) -> int | None:
    """Whether the last month is further than limit · n^¼ from the same month n years before.

    A forced response slows down, and this bound leaves room for the strongest: 9 K in ten years,
    and 17 K in 150. The drift is dated back to when it was a tenth of the limit.
    """
    if means.size <= 12:
        return None
    noise = _scatter(means[12:] - means[:-12]) if means.size >= 20 else 1.5 * _scatter(means)
    years = np.arange(1, (means.size - 1) // 12 + 1)
    change = means[-1] - means[-1 - 12 * years]
    beyond = np.flatnonzero(abs(change) > limit * years**0.25 + 4 * noise)
    if not beyond.size:
        return None
    direction = np.sign(change[beyond[0]])
    first = max(0, means.size - 12 * (years[beyond[0]] + 1))
    # Back to the last year that did not move yet, which then is the baseline.
    slight = limit / 10 + 2 * noise
    while first >= 12:
        if not direction * np.nanmean(means[first:][:12] - means[first - 12 :][:12]) > slight:
            break
        first -= 12
    departure = direction * (means[first:] - np.resize(means[first:][:12], means.size - first))
    onset = int(first + np.flatnonzero(departure <= slight)[-1] + 1)
    # If the second year begins with much of its departure, the drift began in the first.
    if onset == 12 and (share := departure[12] / np.nanmax(departure[12:24])) > 0.25:
        return max(1, round(12 - 12 * share))
    return onset


def _leaves_at_once(means: Floats, limit: float) -> int | None:
    """Whether a global mean has left its first month by more than any season would take it."""
    departure = abs(means - means[0])
    latest = departure[-12:] if means.size >= 24 else departure[-1:]
    if (latest > limit).all():
        return int(np.flatnonzero(departure <= limit / 4)[-1]) + 1
    return None


def _onset(excess: Floats, margin: float, final: int) -> int | None:
    """When the first spell began in which a logarithm was over its baseline by more than `margin`.

    A spell counts if it is LASTING, or if it holds the `final` months.
    """
    is_wrong = excess[known := np.flatnonzero(np.isfinite(excess))] > margin
    starts = [known[-final]] if is_wrong.size >= final and is_wrong[-final:].all() else []
    if is_wrong.size >= LASTING:
        starts += known[np.flatnonzero(sliding_window_view(is_wrong, LASTING).all(1))].tolist()
    if not starts:
        return None
    calm = np.flatnonzero(excess[: min(starts)] <= math.log(_CALM))
    return int(calm[-1]) + 1 if calm.size else None


def _rises(logs: Floats, skipped: int, final: int, is_even: bool) -> int | None:
    """When a monthly logarithm leaves the range of its first year upwards, by FACTOR.

    Either it passes that year's highest, or for a whole year it never returns near the lowest, as
    when the fault began within the first year. The first `skipped` months set no lowest. A run too
    short for that is set against its first months, by FACTOR², if its field `is_even`.
    """
    if not np.isfinite(logs[:12]).any():
        return None
    margin = math.log(FACTOR) + 3 * _scatter(logs)
    onsets = [_onset(logs - np.nanmax(logs[:12]), margin, final)]
    if logs.size > 12 + skipped:
        excess = logs - np.nanmin(logs[skipped:12], initial=np.inf)
        if (excess[-12:] > margin).all():
            onsets.append(_onset(excess, margin, 12))
    elif is_even:
        early = np.nanmax(logs[: SPIN_UP + 1])
        onsets.append(_onset(logs - early, margin + math.log(FACTOR), final))
    return min(filter(None, onsets), default=None)


def _loses_seasons(index: Floats, least: float) -> int | None:
    """When a monthly index stops swinging as in its first year, if it swung by `least` there.

    Its range over twelve months shrinks by FACTOR, or its last months lie half that range from
    those of the year before, as when the run has lately stuck.
    """
    if index.size < 15 or not np.ptp(index[:12]) > max(least, 10 * _scatter(index[:12])):
        return None
    swing = np.ptp(index[:12])
    ranges = np.ptp(sliding_window_view(index, 12), axis=1) / swing
    departure = abs(index - np.resize(index[:12], index.size)) / swing
    onsets = []
    if shrunk := _onset(-np.log(ranges.clip(1e-9)), math.log(FACTOR), 1):
        # That window begins a few months before the fault. The first year cannot show which.
        (departed,) = np.nonzero(departure[shrunk : shrunk + 12] > 0.1)
        in_first_year = shrunk < 9 and departure[12] > 0.1
        onsets.append(shrunk + (3 if in_first_year else int(departed.min(initial=11))))
    lag = abs(index[12:] - index[:-12]) / swing
    if (lag[-3:] > 0.5).all():
        onsets.append(12 + int(np.flatnonzero(lag <= 0.1).max(initial=-1)) + 1)
    return min(onsets, default=None)
