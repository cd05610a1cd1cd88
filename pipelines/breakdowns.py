"""The verdict on each record of a study, and when and how it breaks down."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from earthmark.calendars import Slots
from earthmark.errors import SourceError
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


def screen_records(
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


def find_breakdown(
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
    if (before := survey.slots[survey.slots < slot]).size:
        following = record.slots[np.searchsorted(record.slots, before[-1], "right")]
        if following < slot:
            slot, cause = following, f"{cause} at some time"
    when = timeline.starts([slot])[0], timeline.label(slot)
    return Breakdown(*when, record.variable, cause, ends_scores)


def _should_change(record: Record, survey: Survey) -> bool:
    """The surface may be prescribed, and a region may have no rain."""
    base = split_level(record.variable)[0]
    return base in DYNAMIC and base != "ts" and survey.moments.coverage[0] > WIDE


def check_record(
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
