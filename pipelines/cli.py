"""The command line. Each command imports what it needs itself, so that `--help` is quick."""

import atexit
import gc
import os
import re
import sys
import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Annotated

import typer

import earthmark
from earthmark.errors import EarthmarkError, Outcome, StudyError, explain, redact
from earthmark.periods import Years, parse_period

if TYPE_CHECKING:
    from earthmark.pipelines.arguments import Entries
    from earthmark.pipelines.results import Results

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    epilog=(
        "Exit status: 0 all done; 1 some work failed, or nothing could be scored; 2 a wrong "
        "command or study; 3 a limit under `require:` was breached."
    ),
)

_SOURCE = "a file, folder, quoted glob, Zarr store or URL, optionally as NAME=PATH"
StudyFile = Annotated[str, typer.Argument(metavar="STUDY.yaml", help="The study file.")]
Only = Annotated[
    str, typer.Option(metavar="NAME,...", help="Run only these diagnostics.", show_default=False)
]
Out = Annotated[
    str | None,
    typer.Option(metavar="DIR", help="The results folder.  [default: earthmark-results/NAME]"),
]
StoreUrl = Annotated[
    str | None,
    typer.Option(
        metavar="URL",
        help=(
            "Where ingested data are kept.  [default: the study's, $EARTHMARK_STORE, or DIR/store]"
        ),
    ),
]
Where = Annotated[
    str,
    typer.Option(
        metavar="local|gateway|ADDRESS",
        help="Threads on this machine, a new cluster from Dask Gateway, or a scheduler's address.",
    ),
]
Settings = Annotated[
    list[str] | None,
    typer.Option(
        metavar="YAML",
        help=(
            "Those of a dataset in a study, as in 'start: 1979-01-01', or among several datasets "
            "'NAME: {start: 1979-01-01}'. May be repeated."
        ),
        show_default=False,
    ),
]
Report = Annotated[bool, typer.Option(help="Draw the HTML report.")]


def _show_version(asked: bool) -> None:
    if asked:
        print(f"earthmark {earthmark.__version__}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version.")
    ] = False,
) -> None:
    """Judge climate models, physical and learned, against observations.

    To begin: earthmark evaluate MODEL --against REFERENCE
    """


@app.command()
def evaluate(
    models: Annotated[list[str], typer.Argument(metavar="MODEL...", help=f"Each is {_SOURCE}.")],
    against: Annotated[
        list[str], typer.Option(metavar="REFERENCE", help="Like a MODEL. Repeat it for several.")
    ],
    period: Annotated[
        str | None,
        typer.Option(
            metavar="1981-2013", help="The years to score.  [default: all that a pair shares]"
        ),
    ] = None,
    benchmarks: Annotated[
        str | None,
        typer.Option(metavar="PATH", help="PMP's published results, to rank the models among."),
    ] = None,
    settings: Settings = None,
    only: Only = "",
    out: Out = None,
    store: StoreUrl = None,
    cluster: Where = "local",
    report: Report = True,
) -> None:
    """Score models against references, with every diagnostic that the data allow.

    The study that this amounts to is written to DIR/study.yaml, for `earthmark run`.
    """
    from earthmark.pipelines.arguments import described

    ours, theirs = described({"model": models, "reference": against}, settings or ())
    with _hinting(ours | theirs):
        results = earthmark.evaluate(
            ours,
            theirs,
            period=period,
            benchmarks=benchmarks,
            only=only,
            out=out,
            store=store,
            cluster=cluster,
            report=report,
        )
    _finish(results, ours | theirs)


@app.command()
def run(
    study: StudyFile,
    only: Only = "",
    out: Out = None,
    store: StoreUrl = None,
    cluster: Where = "local",
    report: Report = True,
) -> None:
    """Run a study. Work that the store already holds is not done again."""
    _finish(earthmark.run(study, only=only, out=out, store=store, cluster=cluster, report=report))


@app.command()
def plan(study: StudyFile, only: Only = "", out: Out = None, store: StoreUrl = None) -> None:
    """Show what a study would run, over which years and how many bytes, and what it would skip."""
    from earthmark.pipelines import api, console

    planned = api.plan(study, only=only, out=out, store=store)
    console.show_plan(planned)
    raise typer.Exit(bool(planned.ledger.reasons("failed") or not planned.wanted))


