"""The days that classifiers are trained on and scored on."""

import math
import zlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from earthmark.calendars import Slots
from earthmark.errors import Unsuitable
from earthmark.grids import COMMON_GRID
from earthmark.periods import Years, common, spell
from earthmark.pipelines.arrays import Array
from earthmark.pipelines.cluster import Cluster
from earthmark.pipelines.fingerprint.cast import Actor, Cast
from earthmark.pipelines.fingerprint.days import Days, cycle_of, sound_days, write_days
from earthmark.pipelines.ingest import Holdings
from earthmark.pipelines.ledger import Ledger
from earthmark.pipelines.reduce import reduce_all
from earthmark.regions import Mask, is_land

DAYS_PER_CLASS = 8600  # the paper's 43 models × 200 days, and 4 observational datasets × 2,150

Roster = Mapping[Array, Actor]


@dataclass(frozen=True)
class Material:
    """For one preprocessing: a draw from the training years, and all of each test period."""

    preprocessing: str
    mask: Mask
    cycle_years: int
    training: dict[Days, Actor]
    tests: dict[Years, dict[Days, Actor]]

    @property
    def days(self) -> list[Days]:
        return [*self.training, *(days for test in self.tests.values() for days in test)]


def prepare(cast: Cast, holdings: Holdings, cluster: Cluster, ledger: Ledger) -> list[Material]:
    """Write the anomalies. Every fit needs all of them, so a failure here ends the experiments."""
    roster = {
        array: actor for actor in cast.actors for array in actor.members if array in holdings.sound
    }
    training = {
        array: years
        for array, actor in roster.items()
        if actor.trained and (years := cast.training_years(holdings.months(array)))
    }
    if {roster[array].observation for array in training} != {True, False}:
        raise Unsuitable("a model and an observation must have a sound year to train on.")
    validity = [cycle_of(array, years, holdings) for array, years in training.items()]
    _raise_first(reduce_all(validity, holdings, cluster, ledger))
    mask = ~is_land(COMMON_GRID)
    for reduction in validity:
        mask &= holdings.store.load(reduction.key)["mean"].notnull().all("day").values
    if not mask.any():
        raise Unsuitable("no ocean cell has values on every training day of every dataset.")
    materials = [
        _material(cast, preprocessing, mask, roster, training, holdings, ledger)
        for preprocessing in cast.settings.preprocessing
    ]
    wanted = [days for material in materials for days in material.days]
    known = {reduction.key for reduction in validity}
    cycles = [days.cycle for days in wanted if days.cycle and days.cycle.key not in known]
    _raise_first(reduce_all(cycles, holdings, cluster, ledger))
    _raise_first(write_days(wanted, holdings, cluster, ledger))
    return materials


def _raise_first(errors: Mapping[str, BaseException]) -> None:
    for error in errors.values():
        raise error


def _material(
    cast: Cast,
    preprocessing: str,
    mask: Mask,
    roster: Roster,
    training: dict[Array, Years],
    holdings: Holdings,
    ledger: Ledger,
) -> Material:
    # A cycle from fewer years leaves anomalies of another variance, which a network can read. So
    # all take as many years as the shortest dataset has, and are trained on those years alone.
    trained = {roster[array] for array in training}
    count = min(max(len(training.get(array, ())) for array in actor.members) for actor in trained)
    if deseasonalised := preprocessing == "seasonal_cycle":
        training = {
            array: years[-count:] for array, years in training.items() if len(years) >= count
        }

    def days(array: Array, slots: Slots, scored: Years = ()) -> Days:
        years = cast.training_years(holdings.months(array))[-count:]
        if deseasonalised and (len(years) < count or common(years, scored)):
            years = tuple(sorted({*years, *scored}))
            note = (
                f"short record: its seasonal cycle is from {spell(years)}, and the others' "
                f"from {count} training years"
            )
            ledger.note(array.dataset, f"fingerprint {array.record.member}", note)
        cycle = cycle_of(array, years, holdings) if deseasonalised else None
        return Days.of(array, slots, mask, cycle, bool(scored), holdings)

    tests: dict[Years, dict[Days, Actor]] = {period: {} for period in cast.settings.test}
    for array, actor in roster.items():
        for period, years in cast.test_periods(actor, holdings.months(array)).items():
            tests[period][days(array, sound_days(array, years, holdings), years)] = actor
    drawn = _draw(training, roster, cast.settings.seed, holdings)
    return Material(
        preprocessing, mask, count, {days(a, slots): roster[a] for a, slots in drawn}, tests
    )


def _draw(
    training: dict[Array, Years], roster: Roster, seed: int, holdings: Holdings
) -> Iterator[tuple[Array, Slots]]:
    """Days without replacement: equally many from each dataset of a class, and from its members."""
    actors = {roster[array] for array in training}
    for array, years in training.items():
        actor = roster[array]
        peers = sum(other.observation == actor.observation for other in actors)
        share = math.ceil(
            DAYS_PER_CLASS / peers / sum(member in training for member in actor.members)
        )
        pool = sound_days(array, years, holdings)
        rng = np.random.default_rng(
            [seed, zlib.crc32(f"{actor.name} {array.record.member}".encode())]
        )
        yield array, np.sort(rng.permutation(pool)[:share])
