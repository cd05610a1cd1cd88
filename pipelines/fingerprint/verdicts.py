"""From a classifier and stored days to probabilities, and from those to numbers."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd
import xarray as xr

from earthmark.grids import Floats
from earthmark.models.classifier import Classifier
from earthmark.models.samples import CHUNK_DAYS
from earthmark.pipelines.diagnostics import Metric
from earthmark.pipelines.fingerprint.days import Days
from earthmark.pipelines.ledger import Ledger
from earthmark.pipelines.results import MEAN, Findings
from earthmark.store import Store, make_key


def predict(
    classifier: Classifier, identity: str, days: Days, store: Store, ledger: Ledger
) -> Floats:
    """The probability of each class on each day. `identity` is the classifier's key."""
    key = make_key("predictions/days", identity, days.key)
    if reused := store.mark(key):
        probabilities = store.load(key).probability.values
    else:
        maps, length = store.open_maps(days.key), 16 * CHUNK_DAYS
        starts = range(0, days.slots.size, length)
        probabilities = np.concatenate(
            [classifier.probabilities(maps[s : s + length]) for s in starts]
        )
        store.save(key, xr.Dataset({"probability": (("day", "class"), probabilities)}))
    ledger.add("predict", f"{classifier.kind} on {days}", "reused" if reused else "done")
    if unscored := np.isnan(probabilities[:, 0]).sum():
        note = (
            f"{unscored} of {days.slots.size} days are not scored: they lack cells that the "
            "classifier uses"
        )
        ledger.note(days.array.dataset, f"fingerprint {days.array.record.member}", note)
    return probabilities


def measures(probability: Floats, observation: bool | None) -> dict[str, float]:
    """Of one member's probabilities of being an observation.

    `observation` is the truth, if known.
    """
    scored = probability[~np.isnan(probability)]
    if not scored.size:
        return {}
    share = float(np.mean(scored > 0.5))
    found = {"median_probability": float(np.median(scored)), "share_called_observation": share}
    return (
        found if observation is None else found | {"accuracy": share if observation else 1 - share}
    )


def add_numbers(
    findings: Findings,
    numbers: Mapping[str, float],
    years: Sequence[int],
    prefix: str,
    **names: str,
) -> None:
    metrics = [Metric("ocean", "ann", prefix + name, value) for name, value in numbers.items()]
    findings.add_rows(metrics, tuple(years), diagnostic="fingerprint", variable="tas", **names)


def add_dataset(
    findings: Findings,
    members: Mapping[Days, Floats],
    observation: bool | None,
    prefix: str,
    case: str,
) -> dict[str, float]:
    """Add the rows of each member and of their mean. Returns the dataset's own numbers."""
    dataset = next(iter(members)).array.dataset
    scored = {days: p for days, p in members.items() if not np.isnan(p).all()}
    for days, probability in scored.items():
        numbers = measures(probability, observation)
        add_numbers(
            findings,
            numbers,
            days.years,
            prefix,
            case=case,
            dataset=dataset,
            member=days.array.record.member,
        )
    if not scored:
        return {}
    years = sorted(set.intersection(*(set(days.years) for days in scored)))
    over_common_span = [
        measures(p[np.isin(days.array.timeline.years(days.slots), years)], observation)
        for days, p in scored.items()
    ]
    mean = pd.DataFrame(over_common_span).mean().to_dict()
    if len(scored) > 1:
        add_numbers(findings, mean, years, prefix, case=case, dataset=dataset, member=MEAN)
    return mean


def daily_probabilities(
    members: Mapping[Days, Floats], observation: Mapping[str, bool]
) -> xr.Dataset:
    """One long table, since datasets differ in their calendars and lengths."""
    counts = [days.slots.size for days in members]
    dates = [d.array.timeline.dates(d.array.timeline.starts(d.slots)) for d in members]
    names = [days.array.dataset for days in members]
    table = xr.Dataset(
        {"probability": ("day", np.concatenate(list(members.values())).astype(np.float32))},
        {
            "dataset": ("day", np.repeat(np.array(names, object), counts)),
            "member": (
                "day",
                np.repeat(np.array([d.array.record.member for d in members], object), counts),
            ),
            "date": (
                "day",
                [10000 * d.year + 100 * d.month + d.day for d in np.concatenate(dates)],
                {"format": "YYYYMMDD"},
            ),
        },
    )
    if observation:
        table.coords["observation"] = (
            "day",
            np.repeat([observation[name] for name in names], counts),
        )
    return table
