"""Judging a record by its values: where it is empty, where it blows up, whether its units hold."""

from typing import NamedTuple

import numpy as np

from earthmark.calendars import Slots
from earthmark.errors import SourceError
from earthmark.recipes.moments import Moments
from earthmark.recipes.records import Record, spell_steps
from earthmark.units import conversion
from earthmark.variables import WATER_FLUX, WIDE, Variable, describe, split_level

WILD = "leave the physical range"
MISSING = "are missing"
_HALF = 0.499  # a hemisphere, or 30°S-30°N, is exactly half, and rounding must not decide
_ABSURD = 10  # widths of the physical range, beyond it
_USUAL_UNITS = ["K", "degC", "Pa", "hPa", WATER_FLUX, "mm/day", "m/s", "m/day", "mm/hr"]
_USUAL_UNITS += ["m/hr", "m/month", "mm/month", "m", "m2 s-2", "dam", "1", "%", "g/kg"]


class Verdict(NamedTuple):
    present: Slots  # the steps that hold sound values
    ends: int | None  # the step from which on nothing is sound, if the files go on beyond it
    notes: list[str]
    cause: str = ""  # what the values do from `ends` on


class BadStart(SourceError):
    """No step of a record is sound, and neither other units nor a fill value would explain that.

    `verdict` holds if it is a run that blew up at once. Values that are `absurd` leave no doubt.
    """

    def __init__(self, message: str, verdict: Verdict, absurd: bool) -> None:
        super().__init__(message)
        self.verdict, self.absurd = verdict, absurd

    def __reduce__(self) -> tuple:
        return BadStart, (str(self), self.verdict, self.absurd)


def screen(
    record: Record,
    slots: Slots,
    moments: Moments,
    check_values: bool = True,
    is_model: bool = False,
) -> Verdict:
    """Find which of the steps `slots` of a record are empty, and where its values end or blow up.

    A step counts as empty if it covers under half as much of the globe as the record usually does.
    Without `check_values`, only a model's absurd values are out of range.
    """
    timeline, variable = record.timeline, describe(record.variable)
    if not moments.coverage.any():
        message = (
            f"{record.part_at(slots[0]).url}: every value of {record.variable} is missing in "
            f"{spell_steps(timeline, slots)}. "
            + (_made_from(record) if record.formula else "Check how the file was written.")
        )
        raise BadStart(message, Verdict(slots[:0], slots[0], [], MISSING), absurd=False)
    filled = moments.coverage >= _HALF * np.median(moments.coverage[moments.coverage > 0])
    absurd = _outside(moments, variable, _ABSURD)
    wild = _outside(moments, variable) if check_values else absurd & is_model
    stop, cause = int(np.flatnonzero(filled)[-1]) + 1, MISSING
    if wild.any():
        stop, cause = int(wild.argmax()), WILD
    if wild.any() and check_values:
        first_wild = moments.where(np.array([stop]))
        blew_up = timeline.dated and _blew_up(wild, filled, is_model)
        if not (blew_up and filled[:stop].any()):
            message = _contradiction(record, slots[stop], first_wild)
            if not blew_up or _fitting_units(record, slots[stop], first_wild):
                raise SourceError(message)
            # One step before the values end cannot show that a number repeats.
            if (filled.sum() > 1 or filled.all()) and _has_fill_value(
                moments.where(filled), variable
            ):
                raise SourceError(message)
            raise BadStart(message, Verdict(slots[:0], slots[stop], [], WILD), bool(absurd.any()))
    ends = slots[stop] if stop < slots.size else None
    notes = []
    if (empty := slots[:stop][~filled[:stop]]).size:
        notes.append(f"values are missing in {spell_steps(timeline, empty)}")
    return Verdict(slots[:stop][filled[:stop]], ends, notes, cause)


def check_sound_steps(record: Record, slots: Slots, moments: Moments) -> None:
    """Refuse values that are possible one by one, but show wrong units or a fill value."""
    if not slots.size:
        return
    variable, years = describe(record.variable), record.timeline.years(slots)
    telling = (moments.coverage > WIDE) | variable.patchy
    for year in np.unique(years):
        steps = np.flatnonzero(telling & (years == year))
        if steps.size and not _is_typical(moments.where(steps), variable):
            raise SourceError(_contradiction(record, slots[steps[0]], moments.where(steps)))
    _refuse_fill_values(record, slots, moments)


def is_lost(record: Record, moments: Moments) -> bool:
    """Whether every one of some steps is empty or impossible."""
    return bool(((moments.coverage == 0) | _outside(moments, describe(record.variable))).all())


def far_outside(record: Record, moments: Moments) -> np.ndarray:
    """The steps with a value beyond the physical range by more than that range's width."""
    return _outside(moments, describe(record.variable), 1)


