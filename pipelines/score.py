"""Scoring: from stored statistics to the rows of `metrics.csv` and the fields behind figures."""

import functools
import itertools
import json
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr
from distributed import Future

import earthmark
from earthmark.calendars import Timeline
from earthmark.errors import EarthmarkError, Unsuitable
from earthmark.folders import concurrently
from earthmark.periods import Years, common, spell
from earthmark.pipelines.arrays import Months, whole_years
from earthmark.pipelines.cluster import Cluster
from earthmark.pipelines.comparisons import NOBODY, Comparison, Side, Span
from earthmark.pipelines.diagnostics import Metric, Scores, diagnostics
from earthmark.pipelines.ensembles import (
    join_members,
    least_coverage,
    mean_of_members,
    years_of_the_mean,
)
from earthmark.pipelines.ingest import Holdings
from earthmark.pipelines.ledger import Ledger, Shortfall
from earthmark.pipelines.measures import SKIPPED, Coverage
from earthmark.pipelines.reduce import Reduction, reduce_all
from earthmark.pipelines.results import MEAN, Findings
from earthmark.pipelines.statistics import gather
from earthmark.store import Store, make_key
from earthmark.study import DiagnosticSettings

VERSION = 2  # of what is stored of any diagnostic's scores

# For each statistic of one side: its key, the years to take, and any level that it is one of.
Stored = list[tuple[str, Years, float | None]]


@dataclass(frozen=True, eq=False)
class Scoring:
    """One member against the reference, over one span."""

    comparison: Comparison
    member: Side
    span: Span
    reductions: tuple[list[Reduction], ...]  # of the model, and of the reference
    key: str

    def __str__(self) -> str:
        return (
            f"{self.comparison.label(self.member.member)} "
            f"{spell(self.span.years) if self.span.years else ''}"
        ).strip()


@dataclass(frozen=True)
class _Ensemble:
    comparison: Comparison
    alone: list[Scoring]  # each member over its own longest span
    together: list[Scoring]  # each member over the span that all share


def score_all(
    comparisons: Sequence[Comparison], holdings: Holdings, cluster: Cluster, ledger: Ledger
) -> Findings:
    store = holdings.store
    ensembles = [_ensemble(comparison, holdings, ledger) for comparison in comparisons]
    scorings = {s.key: s for e in ensembles for s in (*e.alone, *e.together)}
    store.used.update(r.key for s in scorings.values() for side in s.reductions for r in side)
    marks = store.marks(scorings)
    missing = {key: scoring for key, scoring in scorings.items() if not marks[key]}
    errors = _compute(list(missing.values()), holdings, cluster, ledger)

    def outcome(key: str) -> Scores | BaseException:
        try:
            return errors.get(key) or _load(store, key, marks[key])
        except Exception as error:
            return error

    outcomes = dict(zip(scorings, concurrently(store.url, outcome, scorings), strict=True))

    def result(scoring: Scoring) -> Scores | None:
        if isinstance(scores := outcomes[scoring.key], BaseException):
            ledger.stopped("score", str(scoring), scores)
            if isinstance(scores, Unsuitable):
                ledger.shortfalls.append(_shortfall(scoring, f"{scoring} is not scored: {scores}"))
            return None
        for region in (name for name, share in scores.coverage.items() if share == SKIPPED):
            sentence = f"{scoring} is not scored in {region}, of which too much is missing."
            ledger.shortfalls.append(_shortfall(scoring, sentence, region))
        ledger.add("score", str(scoring), "done" if scoring.key in missing else "reused")
        _take_notes(scoring, scores, ledger)
        return scores

    findings = Findings()
    for ensemble in ensembles:
        _collect(ensemble, result, holdings, findings)
    return findings


def _shortfall(scoring: Scoring, sentence: str, region: str = "") -> Shortfall:
    c = scoring.comparison
    place = c.diagnostic.name, c.variable, c.reference.dataset, c.case, region
    return Shortfall(c.model, sentence, *place)


def _compute(
    scorings: list[Scoring], holdings: Holdings, cluster: Cluster, ledger: Ledger
) -> dict[str, BaseException]:
    """Reduce and score, into the store. Returns the errors, by the key of the scoring."""
    needed = {s: [reduction for side in s.reductions for reduction in side] for s in scorings}
    failed = reduce_all(itertools.chain(*needed.values()), holdings, cluster, ledger)
    errors = {s.key: failed[r.key] for s in scorings for r in needed[s] if r.key in failed}

    def launch(scoring: Scoring) -> Future:
        c, sides = scoring.comparison, zip(scoring.reductions, scoring.span, strict=True)
        stored = [
            [(r.key, years, c.diagnostic.level(c.variable, r.array.record.variable)) for r in side]
            for side, years in sides
        ]
        arguments = scoring.key, c.diagnostic.name, c.variable, c.settings, *stored
        return cluster.call(_score, holdings.store, *arguments)

    for scoring, outcome in cluster.run(
        "Scoring", [s for s in scorings if s.key not in errors], launch
    ):
        if isinstance(outcome, BaseException):
            errors[scoring.key] = outcome
    return errors


