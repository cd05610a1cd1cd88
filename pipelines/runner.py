"""A whole run: plan, ingest, reduce, score, train, write."""

import os
import platform
import re
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime
from importlib.metadata import version
from typing import Any, TypeVar

import pandas as pd
import xarray as xr

import earthmark
from earthmark.errors import EarthmarkError, StorageError, redact
from earthmark.folders import Folder, Path, absolute
from earthmark.pipelines.cluster import Cluster
from earthmark.pipelines.diagnostics import diagnostics
from earthmark.pipelines.ingest import Holdings, fill_store
from earthmark.pipelines.ledger import Ledger
from earthmark.pipelines.limits import breaches
from earthmark.pipelines.plan import Plan
from earthmark.pipelines.pmp.export import pmp_files
from earthmark.pipelines.results import Findings, Results, has_scores
from earthmark.pipelines.score import score_all
from earthmark.pipelines.sea_level import correct_all
from earthmark.pipelines.shortfalls import find_shortfalls
from earthmark.pipelines.stability import STABILITY, assess
from earthmark.store import Store

T = TypeVar("T")

MAX_REPAIRS = 12  # passes; each finds at least one damaged block of every array that has any
_LIBRARIES = ("numpy", "scipy", "xarray", "zarr", "dask", "pangeo-forge-recipes")


def default_out(name: str) -> str:
    return "earthmark-results/" + (re.sub(r"[^\w.+-]+", "-", name).strip(".-")[:100] or "study")


def choose_store(given: Path | None, out: Path) -> Store:
    return Store(absolute(given or os.environ.get("EARTHMARK_STORE") or f"{out}/store"))


def ingest_plan(plan: Plan, store: Store, cluster: Cluster) -> Holdings:
    holdings = fill_store(plan.study, plan.wanted, plan.screened, store, cluster, plan.ledger)
    with suppress(StorageError):  # the work that needed the store has said so
        plan.remember(store)
    return holdings


def compute(plan: Plan, store: Store, cluster: Cluster) -> Findings:
    """Everything between the plan and the results, as far as the store does not have it."""
    ledger, holdings = plan.ledger, ingest_plan(plan, store, cluster)
    prepared = correct_all(plan.network, holdings, cluster, ledger) if plan.network else Findings()
    findings = score_all(plan.comparisons, holdings, cluster, ledger)
    if plan.cast:
        from earthmark.pipelines.fingerprint.experiments import run_experiments

        findings |= run_experiments(plan.cast, holdings, cluster, ledger)
    if plan.study.require:
        ledger.shortfalls += find_shortfalls(plan, holdings)
    # What needs no reference runs unasked, and must not pass for success when nothing was compared.
    unasked = {name for name, d in diagnostics().items() if d.baseline == "none"} - {*plan.named}
    scored = {row["dataset"] for row in findings.rows if row["diagnostic"] not in unasked}
    _enter_ruined(plan, holdings, scored)
    if plan.refusal and not ledger.ruined:
        raise plan.refusal
    if not (scored or STABILITY in plan.named or _has_verdict(plan)):
        return Findings()
    if plan.stability:
        findings |= assess(plan.watched, holdings, ledger)
    findings |= prepared
    return findings


def _enter_ruined(plan: Plan, holdings: Holdings, scored: set[str]) -> None:
    """Enter the models that would have been scored, had they not blown up first."""
    planned = {c.model for c in plan.comparisons} | plan.too_short()
    planned.update(actor.name for actor in (plan.cast.actors if plan.cast else ()))
    for dataset, member in holdings.screening.breakdowns:
        breakdown = holdings.screening.cut_at((dataset, member))
        if breakdown and dataset in planned - scored:
            plan.ledger.ruined[dataset, member] = sentence = breakdown.describe(dataset, member)
            if breakdown.detail or not scored:
                plan.ledger.add("score", f"{dataset} {member}", "failed", sentence)


def _has_verdict(plan: Plan) -> bool:
    """Whether a run with no scores still has results: a model that blew up, or a breach."""
    return bool(plan.ledger.ruined or (plan.study.require and plan.pairs))


def mending(ledger: Ledger, work: Callable[[], T]) -> T:
    """Do some work, and again while it finds damage: a damaged entry is then made anew."""
    planned, done = list(ledger.work), set()
    for _ in range(MAX_REPAIRS):
        ledger.work, ledger.damage = list(planned), []
        ledger.shortfalls, ledger.ruined = [], {}
        result = work()
        ledger.work = [
            w._replace(status="done") if w[:2] in done and w.status == "reused" else w
            for w in ledger.work
        ]
        done |= {w[:2] for w in ledger.work if w.status == "done"}
        if not ledger.damage:
            break
        for damage in ledger.damage:
            ledger.note("store", "repairs", f"{damage} It was made again")
    return result


def run_plan(
    plan: Plan, folder: Folder, store: Store, cluster: str | None, report: bool
) -> Results:
    store.prepare()
    with Cluster(cluster) as workers:
        findings = mending(plan.ledger, lambda: compute(plan, store, workers))
    store.claim(plan.claim, plan.study.name)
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
    table = findings.table()
    defined = table[table.value.notna()].reset_index(drop=True)
    results = Results(defined, tree, _account(plan, store), folder.url)
    if not (findings.rows or _has_verdict(plan)):
        if not has_scores(folder):
            results.write({})
        reasons = list(plan.ledger.reasons("failed") or plan.ledger.reasons("skipped"))
        raise EarthmarkError("\n  ".join(["nothing could be scored.", *reasons[:10]]))
    if plan.benchmarks is not None:
        results.benchmarks = plan.benchmarks.merge(
            results.metrics[["diagnostic", "variable"]].drop_duplicates()
        )
    found = breaches(plan.study.require, results, table, plan.ledger.shortfalls)
    results.run["breaches"] = list(dict.fromkeys([*plan.ledger.ruined.values(), *found]))
    results.run["unscored"] = _unscored(plan, defined)
    folder.remove("report/index.html")  # it must never show other numbers than the folder holds
    results.write(findings.files | pmp_files(results.metrics))
    if report:
        from earthmark.pipelines.report.page import write_report

        write_report(results, Folder(folder / "report"))
    return results


def _unscored(plan: Plan, table: pd.DataFrame) -> dict[str, list[str]]:
    """The diagnostics that a model has lost by blowing up early, or that a limit misses of it."""
    limited = {limit.diagnostic for limit in plan.study.require}
    scored = set(zip(table.dataset, table.diagnostic, strict=True))
    ruined = {dataset for dataset, _ in plan.ledger.ruined}
    lost = defaultdict(list)
    for dataset, name in dict.fromkeys((c.model, c.diagnostic.name) for c in plan.pairs):
        if (dataset, name) not in scored and (dataset in ruined or name in limited):
            lost[dataset].append(name)
    return dict(lost)


def _account(plan: Plan, store: Store) -> dict[str, Any]:
    settings = _redacted(plan.study.model_dump(mode="json", exclude_defaults=True))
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
                "files": sorted(
                    map(
                        redact,
                        {
                            p.url
                            for r in (*catalog.records, *catalog.ingredients)
                            for o in r.originals
                            for p in o.parts
                        },
                    )
                ),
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
        "unstable": plan.ledger.unstable,
        "work": [work._asdict() for work in plan.ledger.work],
    }


def _redacted(settings: Any) -> Any:
    if isinstance(settings, dict):
        return {key: _redacted(value) for key, value in settings.items()}
    if isinstance(settings, list):
        return list(map(_redacted, settings))
    return redact(settings) if isinstance(settings, str) else settings
