"""The fingerprint experiments, from the store to their findings."""

from collections import defaultdict
from collections.abc import Sequence

from earthmark.errors import EarthmarkError
from earthmark.pipelines.cluster import Cluster
from earthmark.pipelines.fingerprint.cast import Cast
from earthmark.pipelines.fingerprint.fits import fit_all, predict_all, unfitted
from earthmark.pipelines.fingerprint.material import prepare
from earthmark.pipelines.fingerprint.reasons import explain, reasons_job
from earthmark.pipelines.fingerprint.tally import add_fields, tally
from earthmark.pipelines.fingerprint.trials import Trial, plan_trials
from earthmark.pipelines.ingest import Holdings
from earthmark.pipelines.ledger import Ledger
from earthmark.pipelines.results import Findings
from earthmark.store import Store


def prepare_trials(cast: Cast, holdings: Holdings, cluster: Cluster, ledger: Ledger) -> list[Trial]:
    try:
        materials = prepare(cast, holdings, cluster, ledger)
    except Exception as error:
        ledger.stopped("train", "fingerprint", error)
        return []
    return [
        trial
        for material in materials
        for trial in plan_trials(cast.settings, material, cast.actors)
    ]


def run_experiments(cast: Cast, holdings: Holdings, cluster: Cluster, ledger: Ledger) -> Findings:
    store, trials = holdings.store, prepare_trials(cast, holdings, cluster, ledger)
    fit_all(unfitted(trials, store, ledger), store, cluster, ledger)
    trials = [trial for trial in trials if trial.can_be_fitted]
    failed = {(trial.case, trial.name) for trial in trials if store.mark(trial.key) is None}
    trials = [trial for trial in trials if (trial.case, trial.name) not in failed]

    wanted, groups = defaultdict(list), defaultdict(list)
    for trial in trials:
        groups[trial.case, trial.name, trial.cells is not None and trial.label].append(trial)
        for days in (days for test in trial.tests.values() for days in test):
            wanted[days].append(trial.key)
    predict_all(wanted, store, cluster, ledger)
    findings = _reasons(
        [trial for trial in trials if trial.case == "later_years"], store, cluster, ledger
    )
    for group in groups.values():
        first = group[0]
        try:
            for period in cast.settings.test:
                findings |= tally(group, period, store, ledger)
            if first.case in ("later_years", "multiclass"):
                name = first.name if first.case == "later_years" else f"{first.name}.multiclass"
                findings.files[f"classifiers/{name}.safetensors"] = store.get(first.key)
        except EarthmarkError as error:
            ledger.stopped("predict", f"{first.case} {first.name}", error)
    for trial in trials:
        if trial.case != "shuffled_labels" and not trial.is_calibrated:
            note = "not calibrated, for want of early and late training years in every class"
            ledger.note("all", f"fingerprint {trial.case} {trial.name}", note)
    return findings


def _reasons(trials: Sequence[Trial], store: Store, cluster: Cluster, ledger: Ledger) -> Findings:
    jobs = {trial: reasons_job(trial) for trial in trials}
    missing = [trial for trial, (key, *_) in jobs.items() if store.mark(key) is None]
    outcomes = dict(
        cluster.run("Explaining", missing, lambda t: cluster.call(explain, store, *jobs[t]))
    )
    findings = Findings()
    for trial, (key, *_) in jobs.items():
        try:
            if isinstance(outcomes.get(trial), BaseException):
                raise outcomes[trial]
            fields = store.load(key).assign(bias=(("lat", "lon"), trial.material.bias))
            add_fields(findings, trial, "reasons", fields)
        except Exception as error:
            ledger.stopped("explain", trial.name, error)
        else:
            ledger.add("explain", trial.name, "done" if trial in outcomes else "reused")
    return findings
