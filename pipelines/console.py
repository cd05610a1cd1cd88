"""What the commands print."""

import re
import sys
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence

import pandas as pd
from dask.utils import format_bytes

from earthmark.errors import EarthmarkError, SourceError, redact
from earthmark.folders import Folder, storage_options
from earthmark.periods import spell
from earthmark.pipelines.diagnostics import diagnostics
from earthmark.pipelines.ingest import plan_blocks
from earthmark.pipelines.ledger import Work, reasons
from earthmark.pipelines.plan import Plan
from earthmark.pipelines.results import Results
from earthmark.recipes.blocks import Block, bytes_to_read
from earthmark.recipes.catalog import Catalog, read_catalog
from earthmark.recipes.fields import source_field
from earthmark.recipes.records import Record
from earthmark.recipes.sources import Scope
from earthmark.study import load_study
from earthmark.variables import describe

MAX_ROWS = 40  # of all summary tables together
MAX_NOTES = 6  # and as many reasons for skipping


def _table(title: str, table: pd.DataFrame) -> None:
    lines = [list(table.columns), *table.astype(str).values.tolist()]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    print(f"\n{redact(title)}")
    for line in lines:
        print("  " + "  ".join(map(str.ljust, line, widths)).rstrip())


def _some(names: Sequence[str], most: int = 3) -> str:
    return ", ".join(names[:most]) + (f" and {len(names) - most} more" if names[most:] else "")


def show_path(what: str, url: str) -> None:
    print(f"{what}: {redact(url)}")


def _show_reasons(work: Sequence[Work], most: int | None = None) -> None:
    skipped = list(reasons(work, "skipped").items())
    for reason, names in skipped[:most]:
        about = (
            names[0]
            if len(names) == 1
            else ", ".join(dict.fromkeys(n.split()[0] for n in names)) + f" ({len(names)})"
        )
        print(f"skipped {about}: {reason}")
    if most and skipped[most:]:
        print(
            f"... and {len(skipped) - most} more reasons for skipping, in run.json and the report"
        )
    sys.stdout.flush()
    for reason in reasons(work, "failed"):
        print(f"error: {reason}", file=sys.stderr)


def show_work(work: Sequence[Work], most: int | None = None) -> None:
    _show_reasons(work, most)
    counts = Counter(piece.status for piece in work)
    print("Work: " + ", ".join(f"{counts[s]} {s}" for s in ("done", "reused", "skipped", "failed")))


def _show_scorecard(results: Results) -> None:
    """For a study whose headline numbers would fill many screens."""
    cells = results.scorecard.assign(value=results.scorecard.value.map("{:.2g}".format))
    table = cells.pivot_table("value", "dataset", "diagnostic", "first", sort=False).fillna("")
    table.loc["(ideal)"] = [
        f"{d.grade.ideal:g}" for d in map(diagnostics().get, table) if d and d.grade
    ]
    _table("Scorecard: the middle case of each diagnostic", table.reset_index())


