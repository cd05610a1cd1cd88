"""Each member's stable span: from its start until the first of its variables fails."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import cftime
import numpy as np

from earthmark.calendars import EPOCH, Slots, month_starts
from earthmark.errors import SourceError
from earthmark.pipelines.arrays import Array
from earthmark.pipelines.ledger import Ledger
from earthmark.recipes.failures import first_failure, never_changes
from earthmark.recipes.moments import Moments
from earthmark.recipes.reader import read_steps
from earthmark.recipes.records import Record
from earthmark.recipes.screen import (
    WILD,
    BadStart,
    Verdict,
    check_sound_steps,
    far_outside,
    is_lost,
    screen,
)
from earthmark.recipes.survey import Survey
from earthmark.recipes.tolerances import DYNAMIC
from earthmark.study import Dataset, Study
from earthmark.variables import WATER_FLUX, WIDE, describe, split_level

Member = tuple[str, str]  # a dataset, and one of its members
Owned = tuple[str, Record]  # a dataset, and one of its records

_LOST = "have gone missing or left the physical range"


class Breakdown(NamedTuple):
    """When and how a member fails. One that does not `end_scores` only counts against stability."""

    day: float
    date: str
    variable: str
    cause: str
    ends_scores: bool = True
    detail: str = ""  # what the values are, if they are bad from the first step on

    def describe(self, dataset: str, member: str) -> str:
        return (
            f"{dataset} {member} blew up, and is stable only before {self.date}: its values of "
            f"{self.variable} {self.cause} from then on. {self.detail}"
        ).strip()


@dataclass
class Screening:
    """What the values show of the ingested arrays."""

    sound: dict[Array, Slots] = field(default_factory=dict)
    failures: dict[Array, str] = field(default_factory=dict)
    breakdowns: dict[Member, Breakdown] = field(default_factory=dict)
    dropped: dict[Member, str] = field(default_factory=dict)  # by `stable_until`, with the reason

    def cut_at(self, member: Member) -> Breakdown | None:
        """The breakdown from which on a member is not scored."""
        breakdown = self.breakdowns.get(member)
        return breakdown if breakdown and breakdown.ends_scores else None


def member_of(array: Array) -> Member:
    return array.dataset, array.record.member


def screen_all(study: Study, surveys: Mapping[Array, Survey], ledger: Ledger) -> Screening:
    """Judge each record once, on all of its steps that any array holds."""
    arrays: dict[Owned, list[Array]] = defaultdict(list)
    for array in surveys:
        arrays[array.dataset, array.record].append(array)
    joined = {owned: Survey.join(surveys[a] for a in own) for owned, own in arrays.items()}
    verdicts, errors = _verdicts(study, joined)
    screening = Screening()
    for (dataset, record), verdict in list(verdicts.items()):
        survey, settings = joined[dataset, record], study.datasets[dataset]
        breakdown = _breakdown(record, settings, survey, verdict)
        if breakdown and (dataset, record) in errors:
            breakdown = breakdown._replace(detail=str(errors.pop((dataset, record))))
        try:
            _check(record, dataset, settings, survey, verdict, breakdown, ledger)
        except SourceError as error:
            errors[dataset, record] = error
            del verdicts[dataset, record]
            continue
        if breakdown and settings.role == "model":
            earlier = screening.breakdowns.get((dataset, record.member), breakdown)
            ends_scores = breakdown.ends_scores or earlier.ends_scores
            first = min(b for b in (breakdown, earlier) if b.ends_scores == ends_scores)
            screening.breakdowns[dataset, record.member] = first
    for owned, fault in errors.items():
        for array in arrays[owned]:
            screening.failures[array] = str(fault)
            ledger.stopped("screen", str(array), fault)
    stable = {
        array: _stable_steps(array, surveys[array], verdict, screening.cut_at(member_of(array)))
        for owned, verdict in verdicts.items()
        for array in arrays[owned]
    }
    screening.dropped = _short_lived(study, stable)
    screening.sound = {a: _in_clean_means(a, surveys[a], steps) for a, steps in stable.items()}
    _note_breakdowns(screening, ledger)
    return screening


def _verdicts(
    study: Study, surveys: Mapping[Owned, Survey]
) -> tuple[dict[Owned, Verdict], dict[Owned, SourceError]]:
    """The verdict on each record, and the errors. A run that blew up at once has both.

    Values that are bad from the first step on may be the file's fault. They are the run's if they
    are absurd, if other members have that variable sound, or if no variable of this member lasts.
    """
    verdicts: dict[Owned, Verdict] = {}
    errors: dict[Owned, SourceError] = {}
    for (name, record), (slots, moments, _) in surveys.items():
        dataset = study.datasets[name]
        try:
            if dataset.check_values and is_lost(record, moments) and _began_well(record, slots):
                verdicts[name, record] = Verdict(slots[:0], slots[0], [], _LOST)
            else:
                is_model = dataset.role == "model"
                verdicts[name, record] = screen(
                    record, slots, moments, dataset.check_values, is_model
                )
        except SourceError as error:
            errors[name, record] = error
    working = {(name, record.variable) for name, record in verdicts}
    lasting = {
        (name, record.member)
        for (name, record), verdict in verdicts.items()
        if verdict.ends is None and record.timeline.dated
    }
    for (name, record), fault in errors.items():
        is_run = study.datasets[name].role == "model" and record.timeline.dated
        if is_run and isinstance(fault, BadStart):
            others_work = (name, record.variable) in working
            if fault.absurd or others_work or (name, record.member) not in lasting:
                verdicts[name, record] = fault.verdict
    return verdicts, errors


def _began_well(record: Record, slots: Slots) -> bool:
    """Whether a record's first step lies before `slots`, and is sound."""
    first = record.slots[0]
    if not slots.size or first >= slots[0]:
        return False
    return not is_lost(record, Moments.of(read_steps(record, first, first + 1), record.grid))


