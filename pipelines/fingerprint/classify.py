"""Applying a finished classifier to new datasets."""

from collections import defaultdict

import numpy as np

from earthmark.calendars import SNAPSHOT
from earthmark.errors import DamagedStore, EarthmarkError, Unsuitable
from earthmark.folders import Path
from earthmark.grids import COMMON_GRID
from earthmark.models.classifier import Classifier
from earthmark.periods import Years, common, spell
from earthmark.pipelines.arrays import Array
from earthmark.pipelines.cluster import Cluster
from earthmark.pipelines.fingerprint.cast import temperature
from earthmark.pipelines.fingerprint.days import Days, cycle_of, write_days
from earthmark.pipelines.fingerprint.fits import predict_all, predictions
from earthmark.pipelines.fingerprint.tally import add_metrics, by_member, note_unscored
from earthmark.pipelines.fingerprint.verdicts import Outcome, confusion, daily_table, of_members
from earthmark.pipelines.ingest import Holdings, fill_store
from earthmark.pipelines.ledger import Ledger
from earthmark.pipelines.plan import Plan, read_catalogs, screen_rollout
from earthmark.pipelines.reduce import reduce_all
from earthmark.pipelines.results import Findings, Results, claim_folder
from earthmark.pipelines.runner import conclude
from earthmark.pipelines.spans import member_of
from earthmark.regions import is_land
from earthmark.store import CLAIMS, Store, make_key
from earthmark.study import Study


def classify_study(
    study: Study,
    path: str,
    classifier: Classifier,
    out: Path,
    store: Store,
    cluster: str | None,
    report: bool,
) -> Results:
    plan = read_catalogs(Plan(study))
    ledger, chosen = plan.ledger, _choose(plan, classifier)
    ledger.note("all", "fingerprint", _provenance(path, classifier))
    folder = claim_folder(out, "classification")
    store.prepare()
    with Cluster(cluster) as workers:
        holdings = fill_store(study, plan.wanted, plan.screened, store, workers, ledger)
        wanted = []
        for array in (array for array in chosen if array in holdings.sound):
            try:
                wanted.append(_days(array, chosen[array], classifier, holdings, ledger))
            except Unsuitable as error:
                ledger.add("predict", str(array), "failed", str(error))
        errors = reduce_all(
            [days.cycle for days in wanted if days.cycle], holdings, workers, ledger
        )
        wanted = [days for days in wanted if not days.cycle or days.cycle.key not in errors]
        errors = write_days(wanted, holdings, workers, ledger)
        key = make_key(
            f"classifiers/{classifier.kind}", classifier.weights, classifier.mask, classifier.about
        )
        if store.mark(key) is None:
            store.put(key, classifier.to_bytes())
        wanted = [days for days in wanted if days.key not in errors]
        predict_all({days: [key] for days in wanted}, store, workers, ledger)
    store.claim(make_key(f"{CLAIMS}/study", folder.url), study.name)
    return conclude(plan, _findings(wanted, classifier, key, store, ledger), folder, store, report)


def _choose(plan: Plan, classifier: Classifier) -> dict[Array, Years]:
    """The temperatures to classify and their years, which the plan is made to want."""
    frequencies = (
        ("day",) if classifier.preprocessing == "seasonal_cycle" else ("day", "mon", SNAPSHOT)
    )
    chosen = {}
    for name, catalog in plan.catalogs.items():
        period = plan.study.datasets[name].period
        try:
            for array in temperature(name, catalog, frequencies, plan.ledger):
                held = array.record.timeline.years(array.record.slots).tolist()
                if not (years := common(held, period)):
                    raise Unsuitable(f"{array} has no step in {spell(period or ())}.")
                chosen[array] = years
                plan.want([array], years)
        except EarthmarkError as error:  # every dataset here was asked for by name
            plan.ledger.add("predict", name, "failed", str(error))
        screen_rollout(plan, name)
    return chosen


def _provenance(path: str, classifier: Classifier) -> str:
    """Days that a classifier was trained on are no test of it, and only the user can tell."""
    text = f"classified by {classifier.kind}.{classifier.preprocessing} from {path}"
    if seen := classifier.about.get("trained_on"):
        text += ", trained on " + "; ".join(f"{name} {years}" for name, years in seen.items())
    return text


def _days(
    array: Array, years: Years, classifier: Classifier, holdings: Holdings, ledger: Ledger
) -> Days:
    slots, cycle = holdings.slots(array), None
    if slots.size:
        slots = slots[np.isin(array.timeline.years(slots), years)]
    if not slots.size:
        if breakdown := holdings.screening.cut_at(member_of(array)):
            ledger.ruined[member_of(array)] = breakdown.describe(*member_of(array))
            raise Unsuitable(ledger.ruined[member_of(array)])
        raise Unsuitable(f"{array.dataset} has no whole day of {array.record.variable}.")
    if array.frequency != "day":
        maps = "monthly means" if array.frequency == "mon" else "single maps"
        note = f"these are {maps}, and the classifier was trained on daily means"
        ledger.note(array.dataset, "fingerprint", note)
    if classifier.preprocessing == "seasonal_cycle":
        months = [month for month in holdings.months(array) if month // 12 in years]
        if len({month % 12 for month in months}) < 12:
            raise Unsuitable(
                f"{array.dataset} is shorter than a year, and this classifier needs the seasonal "
                "cycle removed. Give a longer record, or a classifier for the global mean removed."
            )
        cycle = cycle_of(array, common(array.timeline.years(slots).tolist()), holdings)
        count, usual = len(months) // 12, classifier.about.get("cycle_years", 20)
        if count <= usual:
            note = (
                f"short record: its seasonal cycle is from {count} year(s), and the classifier "
                f"knows cycles from {usual}"
            )
            ledger.note(array.dataset, "fingerprint", note)
    return Days.of(array, slots, classifier.mask, cycle, True, holdings)


def _findings(
    wanted: list[Days], classifier: Classifier, key: str, store: Store, ledger: Ledger
) -> Findings:
    datasets: dict[str, list[Outcome]] = defaultdict(list)
    for days in wanted:
        try:
            outcome = Outcome.of(
                days, predictions(key, days, store), list(classifier.classes.values()), None
            )
        except DamagedStore as error:
            ledger.stopped("predict", str(days), error)
            continue
        note_unscored(outcome, days.slots.size, ledger)
        if outcome.slots.size:
            datasets[outcome.dataset].append(outcome)
        else:
            reason = (
                f"{outcome.dataset}: every day lacks cells that the classifier uses. Give "
                "maps that have them all."
            )
            ledger.add("predict", str(days), "failed", reason)
    findings = Findings()
    region = "global" if (classifier.mask & is_land(COMMON_GRID)).mean() > 0.1 else "ocean"
    for name, members in datasets.items():
        for member, group in by_member(members).items():
            add_metrics(
                findings, of_members(group), group[0].years, region, dataset=name, member=member
            )
    if everyone := [outcome for members in datasets.values() for outcome in members]:
        names = {
            "diagnostic": "fingerprint",
            "classifier": classifier.kind,
            "preprocessing": classifier.preprocessing,
        }
        findings.add_fields(["fingerprint"], daily_table(everyone).assign_attrs(names))
        if len(classifier.classes) > 2:
            shares = confusion(everyone, list(classifier.classes))
            findings.add_fields(["confusion"], shares.assign_attrs(names, years="all years"))
    return findings
