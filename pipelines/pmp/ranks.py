"""Where a model stands among the models of PMP's archive."""

import re

import numpy as np
import pandas as pd

from earthmark.averages import MIN_COVERAGE
from earthmark.pipelines.pmp.archive import KEYS
from earthmark.variables import split_level

COLUMNS = ["dataset", "reference", *KEYS, "value", "rank", "of", "archive", "differences"]
# The seasons in which our definition is the archive's. PMP weighs the months of the mean climate's
# seasons wrongly, and drops the MJO's last summer.
RANKED_SEASONS = {"mean_climate": "ann", "mjo": "ndjfma"}
WHOLE = 0.99  # of a region's area. A grid may stop a few degrees short of the poles
_CONTEST = ["archive", *KEYS]


def shortfall(rows: pd.DataFrame) -> pd.Series:
    """How far each `value` is from perfect. It is missing for a statistic with no perfect value.

    A ratio is perfect at its reference's `observed` one, or at 1 if there is none.
    """
    kinds = [
        rows.statistic.isin(["stdv_pc_ratio_to_obs", "east_west_power_ratio"]),
        rows.statistic.isin(["cor", "cor_xy"]),
        rows.statistic.str.startswith(("rms", "mae", "bias")),
    ]
    ratios = (rows.value / rows.observed.fillna(1)).clip(1e-300)
    distances = [abs(np.log(ratios)), -rows.value, abs(rows.value)]
    return pd.Series(np.select(kinds, distances, np.nan), rows.index)


def rank(rows: pd.DataFrame, archive: pd.DataFrame) -> pd.DataFrame:
    """Rank one row for each model among each archive. An archived model counts as the mean of its
    members, and the study's other models do not count.

    `rows` say which `observed` number and which `reference_years` each was compared with.
    """
    archive = archive[
        archive.season == archive.diagnostic.map(RANKED_SEASONS).fillna(archive.season)
    ]
    is_reference = archive.dataset == archive.reference
    runs = archive[~is_reference]
    observed = archive[is_reference].groupby(_CONTEST).value.mean().rename("observed")
    rivals = runs.groupby([*_CONTEST, "dataset"], as_index=False).value.mean()
    rivals = rivals.merge(observed.reset_index(), "left", _CONTEST)
    rivals = rivals.assign(rival=shortfall(rivals)).dropna(subset="rival")
    is_comparable = (rows.diagnostic != "mean_climate") | _covers_region(rows)
    ours = rows[(rows.dataset != rows.reference) & is_comparable].merge(
        rivals[_CONTEST].drop_duplicates()
    )
    if ours.empty:
        return pd.DataFrame(columns=COLUMNS).astype({"statistic": "str"})
    pairs = ours[_CONTEST].assign(own=shortfall(ours), row=ours.index).merge(rivals)
    beaten = (pairs.rival < pairs.own).groupby(pairs.row)
    ours = ours.assign(rank=beaten.sum() + 1, of=beaten.size() + 1).merge(_practices(runs))
    ours["differences"] = list(map(_differences, ours.itertuples()))
    return ours.sort_values(_CONTEST, kind="stable", ignore_index=True)[COLUMNS]


def _covers_region(rows: pd.DataFrame) -> pd.Series:
    """Whether each error of the mean climate is of its whole region, as the archive's are.

    The other diagnostics refuse data that do not cover their box.
    """
    of_globe = rows[["coverage", "reference_coverage"]].min(axis=1)
    is_level = rows.variable.map(lambda name: split_level(name)[1] is not None).astype(bool)
    # Results of format 1 may not tell the coverage of each region.
    of_region = rows.of_region.fillna(of_globe.where(~is_level, 1))
    return (of_region >= WHOLE) & (of_globe >= MIN_COVERAGE)


def _practices(runs: pd.DataFrame) -> pd.DataFrame:
    """The commonest reference and years in each contest."""
    practices = runs.groupby(_CONTEST).years.nunique().rename("spans").reset_index()
    for name in ("reference", "reference_years", "years"):
        counts = runs.groupby([*_CONTEST, name], as_index=False).size()
        commonest = counts.sort_values("size", ascending=False, kind="stable")
        commonest = commonest.drop_duplicates(_CONTEST).rename(columns={name: f"their_{name}"})
        practices = practices.merge(commonest.drop(columns="size"))
    return practices


def _differences(row: pd.Series) -> str:
    """What the archive did otherwise than this study."""
    reference, observed, years = row.their_reference, row.their_reference_years, row.their_years
    ours = "" if pd.isna(row.start) else f"{row.start}-{row.end}"
    differences = []
    if _plain(reference) != _plain(row.reference) or observed != row.reference_years:
        differences.append(f"against {reference or 'an unstated reference'} {observed}".strip())
    if years != ours or not years:
        differences.append(f"models over {'mostly ' * (row.spans > 1)}{years or 'unstated years'}")
    return "; ".join(differences)


def _plain(name: str) -> str:
    return re.sub(r"\W|_", "", name).lower()
