"""A dataset, written from the store as CMOR-style NetCDF files for other programs to read."""

import itertools
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import xarray as xr

from earthmark.calendars import Slots
from earthmark.errors import SourceError, StudyError, Unsuitable, unknown
from earthmark.folders import Folder, absolute, storage_options
from earthmark.grids import Grid
from earthmark.periods import Years, common, runs, spell
from earthmark.pipelines import cmor
from earthmark.pipelines.arguments import described
from earthmark.pipelines.arrays import Array, find_array, years_with_data
from earthmark.pipelines.cluster import Cluster
from earthmark.pipelines.ingest import Holdings, fill_store
from earthmark.pipelines.ledger import Ledger
from earthmark.pipelines.netcdf import (
    FILL,
    add_maps,
    map_axes,
    new_file,
    provenance,
    refuse_to_overwrite,
    time_axis,
)
from earthmark.pipelines.plan import Plan, watch
from earthmark.pipelines.progress import with_progress
from earthmark.pipelines.runner import choose_store, default_out
from earthmark.pipelines.sea_level import NEEDS, correct_all, teachers
from earthmark.pipelines.spans import member_of
from earthmark.recipes.catalog import Catalog, read_catalog
from earthmark.recipes.members import EVERY_MEMBER
from earthmark.recipes.sources import Scope
from earthmark.store import Store
from earthmark.study import Study, load_study
from earthmark.variables import admits, split_level

FREQUENCIES = {"mon": "monthly", "day": "daily"}
_VARIANT = re.compile(r"(s\d+-)?r\d+i\d+p\d+(f\d+)?")


@dataclass(frozen=True)
class Stack:
    """One member of one variable: its array, or those of its levels from the surface up."""

    variable: str
    member: str
    arrays: tuple[Array, ...]

    def __str__(self) -> str:
        return f"{self.variable} {self.member}"


@dataclass(frozen=True, eq=False)
class File:
    """An unbroken run of a stack's steps."""

    name: str
    stack: Stack
    slots: Slots
    grid: Grid
    attrs: Mapping[str, str]


def export_dataset(
    source: str,
    dataset: str | None,
    *,
    settings: Sequence[str] = (),
    variables: Sequence[str] = (),
    frequency: str = "mon",
    period: Years | None = None,
    members: Sequence[str] = (),
    experiment: str | None = None,
    out: str | None = None,
    store: str | None = None,
    cluster: str | None = None,
) -> tuple[Ledger, str]:
    """Export a dataset of a study, or else the one at a path. Returns the account and folder."""
    if frequency not in FREQUENCIES:
        raise StudyError(unknown("frequency", frequency, FREQUENCIES))
    study, dataset = _study(source, dataset, settings)
    period = period or study.datasets[dataset].period or study.period
    home = default_out(study.name)
    folder = Folder(absolute(out or f"{home}/export/{cmor.safe(dataset)}"))
    kept = choose_store(store or study.store, home)
    with storage_options(study.storage_options), Cluster(cluster) as workers:
        catalog = read_catalog(study.datasets[dataset], Scope(years=period))
        plan = Plan(study, catalogs={dataset: catalog})
        for member in set(members) - set(catalog.members):
            raise StudyError(f"{dataset}: {unknown('member', member, catalog.members)}")
        names = _choose_variables(dataset, catalog, variables, plan.ledger)
        stacks = _stacks(dataset, catalog, names, members, frequency, period, plan.ledger)
        _insist(dataset, stacks, variables, plan.ledger)
        for array in (array for stack in stacks for array in stack.arrays):
            plan.want([array], _years(array, period))
        if study.datasets[dataset].role == "model":
            watch(plan, dataset, (), period, members)
        holdings = _ingest(plan, kept, workers)
        _write_all(plan, dataset, experiment or catalog.experiment, stacks, holdings, folder)
    return plan.ledger, folder.url


def _ingest(plan: Plan, store: Store, cluster: Cluster) -> Holdings:
    """The psl that is exported is the one that the study scores."""
    study, settings = plan.study, plan.study.psl_network
    store.prepare()
    if settings and any(a.record.variable == "psl" and a.record.formula for a in plan.wanted):
        scope = Scope(NEEDS, settings.period or study.period)
        for name in () if settings.file else teachers(study, settings):
            if name not in plan.catalogs:
                plan.catalogs[name] = read_catalog(study.datasets[name], scope)
        plan.want_network()
    holdings = fill_store(study, plan.wanted, plan.screened, store, cluster, plan.ledger)
    if plan.network:
        correct_all(plan.network, holdings, cluster, plan.ledger)
    return holdings


