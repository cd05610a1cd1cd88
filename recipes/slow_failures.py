"""The failures that monthly means show: drift, noise that grows, weather or seasons that fade.

A run is measured against its own first year, so seasons of any strength are sound. Each test
returns the month from which the run is wrong, counted from its first, or None.
"""

import math
import warnings
from collections.abc import Iterator

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from earthmark.averages import MIN_COVERAGE, ratio
from earthmark.calendars import Slots
from earthmark.grids import Floats
from earthmark.recipes.survey import Survey
from earthmark.recipes.tolerances import (
    CALM,
    FACTOR,
    FEW_CELLS,
    SMOOTH,
    TEMPERATURES,
    WATER,
    WINDS,
    Failure,
    Onset,
    Tolerance,
    earliest,
)

SPIN_UP = 2  # months, in which a run that starts from rest grows its weather
LASTING = 12  # months; a fault that is over sooner, and before the run is, does not end it
# A forced response slows down. As n years to this power, a year's 4 K are 8 K in 10 and 18 in 150.
SLOWING = 0.3
_SLIGHT = 0.1  # of a limit or a seasonal range: a departure is dated to when it passed this
_ROUNDING = 1e-5  # of a map's largest value: a sign that is smaller says nothing


def slow_failure(survey: Survey, months: Slots, tolerance: Tolerance) -> Failure | None:
    """The first slot from which a run is wrong, and the cause. `months` has each step's month."""
    _, month, counts = np.unique(months, return_inverse=True, return_counts=True)
    kept = 2 * counts[month] >= np.median(counts)  # a few steps do not stand for their month
    survey, months = survey.where(kept), months[kept] - months[kept][0]
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # of months with NaN
        onsets = [*_drifts(survey, months, tolerance), *_seasons(survey, months, tolerance)]
        if tolerance.cells >= FEW_CELLS:
            onsets += _patterns(survey, months, tolerance)
    return earliest(survey.slots[np.searchsorted(months, np.arange(months[-1] + 1))], onsets)


def _monthly(months: Slots, values: Floats) -> Floats:
    """The mean of the known values in each month."""
    known = np.isfinite(values)
    total, count = (np.bincount(months, x) * 1.0 for x in (np.where(known, values, 0), known))
    return ratio(total, count)


def _scatter(series: Floats) -> float:
    """The standard deviation of a series about its smooth course, which outliers do not move."""
    second_differences = abs(np.diff(series, 2))
    known = second_differences[np.isfinite(second_differences)]
    return float(1.48 * np.median(known) / math.sqrt(6)) if known.size else 0


def _departures(series: Floats) -> Floats:
    """Each month less the same month of the first year."""
    return series - np.resize(series[:12], series.size)


def _first_spell(is_wrong: np.ndarray, known: np.ndarray, final: int) -> int | None:
    """Where the first spell of wrong months begins that is LASTING, or holds the `final` ones."""
    months, is_wrong = np.flatnonzero(known), is_wrong[known]
    if is_wrong.size >= LASTING and (long := sliding_window_view(is_wrong, LASTING).all(1)).any():
        return int(months[long.argmax()])
    return int(months[-final]) if is_wrong.size >= final and is_wrong[-final:].all() else None


# Drift


def _drifts(survey: Survey, months: Slots, tolerance: Tolerance) -> Iterator[Onset]:
    means, limit = tolerance.level(_monthly(months, survey.moments.mean)), tolerance.drift
    # The air may start dry, still and isothermal, but the surface is Earth's from the first step.
    skipped = SPIN_UP if tolerance.hpa or tolerance.base in (*WATER, *WINDS) else 0
    if means.size > skipped:
        tests = [_drifts_away, _strays]
        if tolerance.share > MIN_COVERAGE:
            tests.append(_leaves_at_once)
        for test in tests:
            if month := test(means[skipped:], limit):
                yield skipped + month, "drift away"
    if tolerance.base in TEMPERATURES:
        for extreme in (survey.moments.lowest, survey.moments.highest):
            yield _drifts_away(_monthly(months, extreme), 6 * limit), "drift away in some region"


