"""A dataset's files, sorted into variables, frequencies and members by what they hold."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from earthmark.calendars import SNAPSHOT
from earthmark.errors import SourceError, StudyError, Unsuitable, unknown
from earthmark.recipes import sources
from earthmark.recipes.derived import Available, prepare
from earthmark.recipes.files import find_files
from earthmark.recipes.layers import Layer
from earthmark.recipes.members import EVERY_MEMBER, naturally, with_members
from earthmark.recipes.pieces import Contents, Piece, Scans
from earthmark.recipes.records import Record, join
from earthmark.recipes.selection import select
from earthmark.recipes.series import scan_files
from earthmark.recipes.settings import check_settings, check_start
from earthmark.recipes.sources import Found, Scope
from earthmark.recipes.stamps import frequency_of, spacing
from earthmark.study import Input
from earthmark.variables import FIXED, VARIABLES, admits, describe, split_level

UNNAMED = "unnamed"  # the model or experiment of a file that names none
EVERYTHING = Scope()

Layered = dict[tuple[str, str, Layer | int], list[Record]]  # by variable, member and layer


@dataclass
class Catalog:
    """One model and one experiment.

    `ingredients` are records that only serve to make others. `faults` names the variables that
    cannot be trusted, and `left_out` those that are sound but of no use here, each with the reason.
    """

    urls: list[str]  # of its files
    source: str
    model: str
    experiment: str
    records: list[Record] = field(default_factory=list)
    ingredients: list[Record] = field(default_factory=list)
    faults: dict[str, str] = field(default_factory=dict)
    left_out: dict[str, str] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    rollout: bool = False  # whether the files are a learned model's own
    recalled: bool = False  # whether it comes from the store, and not from the files
    scans: Scans = field(default_factory=dict)  # which a later reading may be given

    @property
    def members(self) -> list[str]:
        return sorted({record.member for record in self.records} - {EVERY_MEMBER}, key=naturally)

    @property
    def variables(self) -> list[str]:
        return sorted({record.variable for record in self.records}, key=naturally)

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
        owners, records = (member, EVERY_MEMBER), (*self.records, *self.ingredients)
        return [r for r in records if r.variable == variable and r.member in owners]


def read_catalog(settings: Input, scope: Scope = EVERYTHING, known: Scans | None = None) -> Catalog:
    """Read the metadata of a dataset's files, but for those that are `known`, and no values."""
    found, settings, notes = _find(settings, scope)
    found, choices = select(found, settings)
    files, scans = scan_files(found, settings, known or {})
    files, experiments = _one_dataset(_set_aside(files), settings)
    catalog = Catalog(
        urls=[contents.file.url for contents in files],
        source=_distinct(contents.source for contents in files if contents.pieces),
        model=_distinct(contents.model for contents in files),
        experiment=" + ".join(name for name in experiments if name != UNNAMED),
        notes=[*notes, *choices],
        rollout=any(sources.named(contents.source).rollout for contents in files),
        scans=scans,
    )
    for contents in files:
        catalog.faults |= contents.faults
        catalog.left_out |= contents.left_out
    layered = _join_pieces(catalog, files, experiments, settings)
    _add_derived(catalog, layered, files, settings)
    check_settings(settings, files, catalog.records, catalog.faults, catalog.left_out)
    if settings.variables:
        used = (*settings.variables, *FIXED)
        catalog.records = [record for record in catalog.records if admits(used, record.variable)]
        bases = {split_level(name)[0] for name in used}
        catalog.faults = {name: why for name, why in catalog.faults.items() if name in bases}
        catalog.left_out = {name: why for name, why in catalog.left_out.items() if name in bases}
    if not catalog.records:
        known_first = sorted(catalog.left_out, key=lambda name: name not in VARIABLES)
        reasons = [*catalog.faults.values(), *map(catalog.left_out.__getitem__, known_first)]
        raise SourceError(
            "\n  ".join(_each_cause_once(reasons)[:4])
            or f"{settings.where}: holds no maps. Check the path."
        )
    if settings.start and not catalog.faults:
        check_start([piece for contents in files for piece in contents.pieces], settings.where)
    return catalog


def _each_cause_once(reasons: Iterable[str]) -> list[str]:
    """Each reason reads `file: variable: cause`, and a fault of an axis is every variable's."""
    alike = defaultdict(list)
    for reason in dict.fromkeys(reasons):
        alike[reason.split(": ", 2)[-1]].append(reason)
    return [
        first + f" The same holds for {len(others)} more." * bool(others)
        for first, *others in alike.values()
    ]


