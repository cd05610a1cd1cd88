"""Filling the store, and finding out from the values which steps can be trusted."""

import functools
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence, Set
from dataclasses import dataclass, field, replace

import numpy as np
import xarray as xr

from earthmark.calendars import Slots
from earthmark.errors import SourceError, StorageError, Unsuitable, explain
from earthmark.folders import is_remote
from earthmark.grids import Grid
from earthmark.periods import Years, common, spell
from earthmark.pipelines.arrays import Array, Months, covered_months, covered_steps
from earthmark.pipelines.cluster import Cluster
from earthmark.pipelines.ledger import Ledger, Status
from earthmark.pipelines.spans import (
    Breakdown,
    Member,
    breakdowns,
    member_of,
    short_lived,
    stable_steps,
)
from earthmark.recipes.blocks import Block, split_into_blocks
from earthmark.recipes.fields import stored_field
from earthmark.recipes.growth import adopt
from earthmark.recipes.moments import Moments
from earthmark.recipes.reader import read_steps
from earthmark.recipes.records import Record
from earthmark.recipes.screen import Verdict, is_lost, screen
from earthmark.recipes.weights import weights_key
from earthmark.store import Store
from earthmark.study import Study

Outcome = tuple[Status, str]  # with the reason, if it is a failure


@dataclass
class Holdings:
    """The ingested arrays. Asking about one that failed raises the reason."""

    store: Store
    blocks: dict[Array, list[Block]]
    sound: dict[Array, Slots] = field(default_factory=dict)  # steps of the record, not of the array
    failures: dict[Array, str] = field(default_factory=dict)
    moments: dict[Array, tuple[Slots, Moments]] = field(default_factory=dict)  # sound or not
    breakdowns: dict[Member, Breakdown] = field(default_factory=dict)
    dropped: dict[Member, str] = field(default_factory=dict)  # by `stable_until`, with the reason
    reused: bool = False  # whether the store had every block

    def __post_init__(self) -> None:
        self.months = functools.cache(self._months)

    def _steps(self, array: Array) -> Slots:
        if array in self.failures:
            raise SourceError(self.failures[array])
        if member_of(array) in self.dropped:
            raise Unsuitable(self.dropped[member_of(array)])
        return self.sound[array]

    def can_score(self, array: Array) -> bool:
        return array in self.sound and member_of(array) not in self.dropped

    def _months(self, array: Array) -> Months:
        return covered_months(array.record.timeline, self._steps(array))

    def slots(self, array: Array) -> Slots:
        """The steps of an array that hold sound values."""
        return covered_steps(array.record.timeline, self._steps(array), array.frequency)

    def grid(self, array: Array) -> Grid:
        """The grid that an array is stored on."""
        return self.blocks[array][0].grid

    def coverage(self, array: Array) -> float:
        """The share of the globe that an array usually has values on."""
        slots, moments = self.moments[array]
        return float(np.median(moments.coverage[np.isin(slots, self._steps(array))]))

    def gaps(self, array: Array, years: Years) -> Slots:
        """The steps of some years that hold no sound values."""
        return np.setdiff1d(array.timeline.steps(years), self.slots(array))

    def identity(self, array: Array, years: Years) -> tuple[list[str], Slots]:
        """All that decides the values of `field`, for making keys."""
        gaps = self.gaps(array, years)
        inside = (
            b for b in self.blocks[array] if not years or common(years, range(b.first, b.last + 1))
        )
        return [block.key for block in inside], gaps

    def field(self, array: Array, years: Years) -> xr.DataArray:
        """Some years of an array, lazily. Steps that are not sound are missing."""
        field = stored_field(self.store, self.blocks[array], years)
        if (gaps := self.gaps(array, years)).size:
            field = field.where(xr.Variable("time", ~np.isin(array.timeline.steps(years), gaps)))
        return field


def plan_blocks(wanted: Mapping[Array, Set[int]]) -> dict[Array, list[Block]]:
    return {
        array: split_into_blocks(array.record, array.frequency, tuple(sorted(years)))
        for array, years in wanted.items()
    }


