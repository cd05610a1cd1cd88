"""The Python interface."""

import itertools
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import xarray as xr

from earthmark.errors import LimitBreached, PartialResults
from earthmark.folders import Path, absolute, storage_options
from earthmark.pipelines.arguments import Datasets, Entries, gather, located, spill, write_study
from earthmark.pipelines.cluster import Cluster
from earthmark.pipelines.ingest import plan_blocks
from earthmark.pipelines.ledger import Ledger
from earthmark.pipelines.limits import check_names
from earthmark.pipelines.plan import Plan, make_plan
from earthmark.pipelines.progress import say
from earthmark.pipelines.results import Results, claim_folder, has_scores
from earthmark.pipelines.runner import choose_store, default_out, ingest_plan, run_plan
from earthmark.pipelines.stability import STABILITY
from earthmark.recipes.blocks import withdraw_incomplete
from earthmark.recipes.dataset import open_dataset
from earthmark.store import Store
from earthmark.study import Input, Study, load_study


def open(
    path: Path | Sequence[Path],
    *,
    frequency: str | None = None,
    member: str | None = None,
    **settings: Any,
) -> xr.Dataset:
    """A file, folder, glob, Zarr store or URL as a lazy dataset in earthmark's normal form.

    Variables have CMOR names and units, with one for each pressure level (`ta-850`). `frequency`
    and `member` choose where there are several. `settings` are those of a dataset in a study.
    """
    paths = path if isinstance(path, list | tuple) else [path]
    source = Input.parse(located(list(map(str, paths))) | settings, "earthmark.open").anchored(".")
    return open_dataset(source, frequency, member)


def evaluate(
    model: Datasets,
    against: Datasets,
    *,
    period: str | tuple[int, int] | None = None,
    benchmarks: Path | None = None,
    require: Sequence[Mapping[str, Any]] = (),
    only: str | Sequence[str] = (),
    out: Path | None = None,
    store: Path | None = None,
    cluster: str | None = None,
    report: bool = True,
) -> Results:
    """Score models against references, with every diagnostic that the data allow.

    Each side is a path, `NAME=PATH` or an xarray object, a list of those, or a mapping from names
    to them. In a mapping, a value may also hold the settings of a dataset in a study:
    `{"Mine": {"path": "run/", "units": {"pr": "mm/day"}}}`. `benchmarks` is a folder of PMP's
    published results, to rank the models among, and `require` lists limits as a study does. The
    rest is as for `run`.
    """
    entries: Entries = {}
    name = "-vs-".join(
        "+".join(gather(*side, entries)[:3]) for side in ((model, "model"), (against, "reference"))
    )
    out = out or default_out(name)
    kept = choose_store(store, out)
    spill(entries, kept)
    settings = {"name": name, "period": period, "datasets": entries, "store": kept.url}
    further = {"benchmarks": benchmarks and str(benchmarks), "require": require}
    study = Study.parse(settings | further, "").anchored(".")
    limited = [limit.diagnostic for limit in study.require] * bool(only)
    planned = _plan(study, [*_names(only), *limited], kept)
    folder = claim_folder(out, "study")
    planned.origin = folder / "study.yaml"
    if not has_scores(folder):  # else the study must go on describing them, should this one fail
        write_study(study, folder)
    _say_unread(planned)
    results = run_plan(planned, folder, kept, cluster, report)
    write_study(study, folder)
    return _warn_of_failures(results)


def run(
    study: Path | Mapping[str, Any],
    *,
    only: str | Sequence[str] = (),
    out: Path | None = None,
    store: Path | None = None,
    cluster: str | None = None,
    report: bool = True,
) -> Results:
    """Run a study, given as a YAML file or as a mapping with the same keys.

    `only` names diagnostics to run, `out` is the results folder and `store` where ingested data
    are kept. `cluster` is "local" or a scheduler's address; by default the current Dask client is
    used if there is one. If some work fails, the rest is returned with a warning. If nothing can
    be scored, an `EarthmarkError` says why.
    """
    with planning(study, only=only, out=out, store=store) as (planned, kept):
        folder = claim_folder(out or default_out(planned.study.name), "study")
        _say_unread(planned)
        return _warn_of_failures(run_plan(planned, folder, kept, cluster, report))


