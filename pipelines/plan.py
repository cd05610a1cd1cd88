"""The plan: from metadata alone, what each dataset can give, over which years, and why not more."""

import functools
import itertools
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace

import pandas as pd

from earthmark.errors import SourceError, StudyError, Unsuitable, unknown
from earthmark.periods import Years, common
from earthmark.pipelines.arrays import Array, whole_years
from earthmark.pipelines.catalogs import (
    find_benchmarks,
    find_catalog,
    remember,
    remember_benchmarks,
)
from earthmark.pipelines.comparisons import Comparison
from earthmark.pipelines.diagnostics import Diagnostic, diagnostics
from earthmark.pipelines.fingerprint.cast import Cast, choose_cast
from earthmark.pipelines.pairing import Pool, comparisons, note_perturbed
from earthmark.pipelines.progress import with_progress
from earthmark.pipelines.sea_level import NEEDS, NetworkPlan, plan_network
from earthmark.pipelines.stability import STABILITY, WATCHED, choose_watch
from earthmark.recipes.blocks import can_give
from earthmark.recipes.catalog import EVERYTHING
from earthmark.recipes.sources import Scope, is_published
from earthmark.store import CLAIMS, Store, make_key
from earthmark.study import DiagnosticSettings, Fingerprint, Study
from earthmark.variables import admits

FINGERPRINT = "fingerprint"

Chosen = list[tuple[Diagnostic, DiagnosticSettings]]


@dataclass
class Plan(Pool):
    scopes: dict[str, Scope] = field(default_factory=dict)
    named: list[str] = field(default_factory=list)  # diagnostics that must not come to nothing
    pairs: list[Comparison] = field(default_factory=list)  # whether or not they have the years
    comparisons: list[Comparison] = field(default_factory=list)  # those that can be scored
    cast: Cast | None = None
    stability: DiagnosticSettings | None = None  # if it is to be reported
    watched: dict[Array, Years] = field(default_factory=dict)  # and their years in the period
    network: NetworkPlan | None = None
    origin: str = ""  # the study's file, or its results folder if it has none
    benchmarks: pd.DataFrame | None = None
    wanted: dict[Array, set[int]] = field(default_factory=lambda: defaultdict(set))  # and its years
    screened: dict[Array, set[int]] = field(default_factory=lambda: defaultdict(set))  # only that

    # Why the study cannot run, unless a model that is `too_short` turns out to have blown up.
    refusal: StudyError | None = None

    def too_short(self) -> set[str]:
        """The models that have no whole year, as a rollout that was stopped when it blew up."""
        arrays = [a for c in self.pairs for side in c.members for a in side.arrays]
        lasting = {a.dataset for a in arrays if whole_years(a.months)}
        return {array.dataset for array in arrays if array.timeline.dated} - lasting

    @property
    def claim(self) -> str:
        """The key under which the store notes what this study uses."""
        return make_key(f"{CLAIMS}/study", self.origin, self.study.name)

    def want(self, arrays: Iterable[Array | None], years: Years) -> None:
        for array in filter(None, arrays):
            self.wanted[array].update(years if array.timeline.dated else ())

    def want_network(self) -> None:
        """Plan the network for the psl that is wanted so far, and ask for what that needs."""
        self.network = plan_network(self.study, self.catalogs, self.wanted, self.ledger)
        for arrays, years in list(self.network.wanted(self.wanted)) if self.network else ():
            self.want(arrays, years)

    def remember(self, store: Store) -> None:
        """Keep what a later run needs to know of the remote datasets."""
        for name, catalog in self.catalogs.items():
            remember(catalog, self.study.datasets[name], self.scopes.get(name, EVERYTHING), store)
        paths = (path for dataset in self.study.datasets.values() for path in dataset.path)
        store.used.update(
            p.removeprefix(store / "").removesuffix(".zarr")
            for p in paths
            if p.startswith(store / "inputs/")
        )
        if self.benchmarks is not None and self.study.benchmarks:
            remember_benchmarks(self.benchmarks, self.study.benchmarks, store)