def _noise(means: Floats) -> float:
    """The scatter of the change from a month to the same month a year later."""
    return _scatter(means[12:] - means[:-12]) if means.size >= 20 else 1.5 * _scatter(means)


def _drifts_away(means: Floats, limit: float) -> int | None:
    """When a drift began, if the last month is over limit · n^SLOWING from that n years before.

    A return to where the run began is no drift.
    """
    years = np.arange(1, (means.size - 1) // 12 + 1)
    change = means[-1] - means[-1 - 12 * years]
    (beyond,) = np.nonzero(abs(change) > limit * years**SLOWING + 4 * _noise(means))
    if not beyond.size or np.sign(change[beyond[0]]) * change[-1] < limit:
        return None
    sound = max(0, means.size - 12 * (years[beyond[0]] + 1))
    return _start_of_drift(means * np.sign(change[beyond[0]]), sound, limit)


def _strays(means: Floats, limit: float) -> int | None:
    """When a drift began that goes 3 times as far from the first year, though it may return."""
    departures, years = _departures(means), np.maximum(np.arange(means.size) // 12, 1)
    is_wrong = abs(departures) > 3 * limit * years**SLOWING + 4 * _noise(means)
    if not (month := _first_spell(is_wrong, np.isfinite(departures), LASTING)):
        return None
    return _start_of_drift(means[: month + LASTING] * np.sign(departures[month]), 0, limit)


def _start_of_drift(means: Floats, sound: int, limit: float) -> int:
    """When means began to rise that end high. The year from the month `sound` on is lower."""
    slight = _SLIGHT * limit + 2 * _noise(means)
    while sound >= 12 and np.nanmean(means[sound:][:12] - means[sound - 12 :][:12]) > slight:
        sound -= 12  # it was rising already
    departures = _departures(means[sound:])
    onset = int(sound + np.flatnonzero(departures <= slight)[-1] + 1)
    # If the second year begins with much of its departure, the drift began in the first.
    if onset == 12 and (share := departures[12] / np.nanmax(departures[12:24])) > 0.25:
        return max(1, round(12 - 12 * share))
    return onset


def _leaves_at_once(means: Floats, limit: float) -> int | None:
    """When a global mean left its first month, if it did so within a year and for good.

    It is 2 limits away in that month of each later year. In a shorter run, where the seasons count
    too, it ends 5 limits away.
    """
    departures = abs(means - means[0])
    later = departures[12::12][np.isfinite(departures[12::12])]
    bound = 2 * limit + 4 * _noise(means)
    has_left = departures[12] > bound and (later > bound).all() if means.size > 12 else False
    if not has_left and not (means.size < 24 and departures[-1] > 5 * limit):
        return None
    end = 12 if has_left else means.size
    return int(np.flatnonzero(departures[:end] <= limit)[-1]) + 1


# Patterns


def _patterns(survey: Survey, months: Slots, tolerance: Tolerance) -> Iterator[Onset]:
    _, moments, vitals = survey
    rounding = _ROUNDING * max(abs(moments.lowest[0]), abs(moments.highest[0]), 1e-30)
    moistening: Floats | float = 0
    if tolerance.base in WATER:
        mean = _monthly(months, moments.mean)
        moistening = np.log(np.fmax(mean / np.nanmean(mean[:12]), 1))

    def size(sign: Floats) -> Floats:
        return np.log(np.maximum(_monthly(months, sign), rounding))

    def grows(logs: Floats, factor: float = FACTOR, final: int = 1) -> int | None:
        return _rises(logs - moistening, factor, SPIN_UP, final, tolerance.is_even)

    def fades(logs: Floats, final: int = 1) -> int | None:
        return _rises(-logs, FACTOR, 0, final, tolerance.is_even)

    spread, weather = size(moments.spread), size(vitals.weather)
    for spacing, roughness in enumerate((vitals.roughness, vitals.coarse_roughness), 1):
        # Only roughness that ends up mattering counts, however smooth the map began.
        harmless = math.log(spacing * SMOOTH) + np.nanmax(spread)
        yield (
            grows(np.maximum(size(roughness), harmless)),
            "fill with noise at the scale of the grid",
        )
    yield grows(spread, factor=3), "grow in spatial variance"
    yield fades(spread), "lose their spatial pattern"
    final = 3 if months.size == np.unique(months).size else 1  # one step shows little weather
    yield fades(weather, final), "lose their weather"
    had_weather = np.nanmin(weather[:12], initial=np.inf) > math.log(rounding)
    if had_weather and tolerance.is_even:
        yield grows(weather, final=3), "flicker from step to step"


def _onset(excess: Floats, margin: float, final: int) -> int | None:
    """When a logarithm left its baseline, for a spell in which it is over it by `margin`."""
    if (month := _first_spell(excess > margin, np.isfinite(excess), final)) is None:
        return None
    calm = np.flatnonzero(excess[:month] <= math.log(CALM))
    return int(calm[-1]) + 1 if calm.size else None


def _rises(logs: Floats, factor: float, skipped: int, final: int, is_even: bool) -> int | None:
    """When a monthly logarithm leaves the range of its first year upwards, by a factor.

    Either it passes that year's highest, or for a whole year it never returns near the lowest, as
    when the fault began within the first year. The first `skipped` months set no lowest. A run too
    short for that is set against its first months, by twice the factor, if its field `is_even`.
    """
    if not np.isfinite(logs[:12]).any():
        return None
    margin = math.log(factor) + 3 * _scatter(logs)
    onsets = [_onset(logs - np.nanmax(logs[:12]), margin, final)]
    if logs.size > 12 + skipped:
        excess = logs - np.nanmin(logs[skipped:12], initial=np.inf)
        if (excess[-12:] > margin).all():
            onsets.append(_onset(excess, margin, 12))
    elif is_even:
        onsets.append(_onset(logs - np.nanmax(logs[: SPIN_UP + 1]), margin + math.log(2), final))
    return min(filter(None, onsets), default=None)


# Seasons


def _seasons(survey: Survey, months: Slots, tolerance: Tolerance) -> Iterator[Onset]:
    """Only seasons that were marked can be lost: beside the map's spread, or in a region 10 K."""
    if tolerance.is_wide:
        index = _monthly(months, survey.vitals.contrast)
        least = 0.3 * np.nanmean(_monthly(months, survey.moments.spread)[:12])
    elif tolerance.base in TEMPERATURES:
        index, least = _monthly(months, survey.moments.mean), 10
    else:
        return
    swing = np.ptp(index[:12])
    if index.size >= 15 and swing > max(least, 10 * _scatter(index[:12])):
        yield _seasons_fade(index / swing), "lose their seasons"
        yield _seasons_stick(index / swing), "lose their seasons"


def _seasons_fade(index: Floats) -> int | None:
    """When an index, whose range in the first year is 1, began to swing FACTOR times less."""
    ranges = np.ptp(sliding_window_view(index, 12), axis=1)
    if not (window := _onset(-np.log(ranges.clip(1e-9)), math.log(FACTOR), final=1)):
        return None
    # The first narrow window begins about a season before the fault. From the second year on, the
    # departure from the first tells the month.
    departed = abs(_departures(index)) > _SLIGHT
    season = 3
    if window + season < 12 and departed[12]:
        return window + season
    return window + int(np.flatnonzero(departed[window:][:12]).min(initial=11))


def _seasons_stick(index: Floats) -> int | None:
    """When that index left the year before, if its last three months are half its range from it."""
    change = abs(index[12:] - index[:-12])
    if not (change[-3:] > 0.5).all():
        return None
    return 12 + int(np.flatnonzero(change <= _SLIGHT).max(initial=-1)) + 1
