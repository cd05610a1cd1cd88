"""Each member's stable span: from its start until the first of its variables fails."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field

import cftime
import numpy as np

from earthmark.calendars import EPOCH, Slots, month_starts
from earthmark.errors import SourceError
from earthmark.pipelines.arrays import Array
from earthmark.pipelines.breakdowns import (
    Breakdown,
    Owned,
    check_record,
    find_breakdown,
    screen_records,
)
from earthmark.pipelines.ledger import Ledger
from earthmark.recipes.screen import (
    Verdict,
)
from earthmark.recipes.survey import Survey
from earthmark.study import Study

Member = tuple[str, str]  # a dataset, and one of its members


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
    verdicts, errors = screen_records(study, joined)
    screening = Screening()
    for (dataset, record), verdict in list(verdicts.items()):
        survey, settings = joined[dataset, record], study.datasets[dataset]
        breakdown = find_breakdown(record, settings, survey, verdict)
        if breakdown and (dataset, record) in errors:
            breakdown = breakdown._replace(detail=str(errors.pop((dataset, record))))
        try:
            check_record(record, dataset, settings, survey, verdict, breakdown, ledger)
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