@app.command()
def ingest(
    study: StudyFile,
    only: Only = "",
    out: Out = None,
    store: StoreUrl = None,
    cluster: Where = "local",
) -> None:
    """Fill the store with all that a study needs, so that it can then run with no network."""
    from earthmark.pipelines import api, console

    ledger, url = api.ingest(study, only=only, out=out, store=store, cluster=cluster)
    console.show_work(ledger.work)
    console.show_path("Store", url)
    raise typer.Exit(bool(ledger.reasons("failed") or not ledger.counts().keys() - {"skipped"}))


@app.command()
def train(
    study: StudyFile, out: Out = None, store: StoreUrl = None, cluster: Where = "local"
) -> None:
    """Fit a study's classifiers into the store, and stop. `earthmark run` then scores them.

    To train the networks on several GPUs or nodes, start this on each with `torchrun`.
    """
    from earthmark.pipelines import api, console

    ledger, url = api.train(study, out=out, store=store, cluster=cluster)
    console.show_work(ledger.work)
    console.show_path("Store", url)
    raise typer.Exit(bool(ledger.reasons("failed")))


@app.command()
def inspect(
    paths: Annotated[
        list[str],
        typer.Argument(
            metavar="PATH...",
            help="Files, folders, globs, Zarr stores or URLs of one dataset; or a study file.",
        ),
    ],
    settings: Settings = None,
) -> None:
    """Show how a source is understood: variables, units, grid, calendar, span, gaps and doubts."""
    from earthmark.pipelines import console
    from earthmark.pipelines.arguments import located
    from earthmark.recipes.catalog import read_catalog
    from earthmark.study import Input, parse_settings

    if paths[0].lower().endswith((".yaml", ".yml")):
        if settings:
            raise StudyError(f"--settings is for paths. Put them in {paths[0]} instead.")
        raise typer.Exit(not console.inspect_study(paths[0]))
    source = Input.parse(parse_settings(settings or ()) | located(paths), "--settings")
    with _hinting({}):
        catalog = read_catalog(source.anchored("."))
    sound = console.show_catalog(catalog)
    _print_hint(catalog.faults.values(), {})
    raise typer.Exit(not sound)


@app.command()
def clean(
    study: StudyFile,
    delete: Annotated[bool, typer.Option("--delete", help="Remove what is shown.")] = False,
    out: Out = None,
    store: StoreUrl = None,
) -> None:
    """Show what the store holds that neither this study nor any other uses now."""
    from earthmark.pipelines import api, console
    from earthmark.pipelines.clean import find_unused, remove

    with api.planning(study, out=out, store=store) as (planned, kept):
        unused = find_unused(planned, kept)
        if delete:
            remove(unused, planned, kept)
    console.show_unused(unused.files, unused.others, delete)


@app.command()
def classify(
    paths: Annotated[list[str], typer.Argument(metavar="PATH...", help=f"Each is {_SOURCE}.")],
    classifier: Annotated[
        str,
        typer.Option(
            metavar="FILE_OR_URL",
            help="One that earthmark trained, or Brunner and Sippel's .sav or .h5.",
        ),
    ],
    settings: Settings = None,
    out: Out = None,
    store: StoreUrl = None,
    cluster: Where = "local",
    report: Report = True,
) -> None:
    """Give each day of some datasets its probability of being an observation."""
    from earthmark.pipelines.arguments import described

    (datasets,) = described({"model": paths}, settings or ())
    with _hinting(datasets):
        results = earthmark.classify(
            datasets, classifier, out=out, store=store, cluster=cluster, report=report
        )
    _finish(results, datasets)


@app.command()
def report(
    folders: Annotated[list[str], typer.Argument(metavar="DIR...", help="Results folders.")],
    out: Annotated[
        str | None,
        typer.Option(
            metavar="DIR",
            help="Where to put report/.  [default: the one DIR, or earthmark-results/combined]",
        ),
    ] = None,
    format: Annotated[
        str,
        typer.Option(metavar="html|pdf|png", help="The report, or its figures as files for print."),
    ] = "html",
    only: Annotated[
        str,
        typer.Option(
            metavar="WORDS", help="For print: the figures whose names hold all these words."
        ),
    ] = "",
) -> None:
    """Draw the report of a results folder again, or compare several with the first."""
    from earthmark.pipelines import console
    from earthmark.pipelines.report import report_on

    url = report_on(folders, out, format.lower(), only.replace(",", " ").split())
    console.show_path("Report" if format == "html" else "Figures", url)


