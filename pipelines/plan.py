"""The plan: from metadata alone, what each dataset can give, over which years, and why not more."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace

import pandas as pd

from earthmark.errors import SourceError, StudyError, Unsuitable, unknown
from earthmark.periods import Years
from earthmark.pipelines.arrays import Array, find_array
from earthmark.pipelines.cluster import with_progress
from earthmark.pipelines.comparisons import Comparison, Side
from earthmark.pipelines.diagnostics import Diagnostic, Need, diagnostics
from earthmark.pipelines.fingerprint.cast import Cast, choose_cast
from earthmark.pipelines.ledger import Ledger
from earthmark.pipelines.pmp.archive import read_archive
from earthmark.recipes.catalog import EVERY_MEMBER, Catalog, read_catalog
from earthmark.study import DiagnosticSettings, Study
from earthmark.variables import split_level

FINGERPRINT = "fingerprint"
_NEVER_SCORED = ("sftlf", "orog")
_IN_WORDS = {"mon": "monthly", "day": "daily", "3hr": "3-hourly"}


@dataclass
class Plan:
    study: Study
    ledger: Ledger = field(default_factory=Ledger)
    catalogs: dict[str, Catalog] = field(default_factory=dict)
    named: list[str] = field(default_factory=list)  # diagnostics that must not come to nothing
    comparisons: list[Comparison] = field(default_factory=list)
    cast: Cast | None = None
    benchmarks: pd.DataFrame | None = None
    wanted: dict[Array, set[int]] = field(default_factory=lambda: defaultdict(set))  # and its years

    def readable(self, role: str) -> list[str]:
        return [name for name in self.study.named(role) if name in self.catalogs]

    def want(self, arrays: Iterable[Array | None], years: Years) -> None:
        for array in filter(None, arrays):
            self.wanted[array].update(years if array.timeline.dated else ())


def read_catalogs(study: Study) -> Plan:
    """A plan with no work in it yet. A dataset that cannot be read does not stop the others."""
    plan = Plan(study)
    for name, dataset in with_progress("Scanning", study.datasets.items(), len(study.datasets)):
        try:
            plan.catalogs[name] = read_catalog(dataset)
        except SourceError as error:
            plan.ledger.stopped("read", name, error)
    return plan


def make_plan(study: Study, only: Sequence[str] = ()) -> Plan:
    chosen = _chosen_diagnostics(study, only)
    benchmarks = read_archive(study.benchmarks) if study.benchmarks else None
    plan = read_catalogs(study)
    plan.benchmarks = benchmarks
    plan.named = [d.name for d, _ in chosen if only or study.diagnostics is not None]
    for diagnostic, settings in chosen:
        for model in plan.readable("model"):
            for comparison in _comparisons(plan, diagnostic, settings, model):
                _schedule(plan, comparison)
        if diagnostic.name in plan.named and not plan.ledger.reasons("failed"):
            _insist(plan, diagnostic, settings)
    if study.fingerprint and (not only or FINGERPRINT in only):
        plan.cast = choose_cast(study, study.fingerprint, plan.catalogs, plan.ledger)
        for array, years in plan.cast.wanted() if plan.cast else ():
            plan.want([array], years)
    return plan


def _chosen_diagnostics(
    study: Study, only: Sequence[str]
) -> list[tuple[Diagnostic, DiagnosticSettings]]:
    known, given = diagnostics(), study.diagnostics
    for name in (*(n for n in only if n != FINGERPRINT), *(given or ())):
        if name not in known:
            raise StudyError(unknown("diagnostic", name, known))
    if FINGERPRINT in only and not study.fingerprint:
        raise StudyError(
            "fingerprint: the study has no such section. Add one with `train` and `test`."
        )
    chosen = []
    for name in dict.fromkeys(only or (known if given is None else given)):
        if name != FINGERPRINT:
            settings = known[name].settings.parse(
                (given or {}).get(name, {}), f"diagnostics.{name}"
            )
            for reference in set(settings.against) - set(study.named("reference")):
                raise StudyError(
                    f"{name}: {unknown('reference', reference, study.named('reference'))}"
                )
            chosen.append((known[name], settings))
    if not chosen and not study.fingerprint:
        raise StudyError("the study asks for nothing. List diagnostics, or add a `fingerprint`.")
    for role in ("model", "reference"):
        if chosen and not study.named(role):
            raise StudyError(f"the study has no {role}. Give a dataset `role: {role}`.")
    return chosen


def _comparisons(
    plan: Plan, diagnostic: Diagnostic, settings: DiagnosticSettings, model: str
) -> Iterator[Comparison]:
    """A model against every reference, for every variable that both have."""
    references = [r for r in plan.readable("reference") if r in (settings.against or [r])]
    pairs = [
        (variable, reference)
        for reference in references
        for variable in _shared_variables(
            plan.catalogs[model], plan.catalogs[reference], diagnostic
        )
        if all(
            _admits(names, variable)
            for names in (diagnostic.variables, settings.scored_variables())
        )
    ]
    if references and not pairs:
        sought = " or ".join(settings.scored_variables() or diagnostic.variables) or "a variable"
        held = (
            f"{name} has {', '.join(plan.catalogs[name].variables)}"
            for name in (model, *references)
        )
        reason = f"it needs {sought} on both sides: {'; '.join(held)}."
        plan.ledger.add("score", f"{diagnostic.name} {model}", "skipped", reason)
    period = settings.period or plan.study.period
    for variable, reference in pairs:
        own = plan.study.datasets[model].period, plan.study.datasets[reference].period
        try:
            alike = (variable, *filter(None, [diagnostic.stand_ins.get(variable)]))
            needs = diagnostic.needs(variable, settings)
            members = _sides(plan, model, alike, needs, own[0] or period)
            observed, *others = _sides(plan, reference, alike, needs, own[1] or period)
            if others:
                raise Unsuitable(f"{reference} has several members. Choose one with `members:`.")
        except (Unsuitable, SourceError) as error:
            label = f"{diagnostic.name} {variable} {model} against {reference}"
            plan.ledger.stopped("score", label, error)
        else:
            yield Comparison(diagnostic, settings, variable, members, observed, period, own)


def _admits(names: Sequence[str], variable: str) -> bool:
    """`ta` admits every level of it, and no names admit everything."""
    return not names or variable in names or split_level(variable)[0] in names


def _shared_variables(model: Catalog, reference: Catalog, diagnostic: Diagnostic) -> list[str]:
    """Those in the files of both, whether or not they could be read."""

    def holds(catalog: Catalog, variable: str) -> bool:
        names = variable, diagnostic.stand_ins.get(variable)
        return any(name in catalog.variables for name in names) or bool(catalog.lacks(variable))

    candidates = [*model.variables, *reference.variables, *model.faults, *diagnostic.stand_ins]
    passed_over = {*_NEVER_SCORED, *diagnostic.stand_ins.values()}
    shared = [v for v in dict.fromkeys(candidates) if holds(model, v) and holds(reference, v)]
    return [variable for variable in shared if variable not in passed_over]


def _sides(
    plan: Plan,
    dataset: str,
    variables: tuple[str, ...],
    needs: Sequence[Need],
    period: Years | None,
) -> tuple[Side, ...]:
    """The members of a dataset that can meet every need, for the first of `variables` they have."""
    catalog = plan.catalogs[dataset]
    if not set(variables).intersection(catalog.variables) and (
        reason := catalog.lacks(variables[0])
    ):
        raise reason
    land = None
    if any(need.statistic.uses_land for need in needs):
        if "sftlf" in catalog.faults:
            raise SourceError(catalog.faults["sftlf"])
        land = find_array(dataset, catalog, EVERY_MEMBER, ["sftlf"], ["fx"])
    sides, lacking = [], {}
    for member in catalog.members or [EVERY_MEMBER]:
        inputs = []
        for need in needs:
            wanted, frequencies = need.variables or variables, need.statistic.frequencies
            array = find_array(dataset, catalog, member, wanted, frequencies, period)
            if not array and need.variables:
                array = _borrow(plan, dataset, need, period)
            if array:
                inputs.append((need.statistic, array))
            elif not need.optional:
                lacking[member] = f"{_IN_WORDS[frequencies[0]]} {' or '.join(wanted)}"
        if member not in lacking:
            sides.append(Side(dataset, member, tuple(inputs), land))
    if not sides:
        raise Unsuitable(f"{dataset} has no {next(iter(lacking.values()))}.")
    for member, missing in lacking.items():
        plan.ledger.note(dataset, member, f"has no {missing}")
    return tuple(sides)


def _borrow(plan: Plan, dataset: str, need: Need, period: Years | None) -> Array | None:
    """All references describe the one Earth, so a rain gauge may take its El Niño from another."""
    for lender in plan.readable("reference") if dataset in plan.readable("reference") else ():
        catalog = plan.catalogs[lender]
        for member in catalog.members[:1]:
            frequencies = need.statistic.frequencies
            if array := find_array(lender, catalog, member, need.variables, frequencies, period):
                note = f"{array.record.variable} is taken from {lender}"
                plan.ledger.note(dataset, type(need.statistic).__name__, note)
                return array
    return None


def _schedule(plan: Plan, comparison: Comparison) -> None:
    """Keep the members that have years to compare, and ask for those years to be ingested."""
    members = []
    for member in comparison.members:
        try:
            span = comparison.span([member], lambda array: array.months)
        except Unsuitable as error:
            plan.ledger.stopped("score", comparison.label(member.member), error)
            continue
        members.append(member)
        for side, years in zip((member, comparison.reference), span, strict=True):
            plan.want([*side.arrays, side.land], years)
    if members:
        plan.comparisons.append(replace(comparison, members=tuple(members)))


def _insist(plan: Plan, diagnostic: Diagnostic, settings: DiagnosticSettings) -> None:
    """What was asked for by name must run for at least one pair."""
    planned = [c.variable for c in plan.comparisons if c.diagnostic is diagnostic]
    if not planned:
        reasons = (w.reason for w in plan.ledger.work if w.name.split()[0] == diagnostic.name)
        raise StudyError(f"{diagnostic.name} was asked for, but cannot run: {next(reasons)}")
    for name in settings.scored_variables():
        if not any(_admits([name], variable) for variable in planned):
            raise StudyError(
                f"{diagnostic.name}: {name} was asked for, but no pair can give it. "
                + "; ".join(f"{n} has {', '.join(c.variables)}" for n, c in plan.catalogs.items())
            )