def read_catalogs(plan: Plan, store: Store | None = None, renew: bool = False) -> Plan:
    """A dataset that cannot be read does not stop the others."""
    datasets = plan.study.datasets
    for name, dataset in with_progress("Scanning", datasets.items(), len(datasets)):
        try:
            catalog = find_catalog(dataset, plan.scopes.get(name, EVERYTHING), store, renew)
        except SourceError as error:
            plan.ledger.stopped("read", name, error)
        else:
            plan.catalogs[name] = catalog
            for note in catalog.notes:
                plan.ledger.note(name, "files", note)
    return plan


def _scope(
    name: str,
    study: Study,
    chosen: Chosen,
    fingerprint: Fingerprint | None,
    stability: DiagnosticSettings | None,
) -> Scope:
    """The variables, frequencies and years that the study could want of a dataset."""
    dataset = study.datasets[name]
    needs: set[tuple[str | None, str]] = set()
    periods: list[Years | None] = []
    for diagnostic, settings in chosen:
        if dataset.role == "reference" and diagnostic.baseline != "reference":
            continue
        used = dataset.role == "model" or name in (settings.against or [name])
        fixed = diagnostic.periods(settings).values() if diagnostic.periods else ()
        for variable in settings.scored_variables() or diagnostic.variables or [None]:
            for need in diagnostic.needs(variable or "tas", settings):
                if used or need.variables:  # a reference may lend those
                    names = need.variables or {
                        variable,
                        diagnostic.stand_ins.get(variable or "", variable),
                    }
                    needs.update(itertools.product(names, need.statistic.frequencies))
                    periods += fixed or [settings.period or study.period]
    if dataset.role == "model" and (stability or study.stable_until_of(name) or study.require):
        needs.update(
            (variable, "mon") for variable in (stability and stability.variables) or WATCHED
        )
        periods.append(_watched_years(study, name, stability))
    if study.psl_network:
        needs.update(NEEDS)
        periods.append(study.psl_network.period or study.period)
    if fingerprint:
        observed = dataset.role == "reference" or name in fingerprint.observations
        needs.update((variable, "day") for variable in ("tas", "tos")[: 1 + observed])
        periods += (
            [None] if name in fingerprint.score_only else [fingerprint.train, *fingerprint.test]
        )
    years = None if None in periods else tuple(sorted({y for p in periods for y in p or ()}))
    return Scope(frozenset(needs), dataset.period or years)


def make_plan(
    study: Study, only: Sequence[str] = (), store: Store | None = None, renew: bool = False
) -> Plan:
    """`store` may remember the catalogs of remote datasets, unless those are to be `renew`ed."""
    chosen = _chosen_diagnostics(study, only)
    fingerprint = study.fingerprint if not only or FINGERPRINT in only else None
    benchmarks = find_benchmarks(study.benchmarks, store) if study.benchmarks else None
    stability = _stability(study, only)
    scopes = {name: _scope(name, study, chosen, fingerprint, stability) for name in study.datasets}
    plan = read_catalogs(Plan(study, scopes=scopes), store, renew)
    plan.benchmarks, plan.stability = benchmarks, stability
    plan.named = [d.name for d, _ in chosen if only or study.diagnostics is not None]
    note_perturbed(plan)
    for diagnostic, settings in chosen:
        named = diagnostic.name in plan.named
        # With no reference to read the run has failed, and must not replace earlier results.
        for model in plan.readable("model") if named or plan.readable("reference") else ():
            for comparison in comparisons(plan, diagnostic, settings, model, named):
                _schedule(plan, comparison)
        if named and not plan.ledger.reasons("failed"):
            try:
                _insist(plan, diagnostic, settings)
            except StudyError as error:
                if not plan.too_short():
                    raise
                plan.refusal = plan.refusal or error
    if fingerprint:
        catalogs = {
            name: catalog
            for name, catalog in plan.catalogs.items()
            if name in fingerprint.score_only or not plan.is_perturbed(name)
        }
        plan.cast = choose_cast(study, fingerprint, catalogs, plan.ledger)
        for array, years in plan.cast.wanted() if plan.cast else ():
            plan.want([array], years)
    _watch_all(plan, named=bool(only) or study.diagnostics is not None)
    plan.want_network()
    return plan


