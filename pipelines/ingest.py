"""Filling the store, and finding out from the values which steps can be trusted."""

import functools
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence, Set
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import xarray as xr

from earthmark.calendars import Slots
from earthmark.errors import SourceError, StorageError, Unsuitable, explain
from earthmark.folders import is_remote
from earthmark.grids import Grid
from earthmark.periods import Years, common, runs, spell
from earthmark.pipelines.arrays import Array, Months, covered_months, covered_steps
from earthmark.pipelines.cluster import Cluster
from earthmark.pipelines.ledger import Ledger, Status
from earthmark.pipelines.spans import Screening, member_of, screen_all
from earthmark.recipes.blocks import IDENTICAL, Block, split_into_blocks
from earthmark.recipes.fields import stored_field
from earthmark.recipes.growth import adopt
from earthmark.recipes.records import Record
from earthmark.recipes.survey import Survey, complete_marks
from earthmark.recipes.weights import weights_key
from earthmark.store import Store
from earthmark.study import Study

Outcome = tuple[Status, str]  # with the reason, if it is a failure


@dataclass
class Holdings:
    """The ingested arrays. Asking about one that failed raises the reason."""

    store: Store
    blocks: dict[Array, list[Block]]
    wanted: Mapping[Array, Set[int]]  # the years to be used; the others are only screened
    failures: dict[Array, str] = field(default_factory=dict)
    surveys: dict[Array, Survey] = field(default_factory=dict)
    screening: Screening = field(default_factory=Screening)
    reused: bool = False  # whether the store had every block

    def __post_init__(self) -> None:
        self.months = functools.cache(self._months)

    @property
    def sound(self) -> dict[Array, Slots]:
        """The steps that may be scored: those of the record, and not of the array."""
        return self.screening.sound

    def _steps(self, array: Array) -> Slots:
        if array in self.failures:
            raise SourceError(self.failures[array])
        if member_of(array) in self.screening.dropped:
            raise Unsuitable(self.screening.dropped[member_of(array)])
        return self.sound[array]

    def can_score(self, array: Array) -> bool:
        return array in self.sound and member_of(array) not in self.screening.dropped

    def _months(self, array: Array) -> Months:
        return covered_months(array.record.timeline, self._steps(array))

    def empty_months(self, array: Array) -> Months:
        """The months that were ingested, and turned out to have too few sound steps."""
        return covered_months(array.record.timeline, self.surveys[array].slots) - self.months(array)

    def slots(self, array: Array) -> Slots:
        """The steps of an array that hold sound values."""
        return covered_steps(array.record.timeline, self._steps(array), array.frequency)

    def grid(self, array: Array) -> Grid:
        """The grid that an array is stored on."""
        return self.blocks[array][0].grid

    def coverage(self, array: Array) -> float:
        """The share of the globe that an array usually has values on."""
        slots, moments, _ = self.surveys[array]
        return float(np.median(moments.coverage[np.isin(slots, self._steps(array))]))

    def gaps(self, array: Array, years: Years, without: Months = frozenset()) -> Slots:
        """The steps of some years that hold no sound values, or lie in the months `without`."""
        steps = array.timeline.steps(years)
        is_gap = ~np.isin(steps, self.slots(array))
        if without:
            is_gap |= np.isin(array.timeline.months(steps), list(without))
        return steps[is_gap]

    def identity(
        self, array: Array, years: Years, without: Months = frozenset()
    ) -> tuple[list[str], Slots]:
        """All that decides the values of `field`, for making keys."""
        inside = (
            b for b in self.blocks[array] if not years or common(years, range(b.first, b.last + 1))
        )
        return [block.key for block in inside], self.gaps(array, years, without)

    def field(self, array: Array, years: Years, without: Months = frozenset()) -> xr.DataArray:
        """Some years of an array, lazily. Its `gaps` are missing."""
        field = stored_field(self.store, self.blocks[array], years)
        if (gaps := self.gaps(array, years, without)).size:
            field = field.where(xr.Variable("time", ~np.isin(array.timeline.steps(years), gaps)))
        return field


def plan_blocks(
    wanted: Mapping[Array, Set[int]], screened: Mapping[Array, Set[int]]
) -> dict[Array, list[Block]]:
    """The blocks of each array. Years that are only `screened` get blocks of their own."""
    blocks = {
        array: split_into_blocks(array.record, array.frequency, tuple(sorted(years)))
        for array, years in wanted.items()
    }
    held: dict[Record, set[int]] = defaultdict(set)
    for array, own in blocks.items():
        held[array.record].update(year for b in own for year in range(b.first, b.last + 1))
    for array, years in screened.items():
        for run in runs(sorted(years - held[array.record])):
            more = split_into_blocks(array.record, array.frequency, run)
            blocks[array] = sorted([*blocks.get(array, []), *more], key=lambda block: block.first)
    return blocks


