"""An ensemble's own numbers and fields, from those of its members."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import pandas as pd
import xarray as xr

from earthmark.periods import Years
from earthmark.pipelines.diagnostics import Metric, Scores

LONG_SPAN = 10  # years


def years_of_the_mean(spans: Sequence[Years]) -> set[int]:
    """The years that a member must have to count in the mean: those of the longest span.

    Members may start some days apart, so the first year of a long span is not demanded.
    """
    counts = Counter(spans)
    longest = max(counts, key=lambda years: (len(years), counts[years]))
    return set(longest[1:] if len(longest) >= LONG_SPAN else longest)


def least_coverage(members: Sequence[Scores]) -> dict[str, list[float]]:
    """For each region, the least of the members' `Coverage`."""
    regions = {region: None for scores in members for region in scores.coverage}
    shares = ([s.coverage[region] for s in members if region in s.coverage] for region in regions)
    return {region: np.min(own, 0).tolist() for region, own in zip(regions, shares, strict=True)}


def join_members(members: Mapping[str, xr.Dataset]) -> xr.Dataset:
    """The fields that all members have, along `member`. The reference's are kept once."""
    first, *others = members.values()
    shared = [name for name in first.data_vars if all(name in other for other in others)]
    return xr.concat(
        [fields.drop_vars(set(fields.data_vars) - set(shared)) for fields in members.values()],
        pd.Index(list(members), name="member", dtype=object),
        data_vars=[name for name in shared if not str(name).startswith("reference")],
        coords="minimal",
        compat="override",
        join="outer",
    )


def mean_of_members(members: Sequence[Scores]) -> Iterator[Metric]:
    """The mean of the members' numbers, for each number that all of them have.

    Their replicates leave out the same years, so the mean of those is a replicate of the mean.
    Bounds that a diagnostic gives by itself are averaged, which can only err on the wide side.
    """
    tables = [{m[:3]: m for m in scores.metrics if not m.of_reference} for scores in members]
    for place, first in tables[0].items():
        if all(place in table for table in tables):
            rows = [(table[place].value, *table[place].replicates) for table in tables]
            if any(math.isnan(row[0]) for row in rows):
                yield Metric(*place, math.nan)
                continue
            value, *replicates = (
                math.fsum(column) / len(rows) for column in zip(*rows, strict=True)
            )
            bounds = None
            if first.bounds:
                low, high = np.mean([t[place].bounds or (np.nan, np.nan) for t in tables], 0)
                bounds = float(low), float(high)
            yield first._replace(value=value, replicates=replicates, bounds=bounds)
