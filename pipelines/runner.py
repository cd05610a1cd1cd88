"""A whole run: plan, ingest, reduce, score, train, write."""

import os
import platform
import re
from datetime import UTC, datetime
from importlib.metadata import version
from typing import Any

import xarray as xr

import earthmark
from earthmark.errors import EarthmarkError, redact
from earthmark.folders import Folder, Path, absolute
from earthmark.pipelines.cluster import Cluster
from earthmark.pipelines.ingest import fill_store
from earthmark.pipelines.plan import Plan
from earthmark.pipelines.pmp.export import pmp_files
from earthmark.pipelines.results import Findings, Results, has_scores
from earthmark.pipelines.score import score_all
from earthmark.store import Store

_LIBRARIES = ("numpy", "scipy", "xarray", "zarr", "dask", "pangeo-forge-recipes")


def default_out(name: str) -> str:
    return "earthmark-results/" + (re.sub(r"[^\w.+-]+", "-", name).strip(".-")[:100] or "study")


def choose_store(given: Path | None, out: Path) -> Store:
    return Store(absolute(given or os.environ.get("EARTHMARK_STORE") or f"{out}/store"))


def run_plan(
    plan: Plan, folder: Folder, store: Store, cluster: str | None, report: bool
) -> Results:
    store.prepare()
    with Cluster(cluster) as workers:
        holdings = fill_store(plan.study, plan.wanted, store, workers, plan.ledger)
        findings = score_all(plan.comparisons, holdings, workers, plan.ledger)
        if plan.cast:
            from earthmark.pipelines.fingerprint.experiments import run_experiments

            findings |= run_experiments(plan.cast, holdings, workers, plan.ledger)
    scored = {row["diagnostic"] for row in findings.rows}
    for name in plan.named:
        if scored and name not in scored and not plan.ledger.reasons("failed"):
            plan.ledger.add(
                "score", name, "failed", f"{name} was asked for, but was skipped for every pair."
            )
    return conclude(plan, findings, folder, store, report)


def conclude(plan: Plan, findings: Findings, folder: Folder, store: Store, report: bool) -> Results:
    """Write the results. If there are none, raise the reasons and leave earlier results alone."""
    tree = xr.DataTree.from_dict(findings.fields)
    results = Results(findings.table(), tree, _account(plan, store), folder.url)
    if not findings.rows:
        if not has_scores(folder):
            results.write({})
        reasons = list(plan.ledger.reasons("failed") or plan.ledger.reasons("skipped"))
        raise EarthmarkError("\n  ".join(["nothing could be scored.", *reasons[:10]]))
    if plan.benchmarks is not None:
        results.benchmarks = plan.benchmarks.merge(
            results.metrics[["diagnostic", "variable"]].drop_duplicates()
        )
    folder.remove("report/index.html")  # it must never show other numbers than the folder holds
    results.write(findings.files | pmp_files(results.metrics))
    if report:
        from earthmark.pipelines.report import write_report

        write_report(results, Folder(folder / "report"))
    return results


def _account(plan: Plan, store: Store) -> dict[str, Any]:
    settings = plan.study.model_dump(mode="json", exclude_defaults=True)
    for dataset in settings["datasets"].values():
        dataset["path"] = [redact(path) for path in dataset["path"]]
    if plan.study.benchmarks:
        settings["benchmarks"] = redact(plan.study.benchmarks)
    return {
        "name": plan.study.name,
        "finished": datetime.now(UTC).isoformat(timespec="seconds"),
        "versions": {"earthmark": earthmark.__version__, "python": platform.python_version()}
        | {name: version(name) for name in _LIBRARIES},
        "settings": settings | {"store": redact(store.url)},
        "inputs": {
            name: {
                "role": plan.study.datasets[name].role,
                "source": catalog.source,
                "model": catalog.model,
                "experiment": catalog.experiment,
                "members": catalog.members,
                "variables": catalog.variables,
                "files": sorted({redact(part.url) for r in catalog.records for part in r.parts}),
                "left_out": {
                    name: redact(why) for name, why in (catalog.left_out | catalog.faults).items()
                },
            }
            for name, catalog in plan.catalogs.items()
        },
        "notes": [
            {"dataset": dataset, "about": subjects, "note": text}
            for (dataset, text), subjects in plan.ledger.notes.items()
        ],
        "work": [work._asdict() for work in plan.ledger.work],
    }
