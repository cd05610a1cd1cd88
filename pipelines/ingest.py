"""Filling the store, and finding out from the values which steps can be trusted."""

import functools
from collections import defaultdict
from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass, field

import numpy as np
import xarray as xr

from earthmark.calendars import Slots
from earthmark.errors import SourceError, explain
from earthmark.periods import Years, common, spell
from earthmark.pipelines.arrays import Array, Months, covered_months, covered_steps
from earthmark.pipelines.cluster import Cluster
from earthmark.pipelines.ledger import Ledger
from earthmark.recipes.blocks import Block, split_into_blocks
from earthmark.recipes.fields import stored_field
from earthmark.recipes.moments import Moments
from earthmark.recipes.normalise import read_steps
from earthmark.recipes.records import Record
from earthmark.recipes.screen import Verdict, is_lost, screen
from earthmark.store import Store
from earthmark.study import Study


@dataclass
class Holdings:
    """The ingested arrays. Asking about one that failed raises the reason."""

    store: Store
    blocks: dict[Array, list[Block]]
    sound: dict[Array, Slots] = field(default_factory=dict)  # steps of the record, not of the array
    failures: dict[Array, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.months = functools.cache(self._months)

    def _steps(self, array: Array) -> Slots:
        if array in self.failures:
            raise SourceError(self.failures[array])
        return self.sound[array]

    def _months(self, array: Array) -> Months:
        return covered_months(array.record.timeline, self._steps(array))

    def slots(self, array: Array) -> Slots:
        """The steps of an array that hold sound values."""
        return covered_steps(array.record.timeline, self._steps(array), array.frequency)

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
    marks = {key: store.mark(key) for key in every_block}
    missing = [block for key, block in every_block.items() if marks[key] is None]
    errors: dict[str, str] = {}
    tasks = _tasks(missing)
    for blocks, outcome in cluster.run(
        "Ingesting", tasks, lambda b: cluster.call(_ingest, store, b)
    ):
        failed = isinstance(outcome, BaseException)
        errors |= {block.key: explain(outcome) for block in blocks} if failed else outcome

    verdicts = {}
    for array, blocks in holdings.blocks.items():
        for block in blocks:
            name = (
                f"{array} {spell(range(block.first, block.last + 1))}"
                if block.timeline.dated
                else str(array)
            )
            if block.key in errors:
                holdings.failures[array] = errors[block.key]
                ledger.add("ingest", name, "failed", errors[block.key])
            else:
                ledger.add("ingest", name, "reused" if marks[block.key] else "done")
        if array not in holdings.failures:
            noted = [(marks[b.key] or store.mark(b.key) or {})["moments"] for b in blocks]
            slots = np.concatenate([block.record.slots for block in blocks])
            check_values = study.datasets[array.dataset].check_values
            try:
                verdicts[array] = _judge(
                    array.record, slots, Moments(*np.hstack(noted)), check_values
                )
            except SourceError as error:
                holdings.failures[array] = str(error)
                ledger.stopped("screen", str(array), error)
    _take_notes(holdings, verdicts, ledger)
    holdings.sound = _stable_steps(study, verdicts, ledger)
    return holdings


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


def _ingest(store: Store, blocks: Sequence[Block]) -> dict[str, str]:
    """Run one recipe, and return the reason for each block that failed."""
    from earthmark.recipes.forge import run_recipe  # Beam takes over a second to import

    try:
        run_recipe(store, blocks)
    except Exception as error:
        if len(blocks) == 1:
            return {blocks[0].key: explain(error)}
        # One bad file must not take the other variables with it.
        return {key: why for block in blocks for key, why in _ingest(store, [block]).items()}
    return {}


def _judge(record: Record, slots: Slots, moments: Moments, check_values: bool) -> Verdict:
    """A record that is bad throughout the period, but began well, blew up before the period."""
    first = record.slots[0]
    if check_values and slots[0] > first and is_lost(record, moments):
        began = Moments.of(read_steps(record, first, first + 1), record.grid)
        if not is_lost(record, began):
            note = (
                "values have gone missing or left the physical range by "
                f"{record.timeline.label(slots[0])}"
            )
            return Verdict(slots[:0], slots[0], [note])
    return screen(record, slots, moments, check_values)


def _take_notes(holdings: Holdings, verdicts: Mapping[Array, Verdict], ledger: Ledger) -> None:
    for array, verdict in verdicts.items():
        record, stored = array.record, holdings.blocks[array][0].grid
        notes = [*record.notes, *verdict.notes]
        if stored != record.grid:
            notes.append(f"regridded conservatively from {record.grid} to {stored}")
        if record.timeline != array.timeline:
            notes.append(
                f"averaged from the frequency {record.timeline.frequency} to {array.frequency}"
            )
        for note in notes:
            ledger.note(array.dataset, f"{record.variable} {record.member}", note)


def _stable_steps(
    study: Study, verdicts: Mapping[Array, Verdict], ledger: Ledger
) -> dict[Array, Slots]:
    """A model's member is stable until the first of its variables fails, and no longer."""
    ends: dict[tuple[str, str], tuple[float, str]] = {}
    for array, verdict in verdicts.items():
        timeline, member = array.record.timeline, (array.dataset, array.record.member)
        if (
            verdict.ends is not None
            and timeline.dated
            and study.datasets[array.dataset].role == "model"
        ):
            end = timeline.starts([verdict.ends])[0], timeline.label(verdict.ends)
            ends[member] = min(end, ends.get(member, end))
    for (dataset, name), (_, date) in ends.items():
        ledger.note(dataset, name, f"stable only before {date}; nothing later is scored")
    sound = {}
    for array, verdict in verdicts.items():
        timeline = array.record.timeline
        day, _ = ends.get((array.dataset, array.record.member), (np.inf, ""))
        stable = timeline.starts(verdict.present + 1) <= day
        sound[array] = verdict.present[stable | (not timeline.dated)]
    return sound