def _write_all(
    plan: Plan,
    dataset: str,
    experiment: str,
    stacks: Sequence[Stack],
    holdings: Holdings,
    folder: Folder,
) -> None:
    catalog, ledger = plan.catalogs[dataset], plan.ledger
    shared = provenance("export", plan.study.datasets[dataset].path) | {
        "source_id": cmor.safe(dataset),
        "experiment_id": cmor.safe(experiment),
        "source": catalog.model or dataset,
    }
    labels, files = _variant_labels(catalog.members), []
    for stack in stacks:
        try:
            attrs = shared | _member_attributes(stack, labels, dataset, ledger)
            files += _files(stack, holdings, attrs)
        except (SourceError, Unsuitable) as error:
            ledger.stopped("export", str(stack), error)
    refuse_to_overwrite(folder, [file.name for file in files])
    for file in with_progress("Writing", files, len(files)):
        _write(file, holdings, folder)
        ledger.add("export", file.name, "done")


def _study(source: str, dataset: str | None, settings: Sequence[str]) -> tuple[Study, str]:
    if dataset is None and not source.lower().endswith((".yaml", ".yml")):
        (entries,) = described({"model": [source]}, settings)
        (name,) = entries
        return Study.parse({"name": name, "datasets": entries}, "").anchored("."), name
    if settings:
        raise StudyError(f"--settings is for paths. Put them in {source} instead.")
    study = load_study(source)
    if dataset is None:
        raise StudyError(f"{source}: name the dataset to export: {', '.join(study.datasets)}.")
    if dataset not in study.datasets:
        raise StudyError(f"{source}: {unknown('dataset', dataset, study.datasets)}")
    return study, dataset


def _choose_variables(
    dataset: str, catalog: Catalog, asked: Sequence[str], ledger: Ledger
) -> list[str]:
    """Those asked for, where `ta` stands for all its levels, or else all."""
    for fault, reason in catalog.faults.items() if not asked else ():
        ledger.add("export", fault, "failed", reason)
    for name in asked:
        if not any(admits([name], variable) for variable in catalog.variables):
            raise catalog.lacks(name) or StudyError(
                f"{dataset}: {unknown('variable', name, catalog.variables)}"
            )
    return [v for v in catalog.variables if admits(asked, v)]


def _years(array: Array, period: Years | None) -> Years:
    return common(years_with_data(array.months), period) if array.timeline.dated else ()


def _stacks(
    dataset: str,
    catalog: Catalog,
    names: Sequence[str],
    members: Sequence[str],
    frequency: str,
    period: Years | None,
    ledger: Ledger,
) -> list[Stack]:
    grouped = defaultdict(list)
    for name in sorted(names, key=lambda name: -(split_level(name)[1] or 0)):
        base = split_level(name)[0]
        if fixed := find_array(dataset, catalog, EVERY_MEMBER, [name], ["fx"]):
            grouped[base, (members or catalog.members or [EVERY_MEMBER])[0]].append(fixed)
            continue
        for member in dict.fromkeys(members or catalog.members):
            array = find_array(dataset, catalog, member, [name], [frequency], period)
            if array is None or not _years(array, period):
                when = f" in {spell(period)}" if period else ""
                reason = f"there are no {FREQUENCIES[frequency]} values{when}."
                ledger.add("export", f"{name} {member}", "skipped", reason)
            else:
                grouped[base, member].append(array)
    return [Stack(base, member, tuple(arrays)) for (base, member), arrays in grouped.items()]


def _insist(dataset: str, stacks: Sequence[Stack], asked: Sequence[str], ledger: Ledger) -> None:
    """What was asked for by name must be there for some member, and so must anything at all."""
    found = {array.record.variable for stack in stacks for array in stack.arrays}
    lacking = [name for name in asked if not any(admits([name], variable) for variable in found)]
    dated = any(stack.arrays[0].timeline.dated for stack in stacks)
    if lacking or (not asked and not dated and ledger.reasons("skipped")):
        raise StudyError(
            f"{dataset}: {', '.join(lacking) or 'it'} cannot be exported: "
            f"{' '.join(ledger.reasons('skipped'))} `earthmark inspect` shows what there is."
        )


