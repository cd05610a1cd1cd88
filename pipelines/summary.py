"""Short tables of the headline numbers, for the terminal and the notebook."""

from typing import TYPE_CHECKING

import pandas as pd

from earthmark.pipelines.diagnostics import diagnostics

if TYPE_CHECKING:
    from earthmark.pipelines.results import Results

_EXPERIMENT = ["case", "classifier", "preprocessing"]
_LABELS = [*_EXPERIMENT, "dataset", "member", "reference", "variable", "region", "season"]


def summarise(results: "Results") -> dict[str, pd.DataFrame]:
    rows = {d.title: results.rows(name, **d.headline) for name, d in diagnostics().items()}
    rows["Stability"] = _members(results.metrics)
    rows["Sea-level pressure by a network"] = results.rows("psl_network")
    rows["Fingerprint"] = _experiments(results.rows("fingerprint"))
    tables = {title: _pivot(own) for title, own in rows.items() if len(own)}
    return tables | ({"Ranks": ranks} if len(ranks := _headline_ranks(results.ranks)) else {})


def _members(rows: pd.DataFrame) -> pd.DataFrame:
    """Those that failed come first."""
    rows = rows[(rows.diagnostic == "stability") & (rows.variable == "all")]
    failed = (rows.statistic == "unstable_from").groupby([rows.dataset, rows.member])
    order = failed.transform("any").sort_values(ascending=False, kind="stable").index
    return rows.loc[order].query("member != 'mean'")


def _experiments(rows: pd.DataFrame) -> pd.DataFrame:
    """The skill of each classifier; or every row, if these are of `earthmark classify`."""
    if "all" not in set(rows.dataset):
        return rows
    rows = rows[(rows.dataset == "all") & rows.statistic.str.endswith(".balanced_accuracy")]
    rows = rows[~rows.case.str.startswith("region")].sort_values(
        "case", key=lambda case: case != "later_years", kind="stable"
    )
    parts = rows.statistic.str.split(".").str
    rows = rows.assign(classifier=parts[0], preprocessing=parts[1], statistic=parts[2])
    ends = (rows.assign(statistic=end, value=rows[end]) for end in ("low", "high"))
    return pd.concat([rows, *ends], ignore_index=True).dropna(subset="value")


def _headline_ranks(ranks: pd.DataFrame) -> pd.DataFrame:
    ranks = ranks[
        ranks.statistic.isin([d.grade.statistic for d in diagnostics().values() if d.grade])
        & ~ranks.region.isin(["NHEX", "SHEX", "TROPICS"])
        & ~ranks.season.isin(["mam", "jja", "son"])
    ]
    ranks = ranks.assign(rank=ranks["rank"].astype(str) + " of " + ranks.of.astype(str))
    place = ["dataset", "reference", "variable", "region", "season", "statistic"]
    turn = ranks.groupby("dataset").cumcount().argsort(kind="stable")  # a table may be cut short
    return ranks.iloc[turn][[*place, "rank", "archive", "differences"]]


def _pivot(rows: pd.DataFrame) -> pd.DataFrame:
    """Statistics side by side, beside the columns that tell the rows apart."""
    last = ("-" + rows.end.astype(str)).where((rows.end > rows.start).fillna(False), "")
    years = (rows.start.astype(str) + last).where(rows.start.notna(), "")
    digits = [".2f" if units == "year" else ".3g" for units in rows.units]
    rows = rows.assign(years=years, value=list(map(format, rows.value, digits)))
    if "stability" in set(rows.diagnostic):
        rows = rows.assign(variable="")
    else:
        rows = rows.assign(member="", value=rows.value + (" " + rows.units).replace(" 1", ""))
        rows = rows.iloc[(rows.dataset == rows.reference).argsort(kind="stable")]  # models first
    always = _EXPERIMENT if "classifier" in rows else ["dataset", "reference", "variable"]
    labels = [name for name in _LABELS if name in rows and rows[name].any()]
    index = [name for name in labels if name in always or rows[name].nunique() > 1]
    index += ["years"] * bool(years.any())
    table = rows.pivot_table("value", index, "statistic", "first", sort=False)
    return table.fillna("").reset_index().rename_axis(columns=None)
