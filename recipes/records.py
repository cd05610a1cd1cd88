"""Pieces from many files, joined along time into one record."""

import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from earthmark.calendars import Slots, Timeline
from earthmark.errors import SourceError
from earthmark.grids import Grid
from earthmark.periods import runs
from earthmark.recipes.axes import Indices
from earthmark.recipes.scan import Piece


@dataclass(frozen=True, eq=False)
class Part:
    """Some steps of a piece: their positions in its file, and their slots, ascending."""

    piece: Piece
    steps: Indices
    slots: Slots

    def where(self, keep: np.ndarray) -> Self:
        return replace(self, steps=self.steps[keep], slots=self.slots[keep])

    @property
    def url(self) -> str:
        return self.piece.layout.file.url


@dataclass(frozen=True, eq=False)
class Record:
    """One member of one variable at one frequency. `parts` hold each step once.

    `repeats` are further copies of some steps. They must equal the copy that is kept, which can
    be known only when they are read.
    """

    variable: str
    member: str
    timeline: Timeline
    grid: Grid
    parts: tuple[Part, ...]
    repeats: tuple[Part, ...] = ()
    notes: tuple[str, ...] = ()

    @functools.cached_property
    def slots(self) -> Slots:
        return np.sort(np.concatenate([part.slots for part in self.parts] or [np.empty(0, int)]))

    def between(self, start: int, stop: int) -> Self:
        """The record cut to the slots from `start` up to `stop`."""

        def cut(parts: tuple[Part, ...]) -> tuple[Part, ...]:
            near = (part for part in parts if part.slots[0] < stop and part.slots[-1] >= start)
            inside = (part.where((part.slots >= start) & (part.slots < stop)) for part in near)
            return tuple(part for part in inside if part.slots.size)

        return replace(self, parts=cut(self.parts), repeats=cut(self.repeats))

    def part_at(self, slot: int) -> Part:
        return self.between(slot, slot + 1).parts[0]


def spell_steps(timeline: Timeline, slots: Slots, most: int = 3) -> str:
    """Write steps as `1990-01 to 1992-12, 1995-03`."""
    spans = runs(slots.tolist())
    named = [" to ".join(map(timeline.label, sorted({run[0], run[-1]}))) for run in spans[:most]]
    return ", ".join(named) + (f" and {len(spans) - most} more" if spans[most:] else "")


def join(
    variable: str,
    member: str,
    frequency: str,
    experiments: Sequence[Sequence[Piece]],
    stamps: str | None,
) -> Record:
    """Join the pieces of one or more experiments. Where they overlap, the earlier one holds."""
    pieces = [piece for experiment in experiments for piece in experiment]
    timeline, grid = _shared_axes(pieces, frequency)
    ordered = [
        (rank, part)
        for rank, experiment in enumerate(experiments)
        for part in sorted(
            (_part(p, frequency, stamps) for p in experiment), key=lambda p: p.slots[0]
        )
    ]
    parts, repeats, notes = _keep_once(ordered, timeline)
    record = Record(variable, member, timeline, grid, parts, repeats)
    notes += [note for piece in pieces for note in piece.notes]
    notes += _doubts(record, stamps)
    return replace(record, notes=tuple(dict.fromkeys(notes)))


def _shared_axes(pieces: Sequence[Piece], frequency: str) -> tuple[Timeline, Grid]:
    first = pieces[0].layout
    for other in (piece.layout for piece in pieces[1:]):
        calendars = {first.stamps.calendar, other.stamps.calendar}
        # The two Gregorian calendars agree from 1583 on, which is day -97,520.
        alike = (
            calendars == {"standard", "proleptic_gregorian"} and other.stamps.days.min() > -97520
        )
        if not first.plane.grid.matches(other.plane.grid):
            differing = f"grids, {first.plane.grid} and {other.plane.grid}"
        elif len(calendars) > 1 and not alike:
            differing = f"calendars, {first.stamps.calendar} and {other.stamps.calendar}"
        else:
            continue
        raise SourceError(
            f"{first.file.url} and {other.file.url} hold {pieces[0].variable} on different "
            f"{differing}. Give a path that selects one dataset."
        )
    return Timeline(first.stamps.calendar, frequency), first.plane.grid


def _part(piece: Piece, frequency: str, convention: str | None) -> Part:
    stamps = piece.layout.stamps
    slots = stamps.slots(frequency, convention)
    steps = np.argsort(slots, kind="stable")
    if stamps.bounds is not None:  # CESM writes its initial state as a mean over no time
        steps = steps[np.diff(stamps.bounds)[steps, 0] > 0]
    return Part(piece, steps, slots[steps])


def _keep_once(
    ordered: Sequence[tuple[int, Part]], timeline: Timeline
) -> tuple[tuple[Part, ...], tuple[Part, ...], list[str]]:
    start = min(part.slots[0] for _, part in ordered)
    owner = np.full(max(part.slots[-1] for _, part in ordered) - start + 1, -1, np.int32)
    ranks = np.array([rank for rank, _ in ordered] + [-1])
    kept, repeats, notes = [], [], []
    for number, (rank, part) in enumerate(ordered):
        owners = owner[part.slots - start]
        new = (owners < 0) & (np.diff(part.slots, prepend=part.slots[0] - 1) > 0)
        superseded = (owners >= 0) & (ranks[owners] < rank)
        again = ~new & ~superseded
        if superseded.any():
            steps = spell_steps(timeline, part.slots[superseded])
            notes.append(f"{steps} is in two experiments; the one listed first is used")
        if again.any():
            steps = spell_steps(timeline, np.unique(part.slots[again]))
            earlier = ordered[owners[0]][1]
            seam = again.sum() == 1 and owners[0] >= 0 and earlier.slots[-1] == part.slots[0]
            if seam and min(part.slots.size, earlier.slots.size) > 1:
                notes.append(f"{steps} ends one file and begins the next; the first is used")
            else:
                notes.append(f"{steps} is given more than once; the copies must be equal")
                repeats.append(part.where(again))
        owner[part.slots[new] - start] = number
        kept.append(part.where(new))
    parts = sorted((part for part in kept if part.slots.size), key=lambda part: part.slots[0])
    return tuple(parts), tuple(repeats), notes


def _doubts(record: Record, convention: str | None) -> Iterator[str]:
    timeline, slots = record.timeline, record.slots
    if not timeline.dated:
        return
    if (absent := np.setdiff1d(np.arange(slots[0], slots[-1]), slots)).size:
        yield f"no file holds {spell_steps(timeline, absent)}"
    stamps = record.parts[0].piece.layout.stamps
    on_edge = abs(stamps.days.min() - timeline.starts(slots[:1])[0]) < 1e-3
    if (
        convention
        or stamps.bounds is not None
        or not on_edge
        or timeline.frequency not in ("mon", "day")
    ):
        return
    (year,) = timeline.years(slots[:1])
    first_year = timeline.span(year, year)
    if slots[0] == first_year[1] and slots[-1] > first_year[-1]:
        raise SourceError(
            f"{record.parts[0].url}: {record.variable} has no time bounds and runs from "
            f"{timeline.label(slots[0])} to {timeline.label(slots[-1])}, so each stamp may mark "
            "the end of its step. Set `stamps: end` or `stamps: start` for the dataset."
        )
    yield "no time bounds; each stamp is read as the start of its step"
