"""What a model's numbers lack: members, years and months that a limit is meant to cover.

A number that rests on less than was asked for may be within its limit only by that.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from earthmark.calendars import Timeline
from earthmark.periods import Years, common, spell
from earthmark.pipelines.arrays import Array, whole_years
from earthmark.pipelines.comparisons import Comparison
from earthmark.pipelines.ingest import Holdings
from earthmark.pipelines.ledger import Shortfall
from earthmark.pipelines.plan import FINGERPRINT, Plan, watched_period
from earthmark.pipelines.spans import Member, member_of
from earthmark.pipelines.stability import STABILITY
from earthmark.recipes.records import spell_steps

GRACE = 1.01  # days. A rollout's first state may come a step late, and its last rain a step early

Names = tuple[str, str, str, str]  # a diagnostic, and any variable, reference and case
Demand = tuple[Array, Years, Names]  # the years that it should have, and what rests on it


def find_shortfalls(plan: Plan, holdings: Holdings) -> Iterator[Shortfall]:
    """Those of the run itself. Scoring adds the pairs and regions that it has to skip."""
    screening = holdings.screening
    explained: set[Member] = set(screening.dropped)
    for (dataset, _), reason in screening.dropped.items():
        yield Shortfall(dataset, reason)
    for (dataset, member), breakdown in screening.breakdowns.items():
        # Where `stable_until` says how long a member must last, only its years count.
        if breakdown.ends_scores and not plan.study.stable_until_of(dataset):
            explained.add((dataset, member))
            yield Shortfall(dataset, breakdown.describe(dataset, member), is_breakdown=True)
    for array, years, names in (*_of_pairs(plan), *_of_stability(plan), *_of_fingerprint(plan)):
        if member_of(array) not in explained and (absent := _absent(array, years, holdings)):
            sentence = f"{' '.join(member_of(array))} lacks {array.record.variable} {absent}."
            yield Shortfall(array.dataset, sentence, *names)
    for c in plan.pairs:
        present = {side.member for side in c.members}
        for member in (name for name in plan.catalogs[c.model].members if name not in present):
            yield Shortfall(c.model, f"{c.model} {member} has no {c.variable}.", *_names(c))


def _absent(array: Array, years: Years, holdings: Holdings) -> str:
    """What an array lacks of some years, in words: whole months, or days at either end."""
    if not years:
        return ""
    months, steps = array.months, array.record.slots
    if holdings.can_score(array):  # and then its values may have shown more gaps
        months -= holdings.empty_months(array)
        steps = np.setdiff1d(
            steps, np.setdiff1d(holdings.surveys[array].slots, holdings.sound[array])
        )
    own, monthly = array.record.timeline, Timeline(array.timeline.calendar, "mon")
    if (absent := np.setdiff1d(monthly.steps(years), list(months))).size:
        return f"for {spell_steps(monthly, absent)}, of {spell(years)}"
    first, last = steps[[0, -1]]
    start, end = monthly.starts([12 * years[0], 12 * years[-1] + 12])
    if own.starts([first])[0] > start + GRACE:
        return f"before {own.label(first)}, of {spell(years)}"
    if own.starts([last + 1])[0] < end - GRACE:
        return f"after {own.label(last)}, of {spell(years)}"
    return ""


def _dated(arrays: Iterable[Array]) -> list[Array]:
    return [array for array in arrays if array.timeline.dated]


def _years_of_run(arrays: Sequence[Array]) -> Years:
    """The years that each of some arrays should have, where no period says so.

    That is all that any of them has whole, but the first: members may start a little apart.
    """
    years = sorted({year for array in arrays for year in whole_years(array.months)})
    return tuple(range(years[0] + 1, years[-1] + 1)) if years else ()


def _names(c: Comparison) -> Names:
    return c.diagnostic.name, c.variable, c.reference.dataset, c.case


def _of_pairs(plan: Plan) -> Iterator[Demand]:
    """With no period, a diagnostic's members and variables are set against each other."""
    together = defaultdict(list)
    for c in plan.pairs:
        together[c.diagnostic.name, c.model].append(c)
    for comparisons in together.values():
        arrays = {c: _dated(a for side in c.members for a in side.arrays) for c in comparisons}
        run = _years_of_run([array for own in arrays.values() for array in own])
        for c, own in arrays.items():
            matched = () if c.own_periods[1] else _dated(c.reference.arrays)
            shared = common(run, *(whole_years(array.months) for array in matched))
            yield from ((a, c.own_periods[0] or c.period or shared, _names(c)) for a in own)


def _of_stability(plan: Plan) -> Iterator[Demand]:
    """A member whose values end early has not been seen to last."""
    members = defaultdict(list)
    for array in plan.watched:
        members[array.dataset, array.record.variable].append(array)
    for (dataset, _), arrays in members.items():
        years = watched_period(plan.study, dataset, plan.stability) or _years_of_run(arrays)
        yield from ((array, years, (STABILITY, "", "", "")) for array in arrays)


def _of_fingerprint(plan: Plan) -> Iterator[Demand]:
    """Each member must have the whole of any test period that its dataset is scored in."""
    if not plan.cast:
        return
    for actor in plan.cast.actors:
        for years in (common(period, actor.period) for period in plan.cast.settings.test):
            if any(month // 12 in years for array in actor.members for month in array.months):
                yield from ((array, years, (FINGERPRINT, "", "", "")) for array in actor.members)