@app.command()
def forcing(
    paths: Annotated[
        list[str],
        typer.Argument(metavar="PATH...", help="Monthly means of SST (tos) and sea ice (siconc)."),
    ],
    out: Annotated[str, typer.Option(metavar="DIR", help="A folder or URL for the files.")],
    ice: Annotated[
        str | None,
        typer.Option(metavar="PATH|none", help="Sea ice from another source, or none anywhere."),
    ] = None,
    form: Annotated[
        str, typer.Option(metavar="cf|ace2|neuralgcm", help="The names, units and axes to write.")
    ] = "cf",
    frequency: Annotated[
        str | None, typer.Option(metavar="day|6hr", help="[default: day for cf, else 6hr]")
    ] = None,
    grid: Annotated[
        str | None,
        typer.Option(
            metavar="2.5|F32",
            help="A step in degrees, or a Gaussian grid.  [default: the SST's, or the model's]",
        ),
    ] = None,
    calendar: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="[default: the SST's for cf, else proleptic_gregorian]"),
    ] = None,
    period: Annotated[
        str | None, typer.Option(metavar="1981-2013", help="The years to write.  [default: all]")
    ] = None,
    warming: Annotated[float, typer.Option(metavar="K", help="Add this to every SST.")] = 0,
    template: Annotated[
        str | None,
        typer.Option(metavar="PATH", help="A forcing of ACE2, whose ocean is to be replaced."),
    ] = None,
    settings: Settings = None,
) -> None:
    """Turn monthly SST and sea ice into daily or 6-hourly values that keep every monthly mean."""
    from earthmark.folders import absolute
    from earthmark.pipelines.forcing import write_forcing

    names, notes = write_forcing(
        paths,
        out,
        ice=ice,
        form=form,
        frequency=frequency,
        grid=grid,
        calendar=calendar,
        period=_years(period),
        warming=warming,
        template=template,
        settings=settings or (),
    )
    for note in notes:
        print(f"note: {redact(note)}")
    print(f"Wrote {' to '.join(dict.fromkeys([names[0], names[-1]]))} in {redact(absolute(out))}")


@app.command()
def export(
    source: Annotated[
        str, typer.Argument(metavar="STUDY.yaml|PATH", help=f"A study file, or {_SOURCE}.")
    ],
    dataset: Annotated[
        str | None, typer.Argument(metavar="DATASET", help="Which of the study's datasets.")
    ] = None,
    settings: Settings = None,
    variables: Annotated[
        str, typer.Option(metavar="NAME,...", help="`ta` is all its levels.  [default: all]")
    ] = "",
    frequency: Annotated[str, typer.Option(metavar="mon|day", help="That of the files.")] = "mon",
    period: Annotated[
        str | None,
        typer.Option(metavar="1981-2013", help="[default: the dataset's, the study's, or all]"),
    ] = None,
    members: Annotated[str, typer.Option(metavar="NAME,...", help="[default: all]")] = "",
    experiment: Annotated[
        str | None, typer.Option(metavar="NAME", help="The experiment_id.  [default: the files']")
    ] = None,
    out: Annotated[
        str | None,
        typer.Option(
            metavar="DIR",
            help="A folder or URL for the files.  [default: earthmark-results/NAME/export/DATASET]",
        ),
    ] = None,
    store: Annotated[
        str | None,
        typer.Option(
            metavar="URL",
            help="[default: the study's, $EARTHMARK_STORE, or earthmark-results/NAME/store]",
        ),
    ] = None,
    cluster: Where = "local",
) -> None:
    """Write a dataset as CMOR-style NetCDF, for tools such as PMP and ESMValTool."""
    from earthmark.pipelines import console
    from earthmark.pipelines.export import export_dataset

    ledger, url = export_dataset(
        source,
        dataset,
        settings=settings or (),
        variables=variables.replace(",", " ").split(),
        frequency=frequency,
        period=_years(period),
        members=members.replace(",", " ").split(),
        experiment=experiment,
        out=out,
        store=store,
        cluster=cluster,
    )
    for (_, note), about in ledger.notes.items():
        print(f"note: {about[0]}{' and others' if about[1:] else ''}: {note}")
    console.show_work(ledger.work)
    console.show_path("Files", url)
    raise typer.Exit(bool(ledger.reasons("failed")))


