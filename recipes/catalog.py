"""A dataset's files, sorted into variables, frequencies and members by what they hold."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

import numpy as np

from earthmark.calendars import SNAPSHOT
from earthmark.errors import SourceError, StudyError, Unsuitable, unknown
from earthmark.recipes.files import find_files
from earthmark.recipes.records import Record, join
from earthmark.recipes.scan import Contents, Piece, scan
from earthmark.recipes.stamps import frequency_of, spacing
from earthmark.study import Input
from earthmark.variables import VARIABLES, split_level

ONLY_MEMBER = "r1"  # of a dataset that names none
UNNAMED = "unnamed"  # the model or experiment of a file that names none
EVERY_MEMBER = "all"  # holds the fixed fields


@dataclass
class Catalog:
    """One model and one experiment.

    `faults` names the variables that cannot be trusted, and `left_out` those that are sound but
    of no use here, each with the reason.
    """

    files: int
    source: str
    model: str
    experiment: str
    records: list[Record] = field(default_factory=list)
    faults: dict[str, str] = field(default_factory=dict)
    left_out: dict[str, str] = field(default_factory=dict)

    @property
    def members(self) -> list[str]:
        return sorted({record.member for record in self.records} - {EVERY_MEMBER}, key=_naturally)

    @property
    def variables(self) -> list[str]:
        return sorted({record.variable for record in self.records}, key=_naturally)

    def lacks(self, variable: str) -> SourceError | Unsuitable | None:
        """Why a variable that is in the files is in no record, at any level."""
        base = split_level(variable)[0]
        if base in self.faults:
            return SourceError(self.faults[base])
        if base in self.left_out and all(split_level(v)[0] != base for v in self.variables):
            return Unsuitable(self.left_out[base])
        return None

    def find(self, variable: str, member: str) -> list[Record]:
        """A variable's records at each frequency."""
        owners = (member, EVERY_MEMBER)
        return [r for r in self.records if r.variable == variable and r.member in owners]


def _naturally(name: str) -> list[str | int]:
    """Sorts r2 before r10."""
    return [int(part) if part.isdigit() else part for part in re.split(r"(\d+)", name)]


def read_catalog(settings: Input) -> Catalog:
    """Read the metadata of every file of a dataset, and no values."""
    where = ", ".join(settings.path)
    files = [scan(file, settings) for file in find_files(settings.path)]
    files, experiments = _one_dataset(files, settings, where)
    catalog = Catalog(
        files=len(files),
        source=_distinct(contents.source for contents in files),
        model=_distinct(contents.model for contents in files),
        experiment=" + ".join(name for name in experiments if name != UNNAMED),
    )
    for contents in files:
        catalog.faults |= contents.faults
        catalog.left_out |= contents.left_out
    order = {name: number for number, name in enumerate(experiments)}
    rank = {piece: order.get(c.experiment or UNNAMED, 0) for c in files for piece in c.pieces}
    for (variable, member), pieces in _by_member(list(rank), settings.members, where).items():
        try:
            for frequency, alike in _by_frequency(pieces).items():
                ranked = [[p for p in alike if rank[p] == n] for n in range(len(experiments) or 1)]
                catalog.records.append(join(variable, member, frequency, ranked, settings.stamps))
        except SourceError as error:
            catalog.faults[split_level(variable)[0]] = str(error)
    catalog.records = [
        r for r in catalog.records if split_level(r.variable)[0] not in catalog.faults
    ]
    if not catalog.records:
        known_first = sorted(catalog.left_out, key=lambda name: name not in VARIABLES)
        reasons = [*catalog.faults.values(), *map(catalog.left_out.__getitem__, known_first)]
        raise SourceError("\n  ".join(reasons[:4]) or f"{where}: holds no maps. Check the path.")
    return catalog


def _distinct(names: Iterable[str]) -> str:
    return ", ".join(sorted(set(filter(None, names))))


def _has_records(contents: Contents) -> bool:
    """A land mask often names no model, or another experiment than the run's own."""
    return bool(contents.faults) or any(p.layout.stamps.frequency != "fx" for p in contents.pieces)


def _one_dataset(
    files: list[Contents], settings: Input, where: str
) -> tuple[list[Contents], list[str]]:
    """The files of the chosen model and experiments, and those experiments in order."""
    if not any(contents.pieces or contents.faults for contents in files):
        return files, []
    present = {c.model or UNNAMED for c in files if _has_records(c) or (c.pieces and c.model)}
    models = _choose("model", sorted(present), settings.model, where)
    files = [c for c in files if (c.model or UNNAMED) in models or not (c.model or _has_records(c))]
    present = {contents.experiment or UNNAMED for contents in files if _has_records(contents)}
    experiments = _choose("experiment", sorted(present), settings.experiment, where)
    return [
        c for c in files if (c.experiment or UNNAMED) in experiments or not _has_records(c)
    ], experiments


def _choose(kind: str, present: list[str], asked: Sequence[str], where: str) -> list[str]:
    for name in asked:
        if name not in present:
            raise StudyError(f"{where}: {unknown(kind, name, present)}")
    if not asked and len(present) > 1:
        raise StudyError(
            f"{where}: holds {len(present)} {kind}s ({', '.join(present)}), which are never merged "
            f"unasked. Give a path or glob for each, or set `{kind}:` for the dataset. A "
            "list joins them."
        )
    return list(asked or present)


def _by_member(
    pieces: list[Piece], asked: Sequence[str], where: str
) -> dict[tuple[str, str], list[Piece]]:
    fixed = {piece for piece in pieces if piece.layout.stamps.frequency == "fx"}
    named = sorted({piece.member for piece in pieces if piece.member and piece not in fixed})
    if named in (["number0"], ["realization0"]):  # how ECMWF labels data that are no ensemble
        named = []
    unnamed = named[0] if len(named) == 1 else ONLY_MEMBER
    _choose("member", named or [unnamed], asked or named, where)
    groups = defaultdict(list)
    for piece in pieces:
        member = piece.member if piece.member in named else unnamed
        member = EVERY_MEMBER if piece in fixed else member
        if not asked or member in (*asked, EVERY_MEMBER):
            groups[piece.variable, member].append(piece)
    return groups


def _by_frequency(pieces: list[Piece]) -> dict[str, list[Piece]]:
    """Files of one step each tell their frequency only together."""
    groups = defaultdict(list)
    for piece in pieces:
        groups[piece.layout.stamps.frequency or SNAPSHOT].append(piece)
    if lone := groups.pop(SNAPSHOT, None):
        days = np.concatenate([piece.layout.stamps.days for piece in lone])
        groups[frequency_of(spacing(days)) or SNAPSHOT] += lone
    return groups