def _stability(study: Study, only: Sequence[str]) -> DiagnosticSettings | None:
    """Its settings, if it is to run."""
    given = {STABILITY: {}} if study.diagnostics is None else study.diagnostics
    if STABILITY not in (only or given):
        return None
    return DiagnosticSettings.parse(given.get(STABILITY, {}), f"diagnostics.{STABILITY}")


def watched_period(study: Study, name: str, stability: DiagnosticSettings | None) -> Years | None:
    """The years that a model is asked to last through, and of which its drift is taken."""
    return study.datasets[name].period or (stability and stability.period) or study.period


def _watched_years(study: Study, name: str, stability: DiagnosticSettings | None) -> Years | None:
    period = watched_period(study, name, stability)
    if period and (until := study.stable_until_of(name)):
        return tuple(range(min(period[0], int(until[:4])), max(period[-1], int(until[:4])) + 1))
    return period


def _watch_all(plan: Plan, named: bool) -> None:
    """Request the variables that show whether each model is stable, where that is asked.

    Unless diagnostics are `named` or have limits, that needs a pair to score or a run cut short.
    """
    study, stability = plan.study, plan.stability
    too_short = plan.too_short()
    if not (named or plan.wanted or study.require or too_short):
        return
    for name in plan.readable("model"):
        if stability or study.stable_until_of(name) or study.require or name in too_short:
            variables = stability.variables if stability else ()
            plan.watched |= watch(plan, name, variables, _watched_years(study, name, stability))
        screen_rollout(plan, name)
    if stability and named:
        plan.named.append(STABILITY)
        if not plan.ledger.reasons("failed"):
            _insist_on_stability(plan, stability)


def _insist_on_stability(plan: Plan, settings: DiagnosticSettings) -> None:
    """Refuse settings of `stability` that match nothing."""
    if settings.against:
        raise StudyError(f"{STABILITY}: it uses no reference. Remove `against`.")
    # Under limits, a run that misses the period is a breach.
    period = None if plan.study.require else settings.period
    if not any(common(array.years, period) for array in plan.watched):
        raise StudyError(f"{STABILITY} was asked for, but no model has dated steps in the period.")
    for variable in settings.variables:
        if not any(admits([variable], array.record.variable) for array in plan.watched):
            held = {
                v: None for name in plan.readable("model") for v in plan.catalogs[name].variables
            }
            raise StudyError(f"{STABILITY}: no model has {variable}, only {', '.join(held)}.")


def watch(
    plan: Plan,
    name: str,
    variables: Sequence[str],
    period: Years | None,
    members: Sequence[str] = (),
) -> dict[Array, Years]:
    """Request the arrays that show whether a model is stable. Returns them, with their years.

    Those are the years in `period`, and the rest of the run is screened too, as are the first
    and the last two years of all else that is wanted of it. A public archive gives only the period.
    """
    catalog, dataset = plan.catalogs[name], plan.study.datasets[name]
    watched: dict[Array, Years] = {}
    for member in members or catalog.members:
        choose = functools.partial(choose_watch, name, catalog, member, variables, plan.wanted)
        watched |= dict(choose(period)) or dict(choose(None))  # it may lie outside the period
    for array, years in watched.items():
        plan.want([array], years)
    if not catalog.rollout and (dataset.is_index or all(map(is_published, dataset.path))):
        return watched
    for array in (array for array in plan.wanted if array.dataset == name):
        if can_give(array.record, "mon"):
            years = array.years if array in watched else (*array.years[:2], *array.years[-2:])
            plan.screened[Array(name, array.record, "mon")].update(years)
    return watched


