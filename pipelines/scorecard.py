"""The scorecard: for each model and diagnostic, one number that stands for the rest.

A diagnostic's `Grade` picks some rows of `metrics.csv`, the *cases*: a statistic for each variable,
region and season. A cell shows the model's middle case and their range. So it is always a number
that can be looked up, and one wild case does not decide it.
"""

import statistics
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from earthmark.pipelines.diagnostics import Diagnostic, diagnostics

if TYPE_CHECKING:
    from earthmark.pipelines.results import Results

CASE = ["diagnostic", "reference", "variable", "region", "season"]
_COLUMNS = [*CASE, "dataset", "statistic", "value", "units", "distance", "caveat"]
_COLUMNS += ["standing", "rivals", "rival", "usual", "rank", "of", "archive"]


def graded_cases(results: "Results") -> pd.DataFrame:
    """Every case of every model, with how it stands.

    `distance` from an ideal of 0 is |x|. From 1 it is 1 − x, with 1/x for an x above 1, so that
    half and double are equally far. Of the other models that have the case, the `rivals`, the
    middle one by that distance is the `rival`, and has the `usual` value. A case with a `caveat`
    is compared with no other.
    """
    tables = [_cases(results, diagnostic) for diagnostic in diagnostics().values()]
    if not (tables := [table for table in tables if len(table)]):
        return pd.DataFrame(columns=_COLUMNS)
    cases = pd.concat(tables, ignore_index=True)
    years = (cases.end - cases.start + 1).astype(float)
    short = 2 * years < years.groupby([cases[name] for name in CASE]).transform("median")
    cases["caveat"] = np.select(
        [cases.is_partial, short], ["part of the globe", "short record"], ""
    )
    alike = cases[cases.caveat == ""].groupby([*CASE, "levels"], dropna=False)
    standings = [row for _, peers in alike if len(peers) > 1 for row in _standings(peers)]
    columns = ["index", "standing", "rivals", "rival", "usual"]
    cases = cases.join(pd.DataFrame(standings, columns=columns).set_index("index"))
    crowds = pd.concat([results.crowd(name) for name in cases.diagnostic.unique()])
    ranks = results.ranks.merge(crowds[["diagnostic", "archive"]].drop_duplicates())
    place = [*CASE, "dataset", "statistic"]
    cases = cases.merge(ranks[[*place, "rank", "of", "archive"]], "left", place)
    return cases[_COLUMNS].astype(dict.fromkeys(["standing", "usual", "rank", "of"], float))


