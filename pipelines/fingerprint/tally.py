"""Turning the outcomes of trials into rows and fields."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

import numpy as np
import xarray as xr

from earthmark.periods import Years, common, spell
from earthmark.pipelines.diagnostics import Metric
from earthmark.pipelines.fingerprint import verdicts
from earthmark.pipelines.fingerprint.cast import Actor
from earthmark.pipelines.fingerprint.fits import predictions
from earthmark.pipelines.fingerprint.trials import Trial
from earthmark.pipelines.fingerprint.verdicts import Outcome
from earthmark.pipelines.ledger import Ledger
from earthmark.pipelines.results import MEAN, Findings
from earthmark.store import Store

EVERYONE = "all"
_WITH_DAILY_FIELDS = ("later_years", "family_withheld", "training_data_withheld")

Outcomes = dict[Actor, list[Outcome]]


def add_metrics(
    findings: Findings,
    metrics: Iterable[Metric],
    years: Years,
    region: str,
    prefix: str = "",
    **names: str,
) -> None:
    named = [
        m._replace(region=region, statistic=prefix + m.statistic)
        for m in metrics
        if np.isfinite(m.value)
    ]
    findings.add_rows(named, years, diagnostic="fingerprint", variable="tas", **names)


def by_member(members: Sequence[Outcome]) -> dict[str, list[Outcome]]:
    """Each member alone, and for an ensemble all of them over the years that they share."""
    groups = {outcome.member: [outcome] for outcome in members}
    if len(members) > 1 and (years := common(*(outcome.years for outcome in members))):
        groups[MEAN] = [outcome.within(years) for outcome in members]
    return groups


def note_unscored(outcome: Outcome, total: int, ledger: Ledger) -> None:
    if unscored := total - outcome.slots.size:
        note = (
            f"{unscored} of {total} days are not scored: they lack cells that the classifier uses"
        )
        ledger.note(outcome.dataset, f"fingerprint {outcome.member}", note)


def _outcomes(trials: Sequence[Trial], period: Years, store: Store, ledger: Ledger) -> Outcomes:
    found: Outcomes = defaultdict(list)
    for trial in trials:
        for days, actor in trial.tests[period].items():
            labels = (
                trial.labels(days, actor) if actor.trained or trial.case != "multiclass" else None
            )
            outcome = Outcome.of(
                days, predictions(trial.key, days, store), list(trial.classes.values()), labels
            )
            note_unscored(outcome, days.slots.size, ledger)
            found[actor] += [outcome] * bool(outcome.slots.size)
    return {actor: members for actor, members in found.items() if members}


def _of_trained(outcomes: Outcomes) -> tuple[list[Outcome], Years]:
    trained = [
        outcome for actor, members in outcomes.items() if actor.trained for outcome in members
    ]
    return trained, tuple(sorted({year for outcome in trained for year in outcome.years}))


def tally(trials: Sequence[Trial], period: Years, store: Store, ledger: Ledger) -> Findings:
    """One case and classifier in one test period. The folds of a case are scored as one."""
    first, findings = trials[0], Findings()
    if first.case == "bootstrap":
        return _bootstrap(trials, period, store, ledger)
    outcomes = _outcomes(trials, period, store, ledger)
    region = first.label if first.cells is not None else first.settings.region
    where = {"region": region, "prefix": f"{first.name}.", "case": first.case}
    for actor, members in outcomes.items() if first.case != "shuffled_labels" else ():
        rivals, _ = _of_trained(
            {a: o for a, o in outcomes.items() if a.observation != actor.observation}
        )
        for member, group in by_member(members).items():
            metrics = list(verdicts.of_members(group))
            if first.case in _WITH_DAILY_FIELDS:
                metrics += verdicts.days_to_verdict(group, rivals)
            add_metrics(
                findings, metrics, group[0].years, dataset=actor.name, member=member, **where
            )
    trained, years = _of_trained(outcomes)
    if trained and first.case != "training_data_withheld":
        overall = verdicts.of_control if first.case == "shuffled_labels" else verdicts.of_experiment
        add_metrics(findings, overall(trained), years, dataset=EVERYONE, **where)
    everyone = [outcome for members in outcomes.values() for outcome in members]
    if everyone and first.case in (*_WITH_DAILY_FIELDS, "multiclass"):
        fields = (
            verdicts.confusion(everyone, list(first.classes))
            if first.case == "multiclass"
            else _daily(outcomes)
        )
        add_fields(
            findings, first, spell(period), fields.assign_attrs(years=spell(years or period))
        )
    return findings


def add_fields(findings: Findings, trial: Trial, name: str, fields: xr.Dataset) -> None:
    attrs = {
        "diagnostic": "fingerprint",
        "case": trial.case,
        "classifier": trial.kind,
        "preprocessing": trial.material.preprocessing,
    }
    findings.add_fields(["fingerprint", trial.case, trial.name, name], fields.assign_attrs(attrs))


def _daily(outcomes: Outcomes) -> xr.Dataset:
    table = verdicts.daily_table([outcome for members in outcomes.values() for outcome in members])
    table.attrs["datasets"] = [
        {
            "name": a.name,
            "observation": a.observation,
            "trained": a.trained,
            "family": a.family,
            "spacing": float(np.sqrt(np.prod(a.members[0].record.grid.spacing))),
        }
        for a in outcomes
    ]
    return table


def _bootstrap(trials: Sequence[Trial], period: Years, store: Store, ledger: Ledger) -> Findings:
    """The mean over the members, and the range that holds 95 % of them."""
    draws: dict[tuple[str, str, Years, str], list[float]] = defaultdict(list)
    for trial in trials:
        outcomes = _outcomes([trial], period, store, ledger)
        for actor, members in outcomes.items():
            member, group = list(by_member(members).items())[-1]
            for metric in verdicts.of_members(group):
                draws[actor.name, member, group[0].years, metric.statistic].append(metric.value)
        trained, years = _of_trained(outcomes)
        for metric in verdicts.of_experiment(trained) if trained else ():
            draws[EVERYONE, "", years, metric.statistic].append(metric.value)
    findings, first = Findings(), trials[0]
    for (dataset, member, years, statistic), values in draws.items():
        metric = Metric(
            "", "ann", statistic, float(np.mean(values)), replicates=values, scale="percentiles"
        )
        add_metrics(
            findings,
            [metric],
            years,
            first.settings.region,
            f"{first.name}.",
            case=first.case,
            dataset=dataset,
            member=member,
        )
    return findings