@app.command()
def sample(
    folder: Annotated[str, typer.Argument(metavar="DIR", help="A new or empty folder.")],
) -> None:
    """Write small synthetic inputs with known answers, and a study of them."""
    from earthmark.pipelines.sample import write_sample

    print(f"Now try: earthmark run {write_sample(folder)}")


def _years(period: str | None) -> Years | None:
    try:
        return None if period is None else parse_period(period)
    except ValueError as error:
        raise StudyError(f"--period: {error}") from None


def _finish(results: "Results", datasets: "Entries | None" = None) -> None:
    """`datasets` are those of the command line, if the run had no study file."""
    from earthmark.pipelines import console

    console.show_results(results)
    if datasets:
        _print_hint((work["reason"] for work in results.failed), datasets)
    raise typer.Exit(3 if results.has_limits and results.breaches else bool(results.failed))


def _hint(reasons: Iterable[str], datasets: "Entries") -> str:
    """The option that gives the first setting that some refusals ask for, if they ask for any."""
    from earthmark.study import Input

    for reason in reasons:
        # Of "Set `start:`, as in `start: 1979-01-01`", the example comes last.
        asked = re.findall(r"`(\w+):([^`]*)`", reason)
        if keys := [key for key, _ in asked if key in Input.model_fields]:
            setting = f"{keys[0]}: {dict(asked)[keys[0]].strip() or '...'}"
            if len(datasets) > 1:
                named = [n for n, d in datasets.items() if any(p in reason for p in d["path"])]
                setting = f"{named[0] if len(named) == 1 else 'NAME'}: {{{setting}}}"
            return f"hint: with the value that fits your data, add --settings '{setting}'"
    return ""


def _print_hint(reasons: Iterable[str], datasets: "Entries") -> None:
    if hint := _hint(reasons, datasets):
        print(hint, file=sys.stderr)


@contextmanager
def _hinting(datasets: "Entries") -> Iterator[None]:
    try:
        yield
    except EarthmarkError as error:
        if hint := _hint(str(error).splitlines(), datasets):
            raise type(error)(f"{error}\n{hint}") from None
        raise


def _refuse_expanded_reference(args: Sequence[str]) -> None:
    """The shell turns `--against obs/*.nc` into one reference and many models."""
    if args[:1] == ["evaluate"] and len(args) > 1 and not args[1].startswith("-"):
        for option, value, following in zip(args, args[1:], args[2:], strict=False):
            if option == "--against" and not following.startswith("-"):
                raise StudyError(
                    f"--against takes one path, but {value} is followed by {following}. Put a glob "
                    "in quotes, repeat --against for each reference, and name all models first."
                )


def main(args: Sequence[str] | None = None) -> None:
    """Run a command. An error is one message, with no traceback."""
    if own_process := args is None:
        # Imports and Dask graphs make many objects and little garbage. Searching it out again and
        # again, and once more on exit, costs a second.
        gc.set_threshold(100_000)
        atexit.register(gc.freeze)
    args = sys.argv[1:] if args is None else list(args)
    try:
        _refuse_expanded_reference(args)
        with warnings.catch_warnings(action="ignore", category=Outcome):  # they are printed
            app(args, prog_name="earthmark")
    except SystemExit as stop:
        if own_process and stop.code == 130:
            # After Ctrl-C threads may still be busy. Python would wait for some, and abort on
            # ending one that is inside PyTorch.
            sys.stdout.flush()
            os._exit(130)
        raise
    except Exception as error:
        expected = isinstance(error, EarthmarkError | OSError)
        advice = (
            ""
            if expected
            else "\nThis is a fault in earthmark. Set EARTHMARK_TRACEBACK=1 to see where."
        )
        print(f"error: {explain(error)}{advice}", file=sys.stderr)
        sys.exit(getattr(error, "exit_status", 1))
