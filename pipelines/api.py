"""The Python interface."""

import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import xarray as xr

from earthmark.errors import PartialResults
from earthmark.folders import Path, absolute
from earthmark.pipelines.arguments import Datasets, Entries, gather, spill, write_study
from earthmark.pipelines.cluster import Cluster
from earthmark.pipelines.ingest import fill_store
from earthmark.pipelines.ledger import Ledger
from earthmark.pipelines.plan import Plan, make_plan
from earthmark.pipelines.results import Results, claim_folder, has_scores
from earthmark.pipelines.runner import choose_store, default_out, run_plan
from earthmark.recipes.dataset import open_dataset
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
    paths = [absolute(p) for p in (path if isinstance(path, list | tuple) else [path])]  # type: ignore[arg-type]
    source = Input.parse({"path": paths, **settings}, "earthmark.open")
    return open_dataset(source, frequency, member)


def evaluate(
    model: Datasets,
    against: Datasets,
    *,
    period: str | tuple[int, int] | None = None,
    benchmarks: Path | None = None,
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
    published results, to rank the models among. The rest is as for `run`.
    """
    entries: Entries = {}
    name = "-vs-".join(
        "+".join(gather(*side, entries)[:3]) for side in ((model, "model"), (against, "reference"))
    )
    out = out or default_out(name)
    kept = choose_store(store, out)
    spill(entries, kept)
    settings = {"name": name, "period": period, "datasets": entries, "store": store and kept.url}
    study = Study.parse(settings | {"benchmarks": benchmarks and absolute(benchmarks)}, "")
    planned = make_plan(study, _names(only))
    folder = claim_folder(out, "study")
    if not has_scores(folder):  # else the study must go on describing them, should this one fail
        write_study(study, folder)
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
    planned = plan(study, only=only)
    folder = claim_folder(out or default_out(planned.study.name), "study")
    kept = choose_store(store or planned.study.store, folder.url)
    return _warn_of_failures(run_plan(planned, folder, kept, cluster, report))


def plan(study: Path | Mapping[str, Any], *, only: str | Sequence[str] = ()) -> Plan:
    parsed = (
        Study.parse(study, "study").anchored(".")
        if isinstance(study, Mapping)
        else load_study(study)
    )
    return make_plan(parsed, _names(only))


def ingest(
    study: Path, *, only: str, out: Path | None, store: Path | None, cluster: str
) -> tuple[Ledger, str]:
    """Fill the store. Returns the account of the work, and where the store is."""
    planned = plan(study, only=only)
    kept = choose_store(store or planned.study.store, out or default_out(planned.study.name))
    kept.prepare()
    with Cluster(cluster) as workers:
        fill_store(planned.study, planned.wanted, kept, workers, planned.ledger)
    return planned.ledger, kept.url


def train(study: Path, *, out: Path | None, store: Path | None, cluster: str) -> tuple[Ledger, str]:
    """Fit a study's classifiers. Returns the account of the work, and where the store is."""
    from earthmark.pipelines.fingerprint.nodes import train_study

    planned = plan(study, only="fingerprint")
    kept = choose_store(store or planned.study.store, out or default_out(planned.study.name))
    with Cluster(cluster) as workers:
        train_study(planned, kept, workers)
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

    loaded = load_classifier(absolute(classifier))
    entries: Entries = {}
    name = "classify-" + "+".join(gather(datasets, "model", entries)[:3])
    out = out or default_out(name)
    kept = choose_store(store, out)
    spill(entries, kept)
    study = Study.parse({"name": name, "datasets": entries}, "")
    return _warn_of_failures(classify_study(study, loaded, out, kept, cluster, report))


def _names(only: str | Sequence[str]) -> list[str]:
    return [
        name.strip()
        for name in (only.split(",") if isinstance(only, str) else only)
        if name.strip()
    ]


def _warn_of_failures(results: Results) -> Results:
    for reason in dict.fromkeys(work["reason"] for work in results.failed):
        warnings.warn(reason, PartialResults, stacklevel=3)
    return results