def _outside(moments: Moments, variable: Variable, widths: float = 0) -> np.ndarray:
    """The steps with an infinite value, or one beyond the physical range by some of its widths."""
    low, high = variable.limits
    margin = widths * (high - low) if widths else 0
    is_infinite = np.isinf(moments.lowest) | np.isinf(moments.highest)
    return (moments.lowest < low - margin) | (moments.highest > high + margin) | is_infinite


def _has_fill_value(moments: Moments, variable: Variable) -> bool:
    """Whether one end of the values is the same number in every step, and the other is possible."""
    low, high = variable.limits
    return any(
        np.isfinite(fill[0])
        and (fill == fill[0]).all()
        and low <= other.min() <= other.max() <= high
        for fill, other in ((moments.lowest, moments.highest), (moments.highest, moments.lowest))
    )


def _is_typical(moments: Moments, variable: Variable) -> bool:
    low, high = variable.typical
    if variable.patchy:
        return bool(low <= moments.highest.max() <= high or moments.highest.max() == 0)
    return bool(low <= moments.mean.mean() <= high)


def _refuse_fill_values(record: Record, slots: Slots, moments: Moments) -> None:
    """A row of nines that is the lowest value of step after step is no weather."""
    part = record.part_at(slots[0])
    read_as = part.piece.layout.conversion
    lowest = (moments.lowest - read_as.offset) / read_as.scale
    for nines in (-9.99, -9.999, -99, -99.9, -99.99, -999, -999.9, -999.99):
        if np.isclose(lowest, nines, 2e-6, 0).sum() >= max(3, 0.1 * slots.size):
            raise SourceError(
                f"{part.url}: {record.variable} is often exactly {nines:g}, which looks like an "
                f"undeclared fill value. If it is one, set `missing_value: {nines:g}` for "
                "the dataset."
            )


def _blew_up(wild: np.ndarray, filled: np.ndarray, is_model: bool) -> bool:
    """A run that blew up ends badly, or goes wild again and again. A faulty file does neither."""
    keeps_failing = wild.sum() > 2 and wild[wild.argmax() :].mean() > 0.1
    return bool(wild[-1] or not filled[-1] or (is_model and keeps_failing))


def _as_in_file(record: Record, slot: int, moments: Moments) -> Moments:
    """The moments with their range and mean in the units that the file is read in."""
    read_as = record.part_at(slot).piece.layout.conversion
    return _rescaled(moments, 1 / read_as.scale, -read_as.offset / read_as.scale)


def _rescaled(moments: Moments, scale: float, offset: float) -> Moments:
    names = "lowest", "highest", "mean"
    return moments._replace(**{name: getattr(moments, name) * scale + offset for name in names})


def _fitting_units(record: Record, slot: int, moments: Moments) -> list[str]:
    """The usual units in which the file's values would make sense, the likeliest first."""
    if record.formula:
        return []
    variable, stored = describe(record.variable), _as_in_file(record, slot, moments)

    def fits(units: str) -> bool:
        converted = _rescaled(stored, *(conversion(units, variable.units) or (np.nan, np.nan)))
        return _is_typical(converted, variable) and not _outside(converted, variable).any()

    # The likeliest mistake is in the span of time, and not in the measure.
    measure = record.part_at(slot).piece.layout.conversion.units.partition("/")[0]
    return sorted(filter(fits, _USUAL_UNITS), key=lambda units: units.partition("/")[0] != measure)


def _contradiction(record: Record, slot: int, moments: Moments) -> str:
    """Name the values as the file has them, and the units in which they would make sense."""
    part, date = record.part_at(slot), record.timeline.label(slot)
    if record.formula:
        return (
            f"{part.url}: {record.variable} in {date} runs from {moments.lowest.min():.4g} to "
            f"{moments.highest.max():.4g} {describe(record.variable).units}. {_made_from(record)}"
        )
    if fitting := _fitting_units(record, slot, moments):
        name = split_level(record.variable)[0]
        remedy = (
            f"They would fit {' or '.join(fitting[:3])}. Find out which is true, and set "
            f"it for the dataset, as in `units: {{{name}: {fitting[0]}}}`."
        )
    elif not np.isfinite([moments.lowest, moments.highest]).all():
        remedy = "Check the run, and how the file was written."
    else:
        remedy = (
            "For an undeclared fill value, set `missing_value:` for the dataset. If the run did "
            "not blow up and the values are right, set `check_values: false`."
        )
    stored = _as_in_file(record, slot, moments)
    return (
        f"{part.url}: {record.variable} is read in {part.piece.layout.conversion.units}, but its "
        f"values in {date} run from {stored.lowest.min():.4g} to {stored.highest.max():.4g}, with "
        f"a mean of {stored.mean.mean():.4g}. {remedy}"
    )


def _made_from(record: Record) -> str:
    layouts = (part.piece.layout for original in record.originals for part in original.parts[:1])
    inputs = dict.fromkeys(f"{layout.name} (in {layout.conversion.units})" for layout in layouts)
    return f"It is made from {', '.join(inputs)}. Check those, and set `units:` if need be."