def _ensemble(comparison: Comparison, holdings: Holdings, ledger: Ledger) -> _Ensemble:
    """Choose the years again, now that the values have shown which are sound."""
    alone = []
    for member in comparison.members:
        try:
            alone.append(
                _scoring(comparison, member, comparison.span([member], holdings.months), holdings)
            )
        except EarthmarkError as error:
            ledger.stopped("score", comparison.label(member.member), error)
    if len({scoring.span for scoring in alone}) <= 1:
        return _Ensemble(comparison, alone, alone)
    needed = years_of_the_mean([scoring.span.years for scoring in alone])
    full = [scoring for scoring in alone if needed.issubset(scoring.span.years)]
    try:
        span = comparison.span([scoring.member for scoring in full], holdings.months)
    except Unsuitable as error:
        ledger.stopped("score", comparison.label(MEAN), error)
        return _Ensemble(comparison, alone, [])
    note = f"the mean of the members is of {spell(span.years)}"
    if short := [scoring.member.member for scoring in alone if scoring not in full]:
        note += f", and leaves out {', '.join(short)} for lack of some of those years"
    ledger.note(comparison.model, f"{comparison.diagnostic.name} {comparison.variable}", note)
    together = [
        s if s.span == span else _scoring(comparison, s.member, span, holdings) for s in full
    ]
    return _Ensemble(comparison, alone, together)


def _unshared_months(sides: Sequence[Side], span: Span, holdings: Holdings) -> Months:
    """The months that either side lacks, which are left out of both if their years are the same."""
    if span.model != span.reference:
        return frozenset()
    months = frozenset(12 * year + month for year in span.model for month in range(12))
    held = (
        holdings.months(array) for side in sides for array in side.arrays if array.timeline.dated
    )
    return months - months.intersection(*held)


def _scoring(comparison: Comparison, member: Side, span: Span, holdings: Holdings) -> Scoring:
    sides = list(zip((member, comparison.reference_of(member)), span, strict=True))
    days = min(
        (
            Timeline(side.arrays[0].timeline.calendar, "day").span(y[0], y[-1]).size
            for side, y in sides
            if y and side.arrays
        ),
        default=0,
    )
    without = _unshared_months([side for side, _ in sides], span, holdings)
    grids = [holdings.grid(side.arrays[0]) for side, _ in sides if side.arrays]
    reductions = tuple(
        [
            Reduction.of(
                statistic.for_span(days).for_grids(holdings.grid(array), other_grid),
                array,
                years,
                holdings,
                side.land,
                without,
            )
            for statistic, array in side.inputs
        ]
        for (side, years), other_grid in zip(sides, (grids[-1], grids[0]), strict=True)
    )
    diagnostic = comparison.diagnostic
    key = make_key(
        f"scores/{diagnostic.name}_{comparison.variable}",
        earthmark.__version__,
        VERSION,
        diagnostic.version,
        comparison.settings.model_dump(exclude=set(DiagnosticSettings.model_fields)),
        span,
        [[reduction.key for reduction in side] for side in reductions],
    )
    return Scoring(comparison, member, span, reductions, key)


def _score(
    store: Store,
    key: str,
    diagnostic: str,
    variable: str,
    settings: DiagnosticSettings,
    model: Stored,
    reference: Stored,
) -> None:
    """The task that runs on a worker."""
    sides = list(concurrently(store.url, functools.partial(_statistics, store), (model, reference)))
    try:
        scores = diagnostics()[diagnostic].score(sides[0], sides[1], variable, settings)
    except Unsuitable as error:
        store.finish(key, skipped=str(error))
    else:
        # A limit must know of the numbers that are undefined.
        metrics = [
            m if math.isfinite(m.value) else Metric(*m[:3], math.nan) for m in scores.metrics
        ]
        if any(math.isfinite(metric.value) for metric in metrics):
            store.save(
                key, scores.fields, metrics=metrics, notes=scores.notes, coverage=scores.coverage
            )
        else:
            store.finish(
                key, skipped=" ".join(["no score is defined for these data.", *scores.notes])
            )