def screen_rollout(plan: Plan, name: str) -> None:
    """Watch a learned model's own output whatever is scored of it, so that its span is the same."""
    scored = {year for a, years in plan.wanted.items() if a.dataset == name for year in years}
    if scored and plan.catalogs[name].rollout:
        watch(plan, name, (), tuple(sorted(scored)))


def _chosen_diagnostics(study: Study, only: Sequence[str]) -> Chosen:
    known, given = diagnostics(), study.diagnostics
    for name in (*(n for n in only if n != FINGERPRINT), *(given or ())):
        if name not in (*known, STABILITY):
            raise StudyError(unknown("diagnostic", name, (*known, STABILITY)))
    if FINGERPRINT in only and not study.fingerprint:
        raise StudyError(
            "fingerprint: the study has no such section. Add one with `train` and `test`."
        )
    chosen = []
    usual = [name for name, diagnostic in known.items() if diagnostic.unasked != "never"]
    for name in dict.fromkeys(only or (usual if given is None else given)):
        if name in known:
            settings = known[name].settings.parse(
                (given or {}).get(name, {}), f"diagnostics.{name}"
            )
            if settings.against and known[name].baseline != "reference":
                raise StudyError(f"{name}: it uses no reference. Remove `against`.")
            for reference in set(settings.against) - set(study.named("reference")):
                raise StudyError(
                    f"{name}: {unknown('reference', reference, study.named('reference'))}"
                )
            chosen.append((known[name], settings))
    if not chosen and not study.fingerprint and not _stability(study, only):
        raise StudyError("the study asks for nothing. List diagnostics, or add a `fingerprint`.")
    baselines = {diagnostic.baseline: diagnostic.name for diagnostic, _ in chosen}
    for role, needed in (("model", chosen), ("reference", "reference" in baselines)):
        if needed and not study.named(role):
            raise StudyError(f"the study has no {role}. Give a dataset `role: {role}`.")
    if "control" in baselines and not any(d.control for d in study.datasets.values()):
        raise StudyError(
            f"{baselines['control']}: no dataset has a control. Give each perturbed run "
            "`control:`, with the name of its unperturbed twin."
        )
    return chosen


def _schedule(plan: Plan, comparison: Comparison) -> None:
    """Keep the members that have years to compare, and ask for those years to be ingested."""
    plan.pairs.append(comparison)
    members = []
    for member in comparison.members:
        try:
            span = comparison.span([member], lambda array: array.months)
        except Unsuitable as error:
            plan.ledger.stopped("score", comparison.label(member.member), error)
            continue
        members.append(member)
        for side, years in zip((member, comparison.reference_of(member)), span, strict=True):
            plan.want([*side.arrays, side.land], years)
    if members:
        plan.comparisons.append(replace(comparison, members=tuple(members)))


def _insist(plan: Plan, diagnostic: Diagnostic, settings: DiagnosticSettings) -> None:
    """What was asked for by name must run for at least one pair.

    Under limits a run that is too short is no mistake in the study, but a breach.
    """
    pairs = plan.pairs if plan.study.require else plan.comparisons
    planned = [c for c in pairs if c.diagnostic is diagnostic]
    if not planned:
        reasons = (w.reason for w in plan.ledger.work if w.name.split()[0] == diagnostic.name)
        reason = next(
            reasons, "every model is a perturbed run, of which there are no observations."
        )
        raise StudyError(f"{diagnostic.name} was asked for, but cannot run: {reason}")
    scored = {c.variable for c in planned}
    if diagnostic.min_levels:
        scored |= {array.record.variable for c in planned for array in c.members[0].arrays}
    for name in settings.scored_variables():
        if not any(admits([name], variable) for variable in scored):
            raise StudyError(
                f"{diagnostic.name}: {name} was asked for, but no pair can give it. "
                + "; ".join(f"{n} has {', '.join(c.variables)}" for n, c in plan.catalogs.items())
            )