def _find(settings: Input, scope: Scope) -> Found:
    """The files at a dataset's paths, or in its source's archive.

    An index stands for an archive.
    """
    source = sources.named(settings.source or "cf")
    if source.find and settings.is_index:
        found = source.find(settings, scope)
        if not found.files:
            raise SourceError(f"{settings.where}: the archive has nothing that the study can use.")
        return found
    if not settings.path:
        raise StudyError(
            f"{source.name} is in no archive that can be read without a login. Download the "
            "files, and give their folder as `path`."
        )
    return Found(find_files(settings.path), settings)


def _set_aside(files: list[Contents]) -> list[Contents]:
    """A model's forcing, its restart and the data that it was compared with are not its climate."""
    pattern = "|".join(filter(None, {sources.named(c.source).aside for c in files}))
    aside = [bool(re.fullmatch(pattern, contents.file.name)) for contents in files]
    if all(aside):
        return files
    return [
        replace(c, pieces=[p for p in c.pieces if p.variable in FIXED], faults={}, left_out={})
        if is_aside
        else c
        for c, is_aside in zip(files, aside, strict=True)
    ]


def _distinct(names: Iterable[str]) -> str:
    return ", ".join(sorted(set(filter(None, names))))


def _has_records(contents: Contents) -> bool:
    """A land mask often names no model, or another experiment than the run's own."""
    return bool(contents.faults) or any(p.layout.stamps.frequency != "fx" for p in contents.pieces)


def _one_dataset(files: list[Contents], settings: Input) -> tuple[list[Contents], list[str]]:
    """The files of the chosen model and experiments, and those experiments in order."""
    if not any(contents.pieces or contents.faults for contents in files):
        return files, []
    present = {c.model or UNNAMED for c in files if _has_records(c) or (c.pieces and c.model)}
    models = _choose("model", sorted(present), settings.model, settings.where)
    files = [c for c in files if (c.model or UNNAMED) in models or not (c.model or _has_records(c))]
    present = {contents.experiment or UNNAMED for contents in files if _has_records(contents)}
    experiments = _choose("experiment", sorted(present), settings.experiment, settings.where)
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


def _join_pieces(
    catalog: Catalog, files: list[Contents], experiments: list[str], settings: Input
) -> Layered:
    """Fill the catalog's records, and return those that are single model layers."""
    order = {name: number for number, name in enumerate(experiments)}
    ranks = [order.get(c.experiment or UNNAMED, 0) for c in files for _ in c.pieces]
    pieces = with_members([piece for c in files for piece in c.pieces], settings, catalog.rollout)
    present = sorted({piece.member for piece in pieces} - {EVERY_MEMBER}, key=naturally)
    asked = [name for name in settings.members if name != EVERY_MEMBER] or present
    _choose("member", present, asked, settings.where)
    rank, groups = dict(zip(pieces, ranks, strict=True)), defaultdict(list)
    for piece in pieces:
        if piece.member in (*asked, EVERY_MEMBER):
            groups[piece.variable, piece.member, piece.layer].append(piece)
    layered: Layered = defaultdict(list)
    absent: dict[tuple[str, str], dict[str, set[str]]] = defaultdict(lambda: defaultdict(set))
    for (variable, member, layer), group in groups.items():
        records = catalog.records if layer is None else layered[variable, member, layer]
        try:
            for frequency, alike in _by_frequency(group).items():
                ranked = [[p for p in alike if rank[p] == n] for n in range(len(experiments) or 1)]
                for name, some in zip(experiments, ranked, strict=False):
                    if not some and frequency != "fx":
                        absent[name, member][frequency].add(variable)
                records.append(join(variable, member, frequency, ranked, bool(settings.stamps)))
        except SourceError as error:
            catalog.faults[split_level(variable)[0]] = str(error)
    catalog.notes += _absences(absent)
    catalog.records = [
        r for r in catalog.records if split_level(r.variable)[0] not in catalog.faults
    ]
    return {key: records for key, records in layered.items() if key[0] not in catalog.faults}