def _breakdown(
    record: Record, dataset: Dataset, survey: Survey, verdict: Verdict
) -> Breakdown | None:
    """Where a record's values end or blow up or, in a model, go wrong before that."""
    timeline, breaks = record.timeline, verdict.ends is not None
    if not timeline.dated:
        return None
    failures = [] if verdict.ends is None else [(verdict.ends, verdict.cause, True)]
    present = survey.where(np.isin(survey.slots, verdict.present))
    if dataset.role == "model" and present.slots.size:
        if failure := first_failure(record, present, breaks):
            failures.append((*failure, dataset.check_values or breaks))
        elif not breaks and _should_change(record, present) and never_changes(present.moments):
            # Its first step may be all that was meant, as in an idealised run.
            failures.append((present.slots[1], "stand still", False))
        if (far := far_outside(record, present.moments)).any():  # which `check_values` let pass
            failures.append((present.slots[far.argmax()], WILD, breaks))
    if not failures:
        return None
    slot, cause, ends_scores = min(failures)
    # If the steps before it were not read, the run is known to be sound only until those.
    before = survey.slots[survey.slots < slot]
    unread = (
        record.slots[(record.slots > before[-1]) & (record.slots < slot)] if before.size else before
    )
    if unread.size:
        slot, cause = unread[0], f"{cause} at some time"
    when = timeline.starts([slot])[0], timeline.label(slot)
    return Breakdown(*when, record.variable, cause, ends_scores)


def _should_change(record: Record, survey: Survey) -> bool:
    """The surface may be prescribed, and a region may have no rain."""
    base = split_level(record.variable)[0]
    return base in DYNAMIC and base != "ts" and survey.moments.coverage[0] > WIDE


def _check(
    record: Record,
    name: str,
    dataset: Dataset,
    survey: Survey,
    verdict: Verdict,
    breakdown: Breakdown | None,
    ledger: Ledger,
) -> None:
    """Check the units of a record's own sound steps, and note what was found in it."""
    is_sound = np.isin(survey.slots, verdict.present)
    notes = list(verdict.notes)
    if breakdown:
        notes.append(f"values {breakdown.cause} from {breakdown.date} on")
        if breakdown.ends_scores:
            is_sound &= record.timeline.starts(survey.slots) < breakdown.day
    elif verdict.ends is not None:
        notes.append(f"values {verdict.cause} from {record.timeline.label(verdict.ends)} on")
    slots, moments, _ = survey.where(is_sound)
    if dataset.check_values:
        check_sound_steps(record, slots, moments)
    if describe(record.variable).units == WATER_FLUX and (negative := moments.negative.sum()):
        notes.append(f"{negative:.0f} values are negative, and are used as they are")
    for note in notes:
        ledger.note(name, f"{record.variable} {record.member}", note)


def _stable_steps(
    array: Array, survey: Survey, verdict: Verdict, breakdown: Breakdown | None
) -> Slots:
    timeline, present = array.record.timeline, np.intersect1d(verdict.present, survey.slots)
    if breakdown is None or not timeline.dated:
        return present
    return present[timeline.starts(present + 1) <= breakdown.day]


def _in_clean_means(array: Array, survey: Survey, stable: Slots) -> Slots:
    """The `stable` steps, less those of a stored mean that holds a later step too.

    Ingest averages before any step is screened, so that last mean cannot be used.
    """
    own = array.record.timeline
    if own == array.timeline or not stable.size:
        return stable
    later = survey.slots[(survey.slots > stable[-1]) & (survey.moments.coverage > 0)]
    if not later.size:
        return stable
    spoilt = array.timeline.slots(own.centres(later[:1]))
    return stable[array.timeline.slots(own.centres(stable)) < spoilt]


def end_of(date: str, calendar: str) -> float:
    """When a year, month or day that is written as a date is over."""
    given = [int(number) for number in date[:10].split("-")]
    year, month, day = given + [0, 12, 31][len(given) :]
    start, following = month_starts(calendar, [12 * year + month - 1, 12 * year + month])
    return min(start + day, following)


def _short_lived(study: Study, stable: Mapping[Array, Slots]) -> dict[Member, str]:
    """The members that do not last as long as `stable_until` asks, each with the reason."""
    reach: dict[Member, tuple[float, str]] = {}
    for array, slots in stable.items():
        timeline, member = array.record.timeline, member_of(array)
        if timeline.dated:
            end = timeline.starts(slots[-1:] + 1).max(initial=-np.inf), timeline.calendar
            reach[member] = max(end, reach.get(member, end))
    reasons = {}
    for (dataset, name), (day, calendar) in reach.items():
        # A rollout's last state may come a few hours before the end of its last day.
        if (until := study.stable_until_of(dataset)) and day <= end_of(until, calendar) - 1:
            lasts = "not stable at all"
            if np.isfinite(day):
                lasts = f"stable only before {cftime.num2date(day, EPOCH, calendar):%Y-%m-%d}"
            reasons[dataset, name] = f"{dataset} {name} is {lasts}, and `stable_until` is {until}."
    return reasons


def _note_breakdowns(screening: Screening, ledger: Ledger) -> None:
    for (dataset, member), breakdown in screening.breakdowns.items():
        if not breakdown.ends_scores:
            note = f"stable only before {breakdown.date}, but scored throughout"
        else:
            note = f"stable only before {breakdown.date}; nothing later is scored"
            if (dataset, member) not in screening.dropped:
                ledger.unstable.setdefault(dataset, {})[member] = breakdown.date
        ledger.note(dataset, member, note)