def fill_store(
    study: Study, wanted: Mapping[Array, Set[int]], store: Store, cluster: Cluster, ledger: Ledger
) -> Holdings:
    holdings = Holdings(store, plan_blocks(wanted))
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
            kept = [marks[block.key] for block in blocks]
            holdings.blocks[array] = [
                replace(b, kept_as=key) for b, (key, _) in zip(blocks, kept, strict=True)
            ]
            slots = np.concatenate([block.record.slots for block in blocks])
            holdings.moments[array] = slots, Moments(*np.hstack([moments for _, moments in kept]))
    verdicts = _screen_all(study, holdings, ledger)
    holdings.breakdowns = breakdowns(study, verdicts)
    for array, verdict in verdicts.items():
        holdings.sound[array] = stable_steps(
            array, verdict, holdings.breakdowns.get(member_of(array))
        )
    holdings.dropped = short_lived(study, holdings.sound)
    _take_notes(holdings, verdicts, ledger)
    return holdings


def _marks(store: Store, keys: Iterable[str]) -> dict[str, tuple[str, np.ndarray]]:
    """For each block that the store has, the key that it is under and its moments."""
    marks = {key: mark for key, mark in store.marks(keys).items() if mark}
    places = {key: mark.get("same_as", key) for key, mark in marks.items()}
    held = marks | store.marks(set(places.values()) - marks.keys())
    moments = {key: (held[at] or {}).get("moments") for key, at in places.items()}
    return {key: (places[key], np.array(noted)) for key, noted in moments.items() if noted}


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
        if new := adopt(store, blocks):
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


def _screen_all(study: Study, holdings: Holdings, ledger: Ledger) -> dict[Array, Verdict]:
    """An array that is bad throughout has blown up, if it began well or other members are sound."""
    working = {
        (array.dataset, array.record.variable)
        for array, (_, moments) in holdings.moments.items()
        if not is_lost(array.record, moments)
    }
    verdicts = {}
    for array, (slots, moments) in holdings.moments.items():
        record, dataset = array.record, study.datasets[array.dataset]
        is_model, checked = dataset.role == "model", dataset.check_values
        others_work = is_model and (array.dataset, record.variable) in working
        try:
            if checked and is_lost(record, moments) and (others_work or _began_well(record, slots)):
                cause = "have gone missing or left the physical range"
                note = f"values {cause} by {record.timeline.label(slots[0])}"
                verdicts[array] = Verdict(slots[:0], slots[0], [note], cause)
            else:
                verdicts[array] = screen(record, slots, moments, checked, is_model)
        except SourceError as error:
            holdings.failures[array] = str(error)
            ledger.stopped("screen", str(array), error)
    return verdicts


def _began_well(record: Record, slots: Slots) -> bool:
    """Whether a record's first step lies before `slots`, and is sound."""
    first = record.slots[0]
    return first < slots[0] and not is_lost(
        record, Moments.of(read_steps(record, first, first + 1), record.grid)
    )


def _take_notes(holdings: Holdings, verdicts: Mapping[Array, Verdict], ledger: Ledger) -> None:
    for array, verdict in verdicts.items():
        record, stored = array.record, holdings.grid(array)
        notes = [*record.notes, *verdict.notes]
        if stored != record.grid:
            notes.append(f"regridded conservatively from {record.grid} to {stored}")
        if record.timeline != array.timeline:
            notes.append(
                f"averaged from the frequency {record.timeline.frequency} to {array.frequency}"
            )
        for note in notes:
            ledger.note(array.dataset, f"{record.variable} {record.member}", note)
    for (dataset, member), breakdown in holdings.breakdowns.items():
        if (dataset, member) not in holdings.dropped:
            ledger.unstable.setdefault(dataset, {})[member] = breakdown.date
        ledger.note(
            dataset, member, f"stable only before {breakdown.date}; nothing later is scored"
        )