def fill_store(
    study: Study,
    wanted: Mapping[Array, Set[int]],
    screened: Mapping[Array, Set[int]],
    store: Store,
    cluster: Cluster,
    ledger: Ledger,
) -> Holdings:
    """Ingest the years of arrays that are `wanted`, or only to be `screened`, and screen them."""
    holdings = Holdings(store, plan_blocks(wanted, screened), wanted)
    every_block = {block.key: block for blocks in holdings.blocks.values() for block in blocks}
    for block in every_block.values():
        meshes = {part.piece.layout.plane.mesh for part in block.parts}
        store.used.update(map(weights_key, filter(None, meshes)), filter(None, [block.lineage]))
    marks = _marks(store, every_block)
    missing = [block for key, block in every_block.items() if key not in marks]
    cluster.require_shared(store, (part.url for block in missing for part in block.parts))
    outcomes: dict[str, Outcome] = {}
    for blocks, outcome in cluster.run(
        "Ingesting", _tasks(missing), lambda b: cluster.call(_ingest, store, b)
    ):
        failed = isinstance(outcome, BaseException)
        outcomes |= {b.key: ("failed", explain(outcome)) for b in blocks} if failed else outcome
    marks |= _marks(store, [key for key, (status, _) in outcomes.items() if status != "failed"])
    holdings.reused = not missing

    for array, blocks in holdings.blocks.items():
        for block in blocks:
            status, reason = outcomes.get(block.key, ("reused", ""))
            if block.key not in marks:
                status, reason = "failed", reason or f"{store / block.key} is gone. Run again."
                holdings.failures[array] = reason
            years = spell(range(block.first, block.last + 1)) if block.timeline.dated else ""
            ledger.add("ingest", f"{array} {years}".strip(), status, reason)
        if array not in holdings.failures:
            holdings.blocks[array] = [replace(b, kept_as=marks[b.key][0]) for b in blocks]
            holdings.surveys[array] = Survey.join(Survey.of(b, marks[b.key][1]) for b in blocks)
        if array not in holdings.failures and array in wanted:
            _note_preparation(array, holdings.grid(array), ledger)
    holdings.screening = screen_all(study, holdings.surveys, ledger)
    holdings.failures |= holdings.screening.failures
    return holdings


def _marks(store: Store, keys: Iterable[str]) -> dict[str, tuple[str, dict[str, Any]]]:
    """For each block that the store has, the key that it is under and the mark there."""
    marks = {key: mark for key, mark in store.marks(keys).items() if mark}
    places = {key: mark.get(IDENTICAL, key) for key, mark in marks.items()}
    held = marks | store.marks(set(places.values()) - marks.keys())
    found = {key: (place, held[place] or {}) for key, place in places.items()}
    return {key: (place, mark) for key, (place, mark) in found.items() if "vitals" in mark}


def _tasks(blocks: Sequence[Block]) -> list[list[Block]]:
    """Blocks of one stretch of years whose files lie together share a task.

    The largest go first.
    """
    tasks = defaultdict(list)
    first_reader: dict[str, tuple[str, str]] = {}
    for block in blocks:
        url = block.record.parts[0].url if block.record.parts else ""
        # Members in files of their own get tasks of their own, and those in one file share one.
        owner = first_reader.setdefault(url, (url.rpartition("/")[0], block.record.member))
        tasks[owner, block.record.timeline, block.window].append(block)
    return sorted(tasks.values(), key=lambda task: -sum(block.source_bytes for block in task))


def _ingest(store: Store, blocks: Sequence[Block]) -> dict[str, Outcome]:
    """Run one recipe, and return what became of each block."""
    outcomes: dict[str, Outcome] = {block.key: ("reused", "") for block in blocks}
    try:
        if new := adopt(store, complete_marks(store, blocks)):
            from earthmark.recipes.forge import run_recipe  # Beam takes over a second to import

            run_recipe(store, new)
    except Exception as error:
        if len(blocks) == 1 or (isinstance(error, StorageError) and is_remote(store.url)):
            # Beam adds the name of its step to every message.
            return dict.fromkeys(outcomes, ("failed", explain(error).partition(" [while run")[0]))
        # One bad file must not take the other variables with it.
        return {
            key: outcome for block in blocks for key, outcome in _ingest(store, [block]).items()
        }
    return outcomes | {block.key: ("done", "") for block in new}


def _note_preparation(array: Array, stored: Grid, ledger: Ledger) -> None:
    record, notes = array.record, list(array.record.notes)
    if stored != record.grid:
        notes.append(f"regridded conservatively from {record.grid} to {stored}")
    if record.timeline != array.timeline:
        notes.append(
            f"averaged from the frequency {record.timeline.frequency} to {array.frequency}"
        )
    for note in notes:
        ledger.note(array.dataset, f"{record.variable} {record.member}", note)