@contextmanager
def planning(
    study: Path | Mapping[str, Any],
    *,
    only: str | Sequence[str] = (),
    out: Path | None = None,
    store: Path | None = None,
    renew: bool = False,
) -> Iterator[tuple[Plan, Store]]:
    """A study's plan and its store. Its storage options hold as long as the context does."""
    is_file = not isinstance(study, Mapping)
    parsed = (
        Study.parse(study, "study").anchored(".")
        if isinstance(study, Mapping)
        else load_study(study)
    )
    results = absolute(out or default_out(parsed.name))
    kept = choose_store(store or parsed.store, results)
    with storage_options(parsed.storage_options):
        planned = _plan(parsed, _names(only), kept, renew)
        planned.origin = absolute(str(study)) if is_file else results
        yield planned, kept


def _plan(study: Study, only: Sequence[str], store: Store, renew: bool = False) -> Plan:
    """The limits of a diagnostic that `only` leaves out cannot be checked.

    Stability is never left out.
    """
    check_names(study)
    if only and any(limit.diagnostic == STABILITY for limit in study.require):
        only = [*only, STABILITY]
    checked = tuple(limit for limit in study.require if not only or limit.diagnostic in only)
    planned = make_plan(study.model_copy(update={"require": checked}), only, store, renew)
    for limit in (limit for limit in study.require if limit not in checked):
        planned.ledger.note("require", limit.diagnostic, "not run, so its limits are not checked")
    return planned


def plan(study: Path | Mapping[str, Any], **options: Any) -> Plan:
    with planning(study, **options) as (planned, _):
        return planned


def ingest(study: Path, *, cluster: str, **options: Any) -> tuple[Ledger, str]:
    """Fill the store. Returns the account of the work, and where the store is."""
    with planning(study, renew=True, **options) as (planned, kept), Cluster(cluster) as workers:
        kept.prepare()
        # A run mends what it finds damaged, but the next one may have no network to do that with.
        blocks = plan_blocks(planned.wanted, planned.screened)
        withdraw_incomplete(kept, itertools.chain(*blocks.values()))
        ingest_plan(planned, kept, workers)
        kept.claim(planned.claim, planned.study.name)
    return planned.ledger, kept.url


def train(study: Path, *, cluster: str, **options: Any) -> tuple[Ledger, str]:
    """Fit a study's classifiers. Returns the account of the work, and where the store is."""
    from earthmark.pipelines.fingerprint.nodes import train_study

    with (
        planning(study, only="fingerprint", **options) as (planned, kept),
        Cluster(cluster) as workers,
    ):
        train_study(planned, kept, workers)
        if planned.ledger.counts()["done"]:  # of several processes, only the first does any work
            kept.claim(planned.claim, planned.study.name)
    return planned.ledger, kept.url


def classify(
    datasets: Datasets,
    classifier: Path,
    *,
    out: Path | None = None,
    store: Path | None = None,
    cluster: str | None = None,
    report: bool = True,
) -> Results:
    """Give each day of some datasets its probability of being an observation.

    `classifier` is a file that earthmark trained, or one that Brunner and Sippel (2023) published.
    """
    from earthmark.models.classifier import load_classifier
    from earthmark.pipelines.fingerprint.classify import classify_study

    loaded = load_classifier(path := absolute(classifier))
    entries: Entries = {}
    name = "classify-" + "+".join(gather(datasets, "model", entries)[:3])
    out = out or default_out(name)
    kept = choose_store(store, out)
    spill(entries, kept)
    study = Study.parse({"name": name, "datasets": entries}, "").anchored(".")
    return _warn_of_failures(classify_study(study, path, loaded, out, kept, cluster, report))


def _names(only: str | Sequence[str]) -> list[str]:
    return [
        name.strip()
        for name in (only.split(",") if isinstance(only, str) else only)
        if name.strip()
    ]


def _say_unread(planned: Plan) -> None:
    """The rest of the run may take hours, and one may prefer to stop it and mend the study."""
    for work in planned.ledger.work if planned.wanted else ():
        if (work.stage, work.status) == ("read", "failed"):
            say(f"Going on without {work.name}: {work.reason.splitlines()[0]}")


def _warn_of_failures(results: Results) -> Results:
    for reason in dict.fromkeys(work["reason"] for work in results.failed):
        if reason not in results.breaches:
            warnings.warn(reason, PartialResults, stacklevel=3)
    for breach in results.breaches:
        warnings.warn(breach, LimitBreached, stacklevel=3)
    return results