def _variant_labels(members: Sequence[str]) -> dict[str, str]:
    """Members keep their names if all are CMOR's, and are otherwise numbered in their order."""
    if all(_VARIANT.fullmatch(member) for member in members):
        return {member: member for member in members} | {EVERY_MEMBER: "r1i1p1f1"}
    return {member: f"r{number}i1p1f1" for number, member in enumerate(members, 1)}


def _member_attributes(
    stack: Stack, labels: Mapping[str, str], dataset: str, ledger: Ledger
) -> dict[str, str]:
    """Which member a stack is, and all that was noted about it on the way into the store."""
    subjects = {f"{a.record.variable} {a.record.member}" for a in stack.arrays}
    subjects |= {stack.member, stack.variable}
    notes = [
        text
        for (owner, text), about in ledger.notes.items()
        if owner == dataset and subjects.intersection(about)
    ]
    start, _, variant = labels[stack.member].rpartition("-")
    return {
        "sub_experiment_id": start or "none",
        "variant_label": variant,
        "variant_info": f"member {stack.member} of the source",
        "comment": "; ".join(notes),
    }


def _files(stack: Stack, holdings: Holdings, attrs: Mapping[str, str]) -> list[File]:
    """A file's time axis has no holes, so a step that is not sound on any level ends it."""
    first = stack.arrays[0]
    sound = np.unique(np.concatenate([holdings.slots(array) for array in stack.arrays]))
    if first.timeline.dated and sound.size:  # the other years were only screened
        years = set().union(*(holdings.wanted[array] for array in stack.arrays))
        sound = sound[np.isin(first.timeline.years(sound), list(years))]
    if not sound.size:
        breakdown = holdings.screening.cut_at(member_of(first))
        why = breakdown.describe(*member_of(first)) if breakdown else "Choose another `--period`."
        raise SourceError(f"{first}: no step is sound. {why}")
    for other in stack.arrays[1:]:
        if other.timeline != first.timeline or not other.record.grid.matches(first.record.grid):
            raise SourceError(
                f"{first} and {other} differ in grid or calendar, so they cannot share a file. "
                "Export each with `--variables`, to a folder of its own."
            )
    timeline, mesh = first.timeline, first.record.parts[0].piece.layout.plane.mesh
    grid = Grid.of(next(_fields(first, holdings, sound[:1]))[1])
    attrs = {
        **attrs,
        **cmor.global_attributes(stack.variable, timeline.frequency),
        "grid": str(grid),
        "grid_label": "gn" if grid.matches(first.record.grid) and not mesh else "gr",
    }
    spans = [np.array(run) for run in runs(sound.tolist())]
    return [File(cmor.file_name(attrs, timeline, s), stack, s, grid, attrs) for s in spans]


def _fields(array: Array, holdings: Holdings, slots: Slots) -> Iterator[tuple[int, xr.DataArray]]:
    """The sound steps among the consecutive `slots`, lazily: each run's place, and its field."""
    timeline = array.timeline
    for run in runs(np.intersect1d(slots, holdings.slots(array)).tolist()):
        if not timeline.dated:
            yield 0, holdings.field(array, ())
            continue
        first, last = timeline.years(np.array([run[0], run[-1]])).tolist()
        start = run[0] - timeline.span(first, first)[0]
        field = holdings.field(array, tuple(range(first, last + 1)))
        yield run[0] - slots[0], field[start : start + len(run)]


def _write(file: File, holdings: Holdings, folder: Folder) -> None:
    stack, timeline = file.stack, file.stack.arrays[0].timeline
    levels = [split_level(array.record.variable)[1] for array in stack.arrays]
    axes = time_axis(timeline, file.slots) if timeline.dated else {}
    axes |= cmor.vertical_axis(stack.variable, levels) | map_axes(file.grid)
    dims = tuple(dim for dim in ("time", "plev", "lat", "lon") if dim in axes)
    attrs = cmor.variable_attributes(stack.variable, timeline.frequency)
    with new_file(folder, file.name, axes, file.attrs) as netcdf:
        target = add_maps(netcdf, stack.variable, dims, attrs, FILL)
        for level, array in enumerate(stack.arrays):
            for start, field in _fields(array, holdings, file.slots):
                data = field.data
                edges = itertools.pairwise(start + np.cumsum((0, *data.chunks[0])))
                for edge, block in zip(edges, data.blocks, strict=True):
                    values = block.compute(scheduler="synchronous")
                    place = {"time": slice(*edge), "plev": level}
                    where = tuple(place.get(dim, slice(None)) for dim in dims)
                    target[where] = np.where(np.isnan(values), FILL, values)