def show_results(results: Results) -> None:
    tables = results.summary()
    if sum(map(len, tables.values())) > 2 * MAX_ROWS and results.cases.dataset.nunique() > 1:
        graded = {diagnostics()[name].title for name in results.cases.diagnostic.unique()}
        tables = {title: table for title, table in tables.items() if title not in graded}
        _show_scorecard(results)
    most = max(4, MAX_ROWS // max(len(tables), 1))
    for title, table in tables.items():
        _table(title, table.head(most))
        if len(table) > most:
            print(f"  ... and {len(table) - most} more rows")
    print()
    notes = results.run["notes"]
    for note in notes[:MAX_NOTES]:
        print(f"note: {note['dataset']} ({_some(note['about'], 2)}): {note['note']}")
    if notes[MAX_NOTES:]:
        print(f"... and {len(notes) - MAX_NOTES} more notes, in run.json and the report")
    show_work([Work(**work) for work in results.run["work"]], MAX_NOTES)
    folder = Folder(results.folder)
    show_path("Numbers", folder / "metrics.csv")
    if folder.has("report/index.html"):
        show_path("Report", folder / "report/index.html")
    sys.stdout.flush()
    for breach in results.breaches if results.has_limits else ():
        print(f"breach: {breach}", file=sys.stderr)


def show_plan(plan: Plan) -> None:
    variables = defaultdict(list)
    for c in plan.comparisons:
        for member in c.members:
            span = c.span([member], lambda array: array.months)
            years = " against ".join(dict.fromkeys(spell(y) if y else "climatology" for y in span))
            variables[c.diagnostic.name, c.model, member.member, c.reference.dataset, years].append(
                c.variable
            )
    if variables:
        columns = ["diagnostic", "model", "member", "reference", "years", "variables"]
        _table(
            "Scores",
            pd.DataFrame([(*k, " ".join(v)) for k, v in variables.items()], columns=columns),
        )
    watched = defaultdict(list)
    for array, years_watched in plan.watched.items():
        watched[array.dataset, array.record.member, spell(years_watched)].append(
            array.record.variable
        )
    if watched:
        columns = ["model", "member", "years", "variables"]
        _table(
            "Stability",
            pd.DataFrame([(*k, " ".join(v)) for k, v in watched.items()], columns=columns),
        )
    if cast := plan.cast:
        rows = [
            (
                actor.name,
                "observation" if actor.observation else "model",
                spell(cast.training_years(actor, actor.members[0].months))
                if actor.trained
                else "none",
                ", ".join(map(spell, cast.test_periods(actor, actor.members[0].months).values())),
            )
            for actor in cast.actors
        ]
        title = f"Fingerprint ({', '.join(cast.settings.classifiers)})"
        _table(title, pd.DataFrame(rows, columns=["dataset", "class", "train", "test"]))
    blocks: dict[str, list[Block]] = defaultdict(list)
    for array, own in plan_blocks(plan.wanted, plan.screened).items():
        blocks[array.dataset] += own
    sizes = Counter({name: bytes_to_read(own) for name, own in blocks.items()})
    sizes["total"] = sizes.total()
    amounts = pd.DataFrame(
        {"dataset": list(sizes), "size": list(map(format_bytes, sizes.values()))}
    )
    _table("To read, uncompressed, unless the store has it", amounts)
    print()
    for (dataset, note), _ in plan.ledger.notes.items():
        print(f"note: {dataset}: {note}")
    _show_reasons(plan.ledger.work)


def inspect_study(path: str) -> bool:
    """Describe each dataset of a study, with its settings. Returns whether all is sound."""
    study, sound = load_study(path), True
    with storage_options(study.storage_options):
        for name, dataset in study.datasets.items():
            print(f"\n== {name}")
            try:
                sound &= show_catalog(
                    read_catalog(dataset, Scope(years=dataset.period or study.period))
                )
            except EarthmarkError as error:
                print(f"error: {error}", file=sys.stderr)
                sound = False
    return sound


def show_catalog(catalog: Catalog) -> bool:
    """Describe a dataset, and read the first step of each record. Returns whether all is sound."""
    facts = {
        "files": len(catalog.urls),
        "source": catalog.source,
        "model": catalog.model,
        "experiment": catalog.experiment,
    }
    print(", ".join(f"{name}: {value}" for name, value in facts.items() if value))
    members, doubts = defaultdict(list), defaultdict(list)
    faults = list(catalog.faults.values())
    for record in catalog.records:
        members[_describe(record)].append(record.member)
        for note in record.notes:
            doubts[note].append(record.variable)
        try:
            source_field(record.between(record.slots[0], record.slots[0] + 1)).compute()
        except SourceError as error:
            faults.append(str(error))
    columns = ["variable", "units", "frequency", "calendar", "span", "steps", "grid", "members"]
    _table("Variables", pd.DataFrame([(*k, _some(v)) for k, v in members.items()], columns=columns))
    _list("Chosen", catalog.notes)
    _list("Doubts", (f"{_some(sorted(set(names)))}: {note}" for note, names in doubts.items()))
    strange = [name for name, why in catalog.left_out.items() if "earthmark knows" in why]
    left_out = [why for name, why in catalog.left_out.items() if name not in strange[1:]]
    _list("Left out", left_out + [f"Also unknown: {', '.join(strange[1:])}"] * bool(strange[1:]))
    _list("Faults", faults)
    return not faults


def _describe(record: Record) -> tuple[str, ...]:
    timeline, layout = record.timeline, record.parts[0].piece.layout
    name = (
        record.variable
        if record.variable.startswith(layout.name)
        else f"{record.variable} (from {layout.name})"
    )
    units = describe(record.variable).units
    read_as = layout.conversion
    if record.formula:
        name = f"{record.variable} (derived)"
    elif (abs(read_as.scale), read_as.offset) != (1, 0):
        units += f" (from {read_as.units})"
    span = " to ".join(dict.fromkeys(map(timeline.label, record.slots[[0, -1]])))
    return (
        name,
        units,
        timeline.frequency,
        timeline.calendar,
        span,
        str(record.slots.size),
        str(record.grid),
    )


def _list(title: str, items: Iterable[str]) -> None:
    if lines := [f"  {redact(item)}" for item in items]:
        print("", title, *lines, sep="\n")


def show_unused(
    files: Mapping[str, Mapping[str, int]], others: Sequence[str], removed: bool
) -> None:
    sizes: dict[str, list[int]] = defaultdict(list)
    for key, own in sorted(files.items()):
        sizes[re.sub(r"(_[\d-]+)?_[0-9a-f]{20}$|(?<=/)\.?[0-9a-f]{32}.*", "", key)].append(
            sum(own.values())
        )
    rows = [(kind, len(each), format_bytes(sum(each))) for kind, each in sizes.items()]
    total = format_bytes(sum(map(sum, sizes.values())))
    if rows:
        _table("No longer used", pd.DataFrame(rows, columns=["kind", "entries", "size"]))
        print(f"\nRemoved {total}." if removed else f"\nAdd --delete to remove these {total}.")
    else:
        print("Nothing to remove.")
    if others:
        print(f"Kept, whatever these other studies have used: {_some(others, 10)}")
