"""From daily probabilities to numbers. Intervals come from leaving out one month at a time."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
import xarray as xr
from scipy.special import logit

from earthmark.grids import Floats
from earthmark.models.samples import Integers
from earthmark.pipelines import jackknife
from earthmark.pipelines.diagnostics import Metric
from earthmark.pipelines.fingerprint.days import Days

POOLED_DAYS = (1, 2, 5, 10, 20, 45, 90, 180, 360)
SURE = 0.95  # the accuracy that counts as a verdict
RUNS = 4  # a record must hold this many runs of pooled days, end to end
BINS = 10


@dataclass(frozen=True, eq=False)
class Outcome:
    """What a classifier made of one member's days. Days that it could not score are left out."""

    dataset: str
    member: str
    slots: Integers
    months: Integers
    probabilities: Floats  # (day, class)
    observed: Floats  # the probability of being an observation
    labels: Integers | None  # the true classes, if known
    dates: Integers

    @classmethod
    def of(
        cls,
        days: Days,
        probabilities: Floats,
        observations: Sequence[bool],
        labels: Integers | None,
    ) -> Self:
        scored = ~np.isnan(probabilities[:, 0])
        slots, p = days.slots[scored], probabilities[scored]
        months = days.array.timeline.months(days.slots)[scored]
        truth = None if labels is None else labels[scored]
        observed = p[:, list(observations)].sum(1)
        return cls(
            days.array.dataset,
            days.array.record.member,
            slots,
            months,
            p,
            observed,
            truth,
            days.dates[scored],
        )

    @property
    def years(self) -> tuple[int, ...]:
        return tuple(np.unique(self.months // 12).tolist())

    @property
    def right(self) -> Floats:
        return (self.probabilities.argmax(1) == self.labels).astype(float)

    def within(self, years: Sequence[int]) -> "Outcome":
        keep = np.isin(self.months // 12, years)
        arrays = self.slots, self.months, self.probabilities, self.observed, self.labels, self.dates
        return Outcome(self.dataset, self.member, *(None if x is None else x[keep] for x in arrays))  # type: ignore[arg-type]


def _share(
    name: str, outcomes: Sequence[Outcome], values: Sequence[Floats], weights: Floats
) -> Metric:
    """Σ weight · (mean over an outcome's days), with its replicates."""
    kept = jackknife.leave_out(*(outcome.months for outcome in outcomes))
    means = [
        np.r_[x.mean(), jackknife.means(x, keep)] for x, keep in zip(values, kept, strict=True)
    ]
    value, *replicates = weights @ np.array(means)
    return Metric("", "ann", name, value, replicates=replicates, scale="share")


def of_members(outcomes: Sequence[Outcome]) -> Iterator[Metric]:
    """The mean of the numbers of a dataset's members, or those of one."""
    even = np.full(len(outcomes), 1 / len(outcomes))
    yield Metric("", "ann", "median_probability", even @ [np.median(o.observed) for o in outcomes])
    yield _share(
        "share_called_observation", outcomes, [(o.observed > 0.5) * 1.0 for o in outcomes], even
    )
    if outcomes[0].labels is not None:
        yield _share("accuracy", outcomes, [outcome.right for outcome in outcomes], even)


def dataset_weights(outcomes: Sequence[Outcome]) -> Floats:
    """Each dataset counts the same, however many members it has."""
    _, dataset, members = np.unique(
        [o.dataset for o in outcomes], return_inverse=True, return_counts=True
    )
    return 1 / members[dataset] / members.size


def day_weights(outcomes: Sequence[Outcome]) -> list[Floats]:
    """Weights that sum to 1, and to the same in every class that occurs."""
    weights = [
        np.full(o.slots.size, w / o.slots.size)
        for o, w in zip(outcomes, dataset_weights(outcomes), strict=True)
    ]
    totals = np.bincount(
        np.concatenate([np.asarray(o.labels) for o in outcomes]), np.concatenate(weights)
    )
    return [
        w / totals[o.labels] / np.count_nonzero(totals)
        for o, w in zip(outcomes, weights, strict=True)
    ]


def of_experiment(outcomes: Sequence[Outcome]) -> Iterator[Metric]:
    """All but the plain accuracy weigh the classes equally, and need two of them."""
    rights = [outcome.right for outcome in outcomes]
    yield _share("accuracy", outcomes, rights, dataset_weights(outcomes))
    labels = np.concatenate([np.asarray(outcome.labels) for outcome in outcomes])
    if np.unique(labels).size < 2:
        return
    weights = day_weights(outcomes)
    totals = np.array([w.sum() for w in weights])
    # Half the sum over the classes, which for two is the usual (p − truth)².
    briers = [
        ((o.probabilities - np.eye(o.probabilities.shape[1])[o.labels]) ** 2).sum(1) / 2
        for o in outcomes
    ]
    for name, values in (("balanced_accuracy", rights), ("brier_score", briers)):
        yield _share(
            name, outcomes, [x * w / w.mean() for x, w in zip(values, weights, strict=True)], totals
        )
    confidence = np.concatenate([outcome.probabilities.max(1) for outcome in outcomes])
    gaps = np.bincount(
        (confidence * 2 * BINS).astype(int),
        np.concatenate(weights) * (np.concatenate(rights) - confidence),
    )
    yield Metric("", "ann", "calibration_error", abs(gaps).sum())


def of_control(outcomes: Sequence[Outcome]) -> Iterator[Metric]:
    """With shuffled labels chance strikes once for each year of a dataset: those are blocks."""
    blocks = pd.DataFrame(
        [
            (o.dataset, year, np.asarray(one.labels)[0], one.right.mean())
            for o in outcomes
            for year in o.years
            for one in [o.within([year])]
        ],
        columns=["dataset", "year", "label", "right"],
    )
    blocks = blocks.groupby(["dataset", "year"], as_index=False).mean()
    if blocks.label.nunique() < 2:
        return
    (kept,) = jackknife.leave_out(np.arange(len(blocks)))
    value, *replicates = (
        some.groupby("label").right.mean().mean()
        for some in (blocks, *(blocks[keep] for keep in kept))
    )
    # The blocks are of several datasets, and each drew its label by itself: they have no memory.
    bounds = jackknife.interval(value, replicates, "share", in_order=False)
    yield Metric("", "ann", "balanced_accuracy", value, bounds=bounds)


def pooled_accuracy(outcome: Outcome, length: int) -> float:
    """The share of all runs of `length` consecutive days whose mean log-odds are right."""
    if outcome.slots.size < length:
        return np.nan
    totals = np.r_[0, logit(outcome.observed.clip(1e-9, 1 - 1e-9)).cumsum()]
    unbroken = (
        outcome.slots[length - 1 :] - outcome.slots[: outcome.slots.size - length + 1] == length - 1
    )
    called = (totals[length:] - totals[:-length] > 0)[unbroken]
    return float(np.mean(called == np.asarray(outcome.labels)[0])) if called.size else np.nan


def days_to_verdict(outcomes: Sequence[Outcome], rivals: Sequence[Outcome]) -> Iterator[Metric]:
    """Of one dataset, given the `rivals` of the other class.

    Pooling turns the least lean of a classifier into certainty, even on noise. So a verdict needs
    the rivals to be told as surely, and a record that holds several runs.
    """
    lengths = [n for n in POOLED_DAYS if RUNS * n <= min(o.slots.size for o in outcomes)]
    verdict, holds = np.nan, bool(rivals)
    for length in reversed(lengths):
        own, others = (_mean_pooled_accuracy(side, length) for side in (outcomes, rivals))
        yield Metric("", "ann", f"accuracy_over_{length}_days", own)
        holds = holds and not (own < SURE or others < SURE)
        if holds and own >= SURE and others >= SURE:
            verdict = length
    yield Metric("", "ann", "days_to_verdict", verdict, "day")


def _mean_pooled_accuracy(outcomes: Sequence[Outcome], length: int) -> float:
    if not outcomes:
        return np.nan
    return float(dataset_weights(outcomes) @ [pooled_accuracy(o, length) for o in outcomes])


def daily_table(outcomes: Sequence[Outcome]) -> xr.Dataset:
    """One long table, since datasets differ in their calendars and lengths."""
    counts = [outcome.slots.size for outcome in outcomes]
    names = {
        name: np.repeat(np.array([getattr(o, name) for o in outcomes], object), counts)
        for name in ("dataset", "member")
    }
    return xr.Dataset(
        {"probability": ("day", np.concatenate([o.observed for o in outcomes]).astype(np.float32))},
        {name: ("day", values) for name, values in names.items()}
        | {"date": ("day", np.concatenate([o.dates for o in outcomes]), {"format": "YYYYMMDD"})},
    )


def confusion(outcomes: Sequence[Outcome], classes: Sequence[str]) -> xr.Dataset:
    """The share of each dataset's days that is called each class."""
    names = list(dict.fromkeys(outcome.dataset for outcome in outcomes))
    counts = np.zeros((len(names), len(classes)))
    for outcome in outcomes:
        counts[names.index(outcome.dataset)] += np.bincount(
            outcome.probabilities.argmax(1), minlength=len(classes)
        )
    shares = ("truth", "called"), counts / counts.sum(1, keepdims=True)
    return xr.Dataset(
        {"confusion": shares},
        {"truth": np.array(names, object), "called": np.array(classes, object)},
    )
