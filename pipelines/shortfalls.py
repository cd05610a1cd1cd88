"""What a model's numbers lack: members, years and months that a limit is meant to cover.

A number that rests on less than was asked for may be within its limit only by that.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from earthmark.calendars import Timeline
from earthmark.periods import Years, common, spell
from earthmark.pipelines.arrays import Array, Months, whole_years
from earthmark.pipelines.comparisons import Comparison, Side
from earthmark.pipelines.ingest import Holdings
from earthmark.pipelines.ledger import Shortfall
from earthmark.pipelines.plan import FINGERPRINT, Plan, watched_period
from earthmark.pipelines.stability import STABILITY
from earthmark.recipes.records import spell_steps


def find_shortfalls(plan: Plan, holdings: Holdings) -> Iterator[Shortfall]:
    """Those of the run itself. Scoring adds the pairs and regions that it has to skip."""
    screening, explained = holdings.screening, set(holdings.screening.dropped)
    for (dataset, _), reason in screening.dropped.items():
        yield Shortfall(dataset, reason)
    for dataset, member in screening.breakdowns.keys() - explained:
        # `stable_until` says how long a member must last, and this one has.
        if (breakdown := screening.cut_at((dataset, member))) and not plan.study.stable_until_of(
            dataset
        ):
            explained.add((dataset, member))
            yield Shortfall(dataset, breakdown.describe(dataset, member), is_breakdown=True)
    alike = defaultdict(list)
    for comparison in plan.pairs:
        alike[comparison.diagnostic.name, comparison.model, comparison.case].append(comparison)
    for (diagnostic, dataset, case), comparisons in alike.items():
        run = _years_of_run([a.months for c in comparisons for m in c.members for a in _dated(m)])
        for c in comparisons:
            sides, years = {side.member: side for side in c.members}, _expected_years(c, run)
            for member in plan.catalogs[dataset].members:
                if (dataset, member) in explained:
                    continue
                if sentence := _lack(
                    dataset, member, c.variable, sides.get(member), years, holdings
                ):
                    place = diagnostic, c.variable, c.reference.dataset, case
                    yield Shortfall(dataset, sentence, *place)
    yield from _of_stability(plan)
    yield from _of_fingerprint(plan)


def _dated(side: Side) -> list[Array]:
    return [array for array in side.arrays if array.timeline.dated]


def _years_of_run(held: Sequence[Months]) -> Years:
    """The years that each member and variable should have, where no period says so.

    That is all that any of them has whole, but the first: members may start a little apart.
    """
    years = sorted({year for months in held for year in whole_years(months)})
    return tuple(range(years[0] + 1, years[-1] + 1)) if years else ()


def _expected_years(comparison: Comparison, run: Years) -> Years:
    if asked := comparison.own_periods[0] or comparison.period:
        return asked
    if comparison.own_periods[1]:
        return run
    return common(run, *(whole_years(array.months) for array in _dated(comparison.reference)))


def _lack(
    dataset: str, member: str, variable: str, side: Side | None, years: Years, holdings: Holdings
) -> str:
    if side is None:
        return f"{dataset} {member} has no {variable} to score."
    for array in _dated(side):
        months = array.months
        if holdings.can_score(array):  # and then its values may have shown more gaps
            months -= holdings.empty_months(array)
        if sentence := _absent(f"{dataset} {member}", array.record.variable, months, years):
            return sentence
    return ""


def _absent(owner: str, what: str, months: Months, years: Years) -> str:
    timeline = Timeline("360_day", "mon")  # months are named alike on every calendar
    absent = np.setdiff1d(timeline.steps(years), list(months))
    if not absent.size:
        return ""
    return f"{owner} lacks {what} for {spell_steps(timeline, absent)}, of {spell(years)}."


def _of_members(
    dataset: str, diagnostic: str, members: Mapping[str, Months], period: Years | None
) -> Iterator[Shortfall]:
    years = period or _years_of_run(list(members.values()))
    for member, months in members.items():
        if sentence := _absent(f"{dataset} {member}", "values", months, years):
            yield Shortfall(dataset, sentence, diagnostic)


def _of_stability(plan: Plan) -> Iterator[Shortfall]:
    """A member whose files end early has not been seen to last."""
    for dataset in plan.readable("model"):
        members: dict[str, Months] = defaultdict(frozenset)
        for array in (array for array in plan.watched if array.dataset == dataset):
            members[array.record.member] |= array.months
        period = watched_period(plan.study, dataset, plan.stability)
        yield from _of_members(dataset, STABILITY, members, period)


def _of_fingerprint(plan: Plan) -> Iterator[Shortfall]:
    """A member must have the whole of each test period that it is scored in."""
    if not plan.cast:
        return
    for actor in plan.cast.actors:
        members = {array.record.member: array.months for array in actor.members}
        for period in plan.cast.settings.test:
            years = common(period, actor.period)
            if any(month // 12 in years for months in members.values() for month in months):
                yield from _of_members(actor.name, FINGERPRINT, members, years)
