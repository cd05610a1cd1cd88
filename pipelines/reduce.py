"""One pass over each stored array, for all the statistics that anyone wants of it."""

import functools
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

import xarray as xr
from distributed import Future

from earthmark.folders import concurrently
from earthmark.periods import Years, common, spell
from earthmark.pipelines.arrays import Array, Months, years_with_data
from earthmark.pipelines.cluster import Cluster
from earthmark.pipelines.ingest import Holdings
from earthmark.pipelines.ledger import Ledger
from earthmark.pipelines.statistics import Statistic, with_land
from earthmark.store import Store, make_key


@dataclass(frozen=True)
class Reduction:
    """A statistic of some years of an array."""

    statistic: Statistic
    array: Array
    years: Years
    land: Array | None
    key: str
    without: Months = frozenset()  # which the other side lacks

    @classmethod
    def of(
        cls,
        statistic: Statistic,
        array: Array,
        years: Years,
        holdings: Holdings,
        land: Array | None = None,
        without: Months = frozenset(),
    ) -> Self:
        if statistic.keeps_time:
            years = common(years_with_data(holdings.months(array)), holdings.wanted[array] or None)
        land = land if statistic.uses_land else None
        inputs = holdings.identity(array, years, without), land and holdings.identity(land, ())
        name = f"statistics/{type(statistic).__name__}_{array.record.variable}"
        key = make_key(name, statistic, statistic.version, years, inputs)
        return cls(statistic, array, years, land, key, without)

    def lazy(self, holdings: Holdings) -> xr.Dataset:
        field = holdings.field(self.array, self.years, self.without)
        if self.statistic.uses_land:
            field = with_land(field, holdings.field(self.land, ()) if self.land else None)
        return self.statistic.reduce(field)

    def __str__(self) -> str:
        return (
            f"{type(self.statistic).__name__} of {self.array} "
            f"{spell(self.years) if self.years else ''}"
        ).strip()


def reduce_all(
    reductions: Iterable[Reduction], holdings: Holdings, cluster: Cluster, ledger: Ledger
) -> dict[str, BaseException]:
    """Compute and store the reductions that the store lacks. Returns the errors, by key."""
    store = holdings.store
    by_array = defaultdict(list)
    distinct = {reduction.key: reduction for reduction in reductions}
    for reduction, mark in zip(distinct.values(), store.marks(distinct).values(), strict=True):
        if mark:
            ledger.add("reduce", str(reduction), "reused")
        else:
            by_array[reduction.array].append(reduction)

    def launch(together: list[Reduction]) -> Future:
        # One graph for all of them, so that each stored chunk is read once.
        results = cluster.client.compute([reduction.lazy(holdings) for reduction in together])
        keys = [reduction.key for reduction in together]
        return cluster.client.submit(functools.partial(_save, store, keys), results, pure=False)

    def width(together: list[Reduction]) -> float:
        return max(
            1, sum(block.source_bytes for block in holdings.blocks[together[0].array]) / 2**28
        )

    errors = {}
    jobs = sorted(by_array.values(), key=width, reverse=True)
    for together, outcome in cluster.run("Reducing", jobs, launch, width):
        for reduction in together:
            if isinstance(outcome, BaseException):
                errors[reduction.key] = outcome
                ledger.stopped("reduce", str(reduction), outcome)
            else:
                ledger.add("reduce", str(reduction), "done")
    return errors


def _save(store: Store, keys: list[str], statistics: list[xr.Dataset]) -> None:
    list(
        concurrently(store.url, lambda pair: store.save(*pair), zip(keys, statistics, strict=True))
    )