def _statistics(store: Store, stored: Stored) -> xr.Dataset:
    statistics = []
    for key, years, level in stored:
        statistic = store.load(key)
        if (
            "time" in statistic.dims
            and not (inside := np.isin(statistic.time.dt.year, years)).all()
        ):
            statistic = statistic.isel(time=inside)
        statistics.append((statistic, level))
    return gather(statistics)


def _load(store: Store, key: str, known: dict[str, Any] | None) -> Scores:
    mark = known or store.mark(key) or {}
    if "skipped" in mark:
        raise Unsuitable(mark["skipped"])
    fields = store.load(key, mark)
    coverage = {region: Coverage(*shares) for region, shares in mark["coverage"].items()}
    return Scores([Metric(*row) for row in mark["metrics"]], fields, mark["notes"], coverage)


def _take_notes(scoring: Scoring, scores: Scores, ledger: Ledger) -> None:
    c, span = scoring.comparison, scoring.span
    notes = list(scores.notes)
    asked = c.own_periods[0] or c.period
    alone = c.reference is NOBODY
    if span.model != span.reference or not span.model:
        model, reference = (spell(years) if years else "a ready-made climatology" for years in span)
        notes.append(f"{model} is compared with {reference}, so the years may not match")
    elif asked and span.model != asked:
        holder = "it has" if alone else "both sides have"
        notes.append(f"{spell(asked)} was asked for, and {holder} {spell(span.model)}")
    elif len(span.model) <= span.model[-1] - span.model[0] or (not asked and _is_cut(scoring)):
        notes.append(f"{'it is' if alone else 'both sides are'} cut to {spell(span.model)}")
    against = "" if alone else f"against {c.reference.dataset}, "
    for note in notes:
        ledger.note(c.model, f"{c.diagnostic.name} {c.variable}", against + note)


def _is_cut(scoring: Scoring) -> bool:
    """Whether the files of both sides hold whole years that lie outside the span."""
    arrays = *scoring.member.arrays, *scoring.comparison.reference_of(scoring.member).arrays
    return common(*(whole_years(array.months) for array in arrays)) != scoring.span.model


def _collect(
    ensemble: _Ensemble,
    result: Callable[[Scoring], Scores | None],
    holdings: Holdings,
    findings: Findings,
) -> None:
    """Add the rows of each member and of their mean, and the members' fields."""
    c = ensemble.comparison
    outcomes = {
        scoring: result(scoring) for scoring in dict.fromkeys([*ensemble.alone, *ensemble.together])
    }
    alone, together = (
        {s: scores for s in scorings if (scores := outcomes[s])}
        for scorings in (ensemble.alone, ensemble.together)
    )
    names = {
        "diagnostic": c.diagnostic.name,
        "variable": c.variable,
        "dataset": c.model,
        "reference": c.reference.dataset,
    }
    names |= {"case": c.case} if c.case else {}
    for scoring, scores in (alone | together).items():
        twin = c.reference_of(scoring.member)
        of_reference = names | {"dataset": twin.dataset, "member": twin.member}
        own = [metric for metric in scores.metrics if metric.of_reference]
        findings.add_rows(own, scoring.span.reference, **of_reference)
    for scoring, scores in alone.items():
        own = [metric for metric in scores.metrics if not metric.of_reference]
        findings.add_rows(own, scoring.span.years, member=scoring.member.member, **names)
    if not together:
        return
    span = next(iter(together)).span
    years = span.years
    if len(alone) > 1:
        findings.add_rows(mean_of_members(list(together.values())), years, member=MEAN, **names)
    joined = join_members({s.member.member: scores.fields for s, scores in together.items()})
    reference_years = "" if c.reference is NOBODY else _in_words(span.reference)
    basis = {
        "years": _in_words(years),
        "reference_years": reference_years,
        "coverage": min(_coverage(scoring.member, holdings) for scoring in together),
        "reference_coverage": _coverage(c.reference, holdings),
        "levels": " ".join(f"{hpa:g}" for hpa in joined.get("plev", ())),
        "regions": json.dumps(least_coverage(list(together.values()))),
    }
    findings.add_fields(
        list(filter(None, names.values())), _of_case(joined, c.case).assign_attrs(names | basis)
    )


def _coverage(side: Side, holdings: Holdings) -> float:
    return round(holdings.coverage(side.arrays[0]), 3) if side.arrays else 1.0


def _of_case(fields: xr.Dataset, case: str) -> xr.Dataset:
    """Name fields after their period, so that no figure takes two periods for two models."""
    if not case:
        return fields
    return xr.Dataset(
        {
            f"{name}_{case}": x.assign_attrs(long_name=f"{x.attrs.get('long_name', name)}, {case}")
            for name, x in fields.data_vars.items()
        }
    )


def _in_words(years: Years) -> str:
    return spell(years) if years else "climatology"
