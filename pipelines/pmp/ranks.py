"""Where a model stands among the models of PMP's archive."""

import re

import numpy as np
import pandas as pd

from earthmark.periods import spell
from earthmark.pipelines.pmp.archive import KEYS

COLUMNS = ["dataset", "reference", *KEYS, "value", "rank", "of", "archive", "differences"]
# The seasons in which our definition is the archive's. PMP weighs the months of the mean climate's
# seasons wrongly, and drops the MJO's last summer.
RANKED_SEASONS = {"mean_climate": ["ann"], "mjo": ["ndjfma"]}


def shortfall(statistic: str, values: pd.Series, observed: float = 1) -> pd.Series | None:
    """How far from perfect, for the statistics that have a perfect value."""
    if statistic in ("stdv_pc_ratio_to_obs", "east_west_power_ratio"):
        return abs(np.log(values / observed))
    if statistic in ("cor", "cor_xy"):
        return -values
    return abs(values) if statistic.startswith(("rms", "mae", "bias")) else None


def rank(rows: pd.DataFrame, archive: pd.DataFrame) -> pd.DataFrame:
    """Rank one row for each model among each archive. An archived model counts as the mean of its
    members, and the study's other models do not count.
    """
    seasons = [
        s in RANKED_SEASONS.get(d, [s])
        for d, s in zip(archive.diagnostic, archive.season, strict=True)
    ]
    ours = dict(iter(rows.groupby(KEYS)))
    ranked = []
    for (name, *key), theirs in archive[np.array(seasons, bool)].groupby(["archive", *KEYS]):
        if (mine := ours.get(tuple(key))) is None:
            continue
        is_reference = theirs.dataset == theirs.reference
        crowd = theirs[~is_reference].groupby("dataset").value.mean()
        rivals = shortfall(
            key[-1], crowd, theirs[is_reference].value.mean() if is_reference.any() else 1
        )
        observations = mine[mine.dataset == mine.reference]
        for row in mine[mine.dataset != mine.reference].itertuples() if rivals is not None else ():
            # The reference has a row for each span that some model was compared over.
            spans = [
                spell(range(start, end + 1))
                for start, end in zip(observations.start, observations.end, strict=True)
            ]
            observed = observations[
                (observations.dataset == row.reference) & np.isin(spans, row.reference_years)
            ]
            own = shortfall(
                key[-1], pd.Series(row.value), observed.value.mean() if len(observed) else 1
            )
            place = 1 + int((rivals < own.item()).sum())  # type: ignore[union-attr]
            ranked.append(
                (
                    row.dataset,
                    row.reference,
                    *key,
                    row.value,
                    place,
                    len(crowd) + 1,
                    name,
                    _differences(row, theirs),
                )
            )
    return pd.DataFrame(ranked, columns=COLUMNS)


def _differences(row: pd.Series, theirs: pd.DataFrame) -> str:
    """What the archive did otherwise than this study."""
    models = theirs[theirs.dataset != theirs.reference]
    reference, observed, years = (
        models[name].mode()[0] for name in ("reference", "reference_years", "years")
    )
    ours = "" if pd.isna(row.start) else f"{row.start}-{row.end}"
    differences = []
    if _plain(reference) != _plain(row.reference) or observed != row.reference_years:
        differences.append(f"against {reference or 'an unstated reference'} {observed}".strip())
    if years != ours or not years:
        differences.append(
            f"models over {'mostly ' * (models.years.nunique() > 1)}{years or 'unstated years'}"
        )
    return "; ".join(differences)


def _plain(name: str) -> str:
    return re.sub(r"\W|_", "", name).lower()
