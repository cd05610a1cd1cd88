"""The limits of `require:`, by which a model's own tests can gate on its scores.

A run must not pass by failing to be scored, nor a limit by being misspelt. So a number that is
missing, or that is of only a part of the run, is a breach too.
"""

import itertools
from collections.abc import Iterator, Sequence

import pandas as pd

from earthmark.averages import MIN_COVERAGE
from earthmark.errors import StudyError, unknown
from earthmark.pipelines.diagnostics import diagnostics
from earthmark.pipelines.ledger import Shortfall
from earthmark.pipelines.results import MEAN, Results
from earthmark.pipelines.stability import STABILITY
from earthmark.study import Limit, Study

_OTHERS = (STABILITY, "fingerprint", "psl_network")
_PLACE = ["case", "reference", "variable", "region", "season"]
_OF_SURVIVAL = ("stable", "stable_years", "unstable_from")  # which count a breakdown themselves


def check_names(study: Study) -> None:
    known = [*diagnostics(), *_OTHERS]
    for limit in study.require:
        if limit.diagnostic not in known:
            raise StudyError("require: " + unknown("diagnostic", limit.diagnostic, known))
        for name in {*limit.dataset, *limit.reference} - {*study.datasets, "all"}:
            raise StudyError("require: " + unknown("dataset", name, study.datasets))


def breaches(
    limits: Sequence[Limit], results: Results, rows: pd.DataFrame, shortfalls: Sequence[Shortfall]
) -> list[str]:
    """A sentence for each. `rows` are the results' own, and those whose value is undefined."""
    found: list[str] = []
    for limit in limits:
        for dataset in limit.dataset or _concerned(limit, results):
            own = rows[(rows.diagnostic == limit.diagnostic) & (rows.dataset == dataset)]
            faults = list(_breaches(limit, dataset, results.with_basis(own)))
            lacks = [s for s in shortfalls if _bears_on(s, limit, dataset)]
            if not limit.partial:
                found += _losses(limit, dataset, lacks, results)
            if faults:  # of which a breakdown may be the cause
                found += [*(s.sentence for s in lacks if s.is_breakdown), *faults]
    return list(dict.fromkeys(found))


def _concerned(limit: Limit, results: Results) -> list[str]:
    diagnostic = diagnostics().get(limit.diagnostic)
    if diagnostic and diagnostic.baseline == "control":
        return [name for name in results.models if name not in results.judged] or results.models
    return results.models if _is_alone(limit) else results.judged


def _is_alone(limit: Limit) -> bool:
    """Whether a limit's diagnostic looks at a model with no other side."""
    diagnostic = diagnostics().get(limit.diagnostic)
    return limit.diagnostic == STABILITY or bool(diagnostic and diagnostic.baseline == "none")


def _bears_on(shortfall: Shortfall, limit: Limit, dataset: str) -> bool:
    """Whether a shortfall touches numbers that a limit bounds. `all` rests on every model."""
    allowed = {
        "dataset": () if dataset == "all" else (dataset,),
        "diagnostic": (limit.diagnostic,),
        "variable": limit.variable,
        "reference": limit.reference,
        "case": limit.case,
        "region": limit.region or _usual(limit.diagnostic).get("region", ()),
    }
    own = shortfall._asdict()
    return all(not own[key] or not names or own[key] in names for key, names in allowed.items())


def _losses(
    limit: Limit, dataset: str, shortfalls: Sequence[Shortfall], results: Results
) -> Iterator[str]:
    """A model's shortfalls, and the work that failed on it or on a reference that it needs."""
    for shortfall in shortfalls:
        if not (shortfall.is_breakdown and limit.statistic in _OF_SURVIVAL):
            yield shortfall.sentence
    references = results.run["settings"]["datasets"].keys() - results.models
    needed = () if _is_alone(limit) else limit.reference or references
    told = {shortfall.sentence for shortfall in shortfalls}
    for work in results.failed:
        # A score names both sides, and may be another model's.
        owners = (dataset,) if work["stage"] == "score" else (dataset, *needed)
        if work["reason"] not in told and any(f" {n} " in f" {work['name']} " for n in owners):
            yield f"{dataset} is not wholly scored: {work['reason']}"


def _breaches(limit: Limit, dataset: str, rows: pd.DataFrame) -> Iterator[str]:
    name = f"{limit.diagnostic} {limit.statistic} of {dataset}"
    if rows.empty:
        yield f"{name} has a limit, but {dataset} has no {limit.diagnostic} scores."
        return
    asked = {column: getattr(limit, column) for column in _PLACE if getattr(limit, column)}
    asked |= {"season": [season.lower() for season in limit.season]} if limit.season else {}
    for values in itertools.product([limit.statistic], *asked.values()):
        place = dict(zip(["statistic", *asked], values, strict=True))
        try:
            chosen = _rows_at(rows, place, limit.diagnostic)
        except LookupError as error:
            yield f"{name} has a limit, but no number: {error}"
        else:
            for row in chosen.itertuples():
                where = ", ".join(filter(None, [row.member, *(getattr(row, c) for c in _PLACE)]))
                if fault := _fault(limit, row):
                    yield f"{name} ({where}) {fault}."


def _rows_at(rows: pd.DataFrame, place: dict[str, str], diagnostic: str) -> pd.DataFrame:
    """Select the rows that a limit applies to, preferring the ensemble mean to its members."""
    for column, value in place.items():
        if value not in (present := rows[column].unique()):
            raise LookupError(unknown(column, value, present))
        rows = rows[rows[column] == value]
    for column, values in _usual(diagnostic).items():
        if (usual := rows[column].isin(values)).any():
            rows = rows[usual]
    is_mean = rows.member == MEAN
    return rows[is_mean | ~is_mean.groupby([rows[column] for column in _PLACE]).transform("any")]


def _usual(name: str) -> dict[str, Sequence[str]]:
    """What a limit means where it is silent: the rows of the summary, not each month and region."""
    if diagnostic := diagnostics().get(name):
        return {c: values for c, values in diagnostic.headline.items() if c in ("region", "season")}
    return {"case": ["later_years"]}


def _fault(limit: Limit, row: pd.Series) -> str:
    number = f"is {row.value:.6g}" + f" {row.units}" * (row.units != "1")
    if pd.isna(row.value):
        return "is undefined for these data"
    if limit.at_most is not None and row.value > limit.at_most:
        return f"{number}, above its limit of {limit.at_most:g}"
    if limit.at_least is not None and row.value < limit.at_least:
        return f"{number}, below its limit of {limit.at_least:g}"
    if limit.partial:
        return ""
    if row.is_partial:
        return f"is of only the {row.coverage:.0%} of the globe where the model has values"
    if row.of_reference < MIN_COVERAGE:
        return f"is of only {row.of_reference:.0%} of what the reference has of {row.region}"
    if row.of_region < 0.5 and row.region in limit.region and row.region != "global":
        return f"is of only the {row.of_region:.0%} of {row.region} where both sides have values"
    return ""