def _standings(peers: pd.DataFrame) -> Iterator[tuple]:
    """(d − m) / (d + m + slight), with m the others' median distance. Below 0 is better."""
    rows = list(peers.sort_values("distance", kind="stable").itertuples())
    for row in rows:
        others = [other for other in rows if other is not row]
        median = statistics.median(other.distance for other in others)
        standing = (row.distance - median) / (row.distance + median + row.slight)
        # Of two in the middle, the one that makes the contrast no larger than it is.
        rival = others[(len(others) - (standing < 0)) // 2]
        yield row.Index, standing, len(others), rival.dataset, rival.value


def _cases(results: "Results", diagnostic: Diagnostic) -> pd.DataFrame:
    if not (grade := diagnostic.grade):
        return pd.DataFrame()
    rows = results.rows(diagnostic.name, statistic=[grade.statistic, grade.per], **grade.where)
    if rows.empty:
        return rows
    rows = results.beside_observed(rows) if grade.beside_observed else results.with_basis(rows)
    cases = rows[(rows.statistic == grade.statistic) & rows.dataset.isin(results.judged)]
    if grade.per:
        scales = rows[rows.statistic == grade.per][[*CASE, "dataset", "value"]]
        cases = cases.merge(scales.rename(columns={"value": "scale"}))
        cases = cases.assign(value=cases.value / cases.scale, units="1")
    if grade.beside_observed:
        combine = np.divide if grade.ideal else np.subtract
        cases = cases.assign(value=combine(cases.value, cases.observed))
    cases = cases[np.isfinite(cases.value)]
    x = cases.value / (grade.ideal or 1)
    distance = 1 - x.where(x <= 1, 1 / x) if grade.ideal else abs(x)
    return cases.assign(distance=distance, slight=grade.slight)


def cells(cases: pd.DataFrame) -> pd.DataFrame:
    """The middle case of each model and diagnostic by its value; of two, the higher.

    `standing` and `rank` are the middle ones too, and so may be those of other cases. A cell has
    no standing unless half of its cases have one.
    """
    cell = ["dataset", "diagnostic"]

    def middle(by: pd.Series, *kept: str) -> pd.DataFrame:
        groups = cases.loc[by.dropna().sort_values(kind="stable").index].groupby(cell, sort=False)
        chosen = groups.cumcount() == groups.value.transform("size") // 2
        return cases.loc[chosen.index[chosen], [*cell, *kept]]

    compared = cases.standing.notna().groupby([cases[name] for name in cell]).transform("mean")
    return (
        cases.groupby(cell, sort=False, as_index=False)
        .value.agg(cases="size", lowest="min", highest="max")
        .merge(middle(cases.value, *CASE[1:], "statistic", "value", "units", "caveat"))
        .merge(middle(cases.standing[compared >= 0.5], "standing"), "left")
        .merge(middle(cases["rank"] / cases.of, "rank", "of", "archive"), "left")
    )


def with_unscored(cells: pd.DataFrame, unscored: Mapping[str, Sequence[str]]) -> pd.DataFrame:
    """The cells, and one with no cases for each graded diagnostic that a model has lost."""
    graded = {name for name, diagnostic in diagnostics().items() if diagnostic.grade}
    lost = [
        {"dataset": dataset, "diagnostic": name, "cases": 0, "value": np.nan}
        for dataset, names in unscored.items()
        for name in names
        if name in graded
    ]
    return (
        pd.DataFrame([*cells.to_dict("records"), *lost], columns=cells.columns) if lost else cells
    )


def survivors(results: "Results") -> pd.DataFrame:
    """For each model, its `members` and how many of them are `stable`."""
    rows = results.metrics
    rows = rows[(rows.diagnostic == "stability") & (rows.statistic == "stable")]
    members = rows[rows.member != "mean"].groupby("dataset", sort=False).value
    return members.agg(members="size", stable="sum").astype(int)


def fingerprint_verdicts(results: "Results") -> pd.DataFrame:
    """For each model, the share of its days that pass for observed, and what follows from that.

    It is the study's first classifier that speaks, on its first preprocessing and test period, and
    with the model's family withheld if that was tried. One that does no better than chance on the
    datasets that it was trained for gives no verdict.
    """
    rows = results.rows("fingerprint")
    rows = rows[rows.case.isin(["family_withheld", "later_years", ""])]
    rows = rows.assign(method=rows.statistic.str.replace(r"\.?\w+$", "", regex=True))
    rows = rows[rows.method.isin(rows.method[:1])].sort_values(["case", "start"], kind="stable")
    skill = rows[rows.statistic.str.endswith("balanced_accuracy")].drop_duplicates("case")
    shares = rows[rows.statistic.str.endswith("share_called_observation")]
    shares = shares[shares.dataset.isin(results.models)].drop_duplicates("dataset")
    shares = shares.assign(skill=shares.case.map(skill.set_index("case").value))
    verdict = np.select(
        [
            shares.case.isin(skill.case[~(skill.low > 0.5)]),
            shares.high.fillna(shares.value) < 0.5,
            shares.low.fillna(shares.value) > 0.5,
        ],
        ["no verdict", "told apart", "passes"],
        "unclear",
    )
    return shares.assign(verdict=verdict).set_index("dataset")