def _absences(absent: dict[tuple[str, str], dict[str, set[str]]]) -> list[str]:
    """One note for all that an experiment lacks, and for all the members that lack just that."""
    members = defaultdict(list)
    for (experiment, member), by_frequency in absent.items():
        lacking = " and no ".join(
            f"{', '.join(sorted(variables, key=naturally))} ({frequency})"
            for frequency, variables in sorted(by_frequency.items())
        )
        members[f"{experiment} has no {lacking}"].append(member)
    return [f"{text} for {', '.join(sorted(own, key=naturally))}" for text, own in members.items()]


def _by_frequency(pieces: list[Piece]) -> dict[str, list[Piece]]:
    """Files of one step each tell their frequency only together."""
    groups = defaultdict(list)
    for piece in pieces:
        groups[piece.layout.stamps.frequency or SNAPSHOT].append(piece)
    if lone := groups.pop(SNAPSHOT, None):
        days = np.concatenate([piece.layout.stamps.days for piece in lone])
        groups[frequency_of(spacing(days)) or SNAPSHOT] += lone
    if len(fixed := groups.get("fx", [])) > 16:  # a mask in each of many files is checked in few
        groups["fx"] = fixed[:: len(fixed) // 8]
    return groups


def _add_derived(
    catalog: Catalog, layered: Layered, files: list[Contents], settings: Input
) -> None:
    numbered = [layer for _, _, layer in layered if isinstance(layer, int)]
    table, assumed = _numbered_layers(files, max(numbered)) if numbered else ((), ())
    fixed = {r.variable: r for r in catalog.records if r.member == EVERY_MEMBER}
    held: dict[tuple, dict[str, Record]] = defaultdict(lambda: dict(fixed))
    for record in catalog.records:
        held[record.member, record.timeline][record.variable] = record
    columns: dict[tuple, dict[str, dict[Layer, Record | None]]] = defaultdict(dict)
    for (variable, member, layer), records in layered.items():
        for record in records if table or not isinstance(layer, int) else ():
            column = columns[member, record.timeline].setdefault(variable, dict.fromkeys(table))
            column[table[layer] if isinstance(layer, int) else layer] = replace(
                record, notes=record.notes + assumed
            )
    for run, records_of_run in held.items():
        downward = {
            variable: dict(sorted(column.items(), key=lambda item: item[0].pressure(1e5)))
            for variable, column in columns[run].items()
        }
        catalog.records += prepare(Available(records_of_run, downward))
    catalog.ingredients = [r for r in catalog.records if describe(r.variable).ingredient]
    catalog.records = [r for r in catalog.records if r not in catalog.ingredients]
    _explain_absences(catalog, {variable for variable, _, _ in layered}, settings.where)


def _numbered_layers(
    files: list[Contents], lowest: int
) -> tuple[tuple[Layer, ...], tuple[str, ...]]:
    """Where numbered layers lie: as a file says, or else as is usual, with a note."""
    if stated := [contents.layers for contents in files if len(contents.layers) > lowest]:
        return stated[0], ()
    for source in map(sources.named, {contents.source for contents in files}):
        if len(source.layers) == lowest + 1:
            return source.layers, (
                f"no file gives ak and bk, so the usual layers of {source.name} are assumed",
            )
    return (), ()


def _explain_absences(catalog: Catalog, on_layers: set[str], where: str) -> None:
    """Say what would be needed for a variable that could almost be derived."""
    held = {split_level(name)[0] for name in catalog.variables}
    for variable in on_layers - held:
        catalog.left_out[variable] = (
            f"{where}: {variable} is on model layers. Pressure levels need neighbouring layers, "
            "their coefficients, and ps on the same grid and steps. Add the files that have those."
        )
    if "ps" in held and "psl" not in held:
        catalog.left_out["psl"] = (
            f"{where}: there is no psl. Reducing ps to sea level needs a temperature near the "
            "ground and the model's own orography. Add a file with those, such as its forcing."
        )
    elif catalog.rollout and "psl" not in held and "ps" in catalog.faults:
        catalog.left_out["psl"] = catalog.faults["ps"]
    elif catalog.rollout and "psl" not in held:
        catalog.left_out["psl"] = (
            f"{where}: there is no psl, and no surface pressure to reduce to sea level. Add that "
            "to the model's output."
        )
    for ingredient in catalog.ingredients:
        if ingredient.variable.startswith("p_minus_e") and "pr" not in held:
            catalog.left_out["pr"] = (
                f"{where}: P − E is not precipitation. Add the model's evaporation to its output."
            )
