"""From a file's time axis to the steps that it means."""

import re
from dataclasses import dataclass, replace

import cftime
import numpy as np
import xarray as xr

from earthmark.calendars import (
    CALENDARS,
    EPOCH,
    NOMINAL_YEAR,
    STEPS_PER_DAY,
    Days,
    Slots,
    Timeline,
    month_starts,
    months_of,
)
from earthmark.errors import SourceError, Unsuitable
from earthmark.recipes.axes import attribute
from earthmark.study import Input

MAX_STEPS = 10**7  # in one file; ERA5's hours since 1900 are 1.3 million
_UNITS = re.compile(r"(\w+?)s?\s+since\s+(.+)", re.IGNORECASE)
_PER_DAY = {"day": 1, "d": 1, "hour": 24, "hr": 24, "h": 24, "minute": 1440, "min": 1440}
_PER_DAY |= {"second": 86400, "sec": 86400, "s": 86400}
_PER_DAY |= {f"{n}second": 86400 * 1000**p for p, n in enumerate(("milli", "micro", "nano"), 1)}


@dataclass(frozen=True, eq=False)
class Stamps:
    """A decoded time axis. `frequency` is None if one file is too little to tell."""

    dim: str | None
    calendar: str
    frequency: str | None
    days: Days
    bounds: Days | None = None

    def slots(self, frequency: str, convention: str | None) -> Slots:
        """The step that each stamp stands for: by true bounds, or else by the convention."""
        timeline = Timeline(self.calendar, frequency)
        if self.bounds is not None and frequency != "clim":
            return timeline.slots(self.bounds.mean(1))
        ends_step = convention == "end" and frequency != "clim"
        return timeline.slots(self.days - ends_step * 0.01)


def frequency_of(step: float) -> str | None:
    """The frequency whose steps are about `step` days long."""
    if 27.9 < step < 31.1:
        return "mon"
    return next((name for name, n in STEPS_PER_DAY.items() if abs(step * n - 1) < 0.05), None)


