"""Training on early years, and scoring later ones."""

import numpy as np
import xarray as xr

from earthmark.grids import COMMON_GRID
from earthmark.models.classifier import BINARY, Classifier, method
from earthmark.models.samples import Samples, balanced_weights
from earthmark.periods import spell
from earthmark.pipelines.cluster import Cluster, with_progress
from earthmark.pipelines.fingerprint.cast import Cast
from earthmark.pipelines.fingerprint.material import Material, prepare
from earthmark.pipelines.fingerprint.verdicts import (
    add_dataset,
    add_numbers,
    daily_probabilities,
    predict,
)
from earthmark.pipelines.ingest import Holdings
from earthmark.pipelines.ledger import Ledger
from earthmark.pipelines.results import Findings
from earthmark.store import Store, make_key
from earthmark.study import Fingerprint

VERSION = 1
CASE = "later_years"


def run_experiments(cast: Cast, holdings: Holdings, cluster: Cluster, ledger: Ledger) -> Findings:
    findings = Findings()
    try:
        materials = prepare(cast, holdings, cluster, ledger)
    except Exception as error:
        ledger.stopped("train", "fingerprint", error)
        return findings
    fits = [(kind, material) for material in materials for kind in cast.settings.classifiers]
    for kind, material in with_progress("Training", fits, len(fits)):
        try:
            key, classifier = _fit(kind, material, cast.settings, holdings.store, ledger)
            findings |= _score(key, classifier, material, holdings.store, ledger)
        except Exception as error:
            ledger.stopped("train", f"{kind} {material.preprocessing}", error)
    return findings


def _fit(
    kind: str, material: Material, settings: Fingerprint, store: Store, ledger: Ledger
) -> tuple[str, Classifier]:
    parts = material.training
    labels = np.repeat(
        [int(actor.observation) for actor in parts.values()], [days.slots.size for days in parts]
    )
    key = make_key(
        f"classifiers/{kind}",
        VERSION,
        [days.key for days in parts],
        labels,
        settings.epochs,
        settings.seed,
    )
    if not (reused := store.mark(key)):
        years = np.concatenate([days.array.timeline.years(days.slots) for days in parts])
        # Neighbouring days are alike, so stopping is judged on whole years: the last quarter.
        distinct = np.unique(years)
        held_out = np.isin(years, distinct[len(distinct) - len(distinct) // 4 :]) & (kind == "cnn")
        stored = [store.open_maps(days.key) for days in parts]
        training, validation = (
            Samples(stored, labels, balanced_weights(labels, t)) if t.any() else None
            for t in (~held_out, held_out)
        )
        weights = method(kind).fit(
            training,
            material.mask,
            validation=validation,
            epochs=settings.epochs,
            seed=settings.seed,
        )
        about = {"cycle_years": material.cycle_years, "years": spell(distinct.tolist())}
        store.put(
            key,
            Classifier(
                kind, material.preprocessing, material.mask, BINARY, weights, about
            ).to_bytes(),
        )
    ledger.add("train", f"{kind} {material.preprocessing}", "reused" if reused else "done")
    return key, Classifier.from_bytes(store.get(key))


def _score(
    key: str, classifier: Classifier, material: Material, store: Store, ledger: Ledger
) -> Findings:
    name = f"{classifier.kind}.{classifier.preprocessing}"
    findings = Findings(files={f"classifiers/{name}.safetensors": classifier.to_bytes()})
    names = {
        "diagnostic": "fingerprint",
        "case": CASE,
        "classifier": classifier.kind,
        "preprocessing": classifier.preprocessing,
    }
    for period, test in material.tests.items():
        if not test:
            ledger.add(
                "predict",
                f"{name} {spell(period)}",
                "failed",
                f"no dataset has a day in {spell(period)}. Change `test`.",
            )
            continue
        observed = {
            days: classifier.observed(predict(classifier, key, days, store, ledger))
            for days in test
        }
        accuracies: dict[bool, list[float]] = {False: [], True: []}
        for actor in dict.fromkeys(test.values()):
            members = {days: p for days, p in observed.items() if test[days] is actor}
            numbers = add_dataset(findings, members, actor.observation, f"{name}.", CASE)
            if actor.trained and numbers:
                accuracies[actor.observation].append(numbers["accuracy"])
        overall = {"accuracy": float(np.mean(accuracies[False] + accuracies[True]))}
        if all(accuracies.values()):
            overall["balanced_accuracy"] = float(np.mean([np.mean(a) for a in accuracies.values()]))
        add_numbers(findings, overall, period, f"{name}.", case=CASE, dataset="all")
        fields = daily_probabilities(
            observed, {actor.name: actor.observation for actor in test.values()}
        )
        findings.add_fields(
            ["fingerprint", CASE, name, spell(period)],
            fields.assign_attrs(names, years=spell(period)),
        )
    if "coefficients" in classifier.weights:
        cells = np.full(COMMON_GRID.shape, np.nan, np.float32)
        cells[classifier.mask] = classifier.weights["coefficients"]
        maps = xr.Dataset(
            {"coefficients": (("lat", "lon"), cells)},
            {"lat": COMMON_GRID.lat, "lon": COMMON_GRID.lon},
        )
        findings.add_fields(["fingerprint", CASE, name, "coefficients"], maps.assign_attrs(names))
    return findings
