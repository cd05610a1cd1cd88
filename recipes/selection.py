"""Choosing by name among files that hold the same thing: versions, grids and preliminary data."""

import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator
from typing import Any, NamedTuple

from earthmark.errors import StudyError, unknown
from earthmark.recipes.files import File
from earthmark.study import Input

# A model's own regridding comes first, since its native output may be on layers or a mesh.
GRID_LABELS = ("gr", "gn", "gr1", "gr2")
TABLES = {
    "Amon": "mon",
    "Omon": "mon",
    "SImon": "mon",
    "day": "day",
    "Oday": "day",
    "3hr": "3hr",
    "fx": "fx",
}
_CMOR_FILE = re.compile(
    r"([^_]+)_([^_]+)_([^_]+)_([^_]+)_((?:s\d+-)?r\d+i\d+p\d+(?:f\d+)?)(?:_(g[nrm]\w??))?[_.]"
)
_VERSION = re.compile(r"/(?:v|files/d)(\d{8})/[^/]+$|/latest/[^/]+$")


class Facets(NamedTuple):
    """What a CMOR file's name says."""

    variable: str
    table: str
    model: str
    experiment: str
    member: str
    grid_label: str | None


def facets(name: str) -> Facets | None:
    match = _CMOR_FILE.match(name)
    return Facets(*match.groups()) if match else None


def grid_rank(label: str | None, wanted: str | None) -> tuple[bool, int]:
    """Lower is better. Fields that the wanted grid lacks, such as the ocean's, come on another."""
    return label != wanted, GRID_LABELS.index(label) if label in GRID_LABELS else len(GRID_LABELS)


def select(files: list[File], settings: Input) -> tuple[list[File], list[str]]:
    """One copy of everything, and a note on each choice."""
    named = {file: said for file in files if (said := facets(file.name))}
    labels = {said.grid_label for said in named.values() if said.grid_label}
    if (
        settings.grid_label
        and (labels or not settings.is_index)
        and settings.grid_label not in labels
    ):
        raise StudyError(f"{settings.where}: {unknown('grid_label', settings.grid_label, labels)}")
    others = _final([file for file in files if file not in named])
    kept, notes = list(_asked_for(named, settings)), []

    def run(file: File) -> tuple:
        said = named[file]
        return said.variable, said.model, said.member, re.search(r"mon|day|\dhr|$", said.table)[0]  # type: ignore[index]

    def table(file: File) -> tuple[bool, str]:
        return named[file].table not in TABLES, named[file].table

    experiments = defaultdict(set)
    for file in kept:
        experiments[run(file), named[file].grid_label].add(named[file].experiment)

    def grid(file: File) -> tuple:
        """One that all the experiments have comes first, so that they can be joined."""
        label = named[file].grid_label
        return -len(experiments[run(file), label]), grid_rank(label, settings.grid_label)

    def version(file: File) -> int:
        match = _VERSION.search(file.url)
        return -int(match[1] or 0) if match else 0

    steps: list[tuple[Callable, Callable, Callable]] = [
        (run, table, lambda file: f"the table {named[file].table}"),
        (
            run,
            grid,
            lambda file: f"the grid {named[file].grid_label}",
        ),
        (
            lambda file: _VERSION.sub("", file.url) if _VERSION.search(file.url) else file,
            version,
            lambda file: f"the version {-version(file)}",
        ),
    ]
    for group, rank, spell in steps:
        chosen = list(_best(kept, group, rank))
        kept = [file for best, _ in chosen for file in best]
        notes += [
            f"{named[best[0]].variable}: of several, {spell(best[0])} is used"
            for best, others_exist in chosen
            if others_exist
        ]
    if any("preliminary" in file.name for file in others):
        notes.append("preliminary files are used where there are no final ones")
    return sorted(kept + others), list(dict.fromkeys(notes))


def _best(
    files: Iterable[File], group: Callable[[File], Hashable], rank: Callable[[File], Any]
) -> Iterator[tuple[list[File], bool]]:
    """Of each group, the files of the lowest rank, and whether it has others."""
    groups = defaultdict(list)
    for file in files:
        groups[group(file)].append(file)
    for alike in groups.values():
        lowest = min(map(rank, alike))
        best = [file for file in alike if rank(file) == lowest]
        yield best, len(best) < len(alike)


def _final(files: list[File]) -> list[File]:
    """NOAA marks a day's first file `preliminary`, and may add the date that each was made."""

    def rank(file: File) -> tuple[bool, int]:
        made = re.search(r"_d\d{6,8}_c(\d{8})", file.name)
        return "preliminary" in file.name, -int(made[1]) if made else 0

    def day(file: File) -> str:
        return re.sub(r"[-_]preliminary|(?<=\d{6})_c\d{8}", "", file.url)

    return [file for best, _ in _best(files, day, rank) for file in best]


def _asked_for(named: dict[File, Facets], settings: Input) -> dict[File, Facets]:
    """Pass over other models, experiments and members, so that a whole archive need not be opened.

    Attributes have the last word, so a name that no path has passes nothing over.
    """
    asked = {"model": settings.model, "experiment": settings.experiment, "member": settings.members}
    for facet, names in asked.items():
        said = {file: {getattr(f, facet), *file.url.split("/")} for file, f in named.items()}
        if names and set(names) <= set().union(*said.values()):
            named = {
                file: f
                for file, f in named.items()
                if said[file] & set(names) or (facet != "model" and f.table.endswith("fx"))
            }
    return named