def spacing(days: Days) -> float:
    """The usual distance between stamps. The lower median, so that gaps do not stretch it."""
    steps = np.sort(np.diff(np.unique(days)))
    return float(steps[(steps.size - 1) // 2]) if steps.size else np.nan


def find_stamps(dataset: xr.Dataset, field: xr.DataArray, url: str, settings: Input) -> Stamps:
    axes = [c for c in field.coords.values() if c.ndim <= 1 and _UNITS.match(attribute(c, "units"))]
    if not axes:
        return _without_dates(field)
    # A forecast has its start date too. The date that counts is the one the values are valid for.
    axis = max(axes, key=lambda c: (c.size > 1, c.name == "valid_time", c.name == "time"))
    if not 0 < axis.size <= MAX_STEPS:
        raise SourceError(f"it has {axis.size} time steps, and 1 to {MAX_STEPS} can be read.")
    label = settings.calendar or attribute(axis, "calendar").lower() or "standard"
    if label not in CALENDARS:
        raise SourceError(
            f"its calendar {label!r} is not a CF one. Set `calendar:` for the dataset."
        )
    calendar = CALENDARS[label]
    days = _to_days(np.atleast_1d(axis.values), attribute(axis, "units"), calendar)
    is_climatology = settings.climatology
    if is_climatology is None and days.size == 12 == np.unique(months_of(calendar, days) % 12).size:
        is_climatology = _says_climatology(dataset, field, axis, calendar, url)
    if is_climatology:
        return Stamps(str(axis.dims[0]) if axis.ndim else None, calendar, "clim", days)
    stamps = _decode(dataset, axis, calendar)
    if not settings.calendar:
        _check_calendar(dataset, axis, stamps, url, trust_stamps=bool(settings.stamps))
    return stamps


def _without_dates(field: xr.DataArray) -> Stamps:
    """A climatology whose axis counts the months, or else a fixed map."""
    for dim in map(str, field.dims):
        counts_months = "month" in (dim + attribute(field[dim], "units")).lower()
        if counts_months and dim in field.coords and field[dim].dtype.kind in "fiu":
            months = field[dim].values.astype(int)
            months = months + (sorted(months) == list(range(12)))
            if np.isin(months, range(1, 13)).all():
                days = month_starts("standard", 12 * NOMINAL_YEAR + months - 1)
                return Stamps(dim, "standard", "clim", days)
    return Stamps(None, "standard", "fx", np.zeros(1))


def _to_days(values: np.ndarray, units: str, calendar: str) -> Days:
    match = _UNITS.match(units)
    assert match
    unit, origin = match[1].lower(), match[2].strip()
    origin += {0: "-01-01", 1: "-01"}.get(origin.split()[0].count("-"), "")
    if calendar in ("standard", "julian"):  # which have no year 0; year 4 is a leap year too
        origin = re.sub(r"^0+-", "4-", origin)
    try:
        start = cftime.num2date(0, f"days since {origin}", calendar)
        per_day = None if unit == "month" else _PER_DAY[unit]
    except (ValueError, TypeError, KeyError):
        raise SourceError(
            f"its time units {units!r} cannot be read. Use `days since DATE`."
        ) from None
    values = np.asarray(values, float)
    if not (abs(values) / (per_day or 1 / 31) < 4e6).all():
        raise SourceError("its time axis has missing or absurd values. Write the file again.")
    offset = float(cftime.date2num(start, EPOCH, calendar))
    if per_day:
        return offset + values / per_day
    first = 12 * start.year + start.month - 1
    months = first + np.floor(values).astype(int)
    begin, end = (month_starts(calendar, months + n).reshape(values.shape) for n in (0, 1))
    return np.minimum(begin + values % 1 * (end - begin) + start.day - 1, end - 0.5)


def _decode(dataset: xr.Dataset, axis: xr.DataArray, calendar: str) -> Stamps:
    units = attribute(axis, "units")
    days = _to_days(np.atleast_1d(axis.values), units, calendar)
    stamps = Stamps(str(axis.dims[0]) if axis.ndim else None, calendar, None, days)
    bounds = _find_bounds(dataset, axis, calendar)
    width = np.nan if bounds is None else float(np.median(np.diff(bounds)))
    stated = re.match("|".join(["mon", *STEPS_PER_DAY]), attribute(dataset, "frequency"))
    if days.size > 1:  # a file that was averaged again often keeps its old bounds and attributes
        frequency = frequency_of(spacing(days)) or frequency_of(width)
    else:
        frequency = frequency_of(width) or (stated[0] if stated and not width > 0 else None)
    if frequency is None and (days.size > 1 or width > 1):
        step = np.nan_to_num(spacing(days) if days.size > 1 else width)
        raise Unsuitable(f"its steps of {step:.3g} days are not hours, days or months.")
    if frequency == "mon" and bounds is not None and not _on_month_edges(bounds, calendar):
        bounds = None  # they were guessed, as midpoints between stamps
    return replace(
        stamps,
        frequency=frequency,
        bounds=bounds if frequency_of(width) == frequency and frequency else None,
    )


def _find_bounds(dataset: xr.Dataset, axis: xr.DataArray, calendar: str) -> Days | None:
    for name in (attribute(axis, "bounds"), f"{axis.name}_bnds", f"{axis.name}_bounds"):
        if name in dataset.variables and dataset[name].size == 2 * axis.size:
            bounds = dataset[name].transpose(*axis.dims, ...)
            own = attribute(bounds, "units")
            units = own if _UNITS.match(own) else attribute(axis, "units")
            if np.isfinite(bounds.values).all():
                return np.sort(_to_days(bounds.values.reshape(-1, 2), units, calendar))
    return None


def _says_climatology(
    dataset: xr.Dataset, field: xr.DataArray, axis: xr.DataArray, calendar: str, url: str
) -> bool:
    """Whether twelve months are means over many years, by any of the signs that tools leave."""
    bounds = _find_bounds(dataset, axis, calendar)
    return bool(
        "climatology" in axis.attrs
        or (bounds is not None and np.diff(bounds).min() > 300)
        or "over years" in attribute(field, "cell_methods")
        or attribute(dataset, "frequency") in ("monC", "monClim")
        or re.search(r"since\s+0$", attribute(axis, "units"))
        or re.search(r"ymon(mean|avg)", attribute(dataset, "history"))
        or re.search(r"[-_.](clim(o|atology)?|ltm|ac)[-_.][^/]*$", url.lower())
    )


def _on_month_edges(bounds: Days, calendar: str) -> bool:
    edges = month_starts(calendar, months_of(calendar, bounds.mean(1)))
    return bool(
        np.median(abs(bounds[:, 0] - edges)) <= 0.5 and abs(bounds[:, 0] - edges).max() <= 1
    )


def _keeps_its_place(stamps: Stamps) -> bool:
    """Whether monthly stamps stay at one place in the month. On a wrong calendar they wander."""
    if stamps.frequency != "mon" or stamps.bounds is not None:
        return True
    months = months_of(stamps.calendar, stamps.days)
    day = stamps.days - month_starts(stamps.calendar, months)
    left = month_starts(stamps.calendar, months + 1) - stamps.days
    return bool(
        np.ptp(day) < 0.01 or day.max() < 1 or left.max() <= 1 or abs(day - 14.75).max() <= 1.75
    )


def _matches_name(stamps: Stamps, url: str) -> bool:
    """Whether the first and last dates are those in a file name such as `…_198101-201312.nc`."""
    match = re.search(r"_(\d{6}|\d{8})-(\d{6}|\d{8})\.\w+$", url)
    if not match:
        return False
    days = stamps.days if stamps.bounds is None else stamps.bounds.mean(1)
    ends = cftime.num2date([days.min(), days.max()], EPOCH, stamps.calendar)
    return all(
        d.strftime("%Y%m%d").startswith(s) for d, s in zip(ends, match.groups(), strict=True)
    )


def _check_calendar(
    dataset: xr.Dataset, axis: xr.DataArray, stamps: Stamps, url: str, trust_stamps: bool
) -> None:
    """Refuse dates that make sense only on another calendar than the one they are labelled with."""
    steady = trust_stamps or _keeps_its_place(stamps)
    if steady and (_matches_name(stamps, url) or not re.search(r"\d{6}-\d{6}", url)):
        return
    others = [
        _decode(dataset, axis, other) for other in ("standard", "noleap", "360_day", "all_leap")
    ]
    fitting = [
        other.calendar
        for other in others
        if _keeps_its_place(other) and (not steady or _matches_name(other, url))
    ]
    if fitting or not steady:
        fault = "are not the dates in its name" if steady else "wander through the month"
        remedy = (
            f"They fit {fitting[0]}: set `calendar: {fitting[0]}`"
            if fitting
            else ("If each does lie in the month that it stands for, set `stamps: start`")
        )
        raise SourceError(
            f"on the {stamps.calendar} calendar its stamps {fault}. {remedy} for the dataset."
        )
