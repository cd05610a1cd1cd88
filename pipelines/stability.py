"""Stability: how long each member of a model lasts, and how its global means drift.

This diagnostic has no reference, and looks at the very steps that all others are kept from. So it
works from what ingest noted of each step, and reads nothing from the store.
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import xarray as xr

from earthmark.averages import MIN_COVERAGE
from earthmark.calendars import Timeline
from earthmark.grids import Floats
from earthmark.periods import Years, common
from earthmark.pipelines.arrays import Array, find_array
from earthmark.pipelines.diagnostics import Metric
from earthmark.pipelines.ingest import Holdings
from earthmark.pipelines.ledger import Ledger
from earthmark.pipelines.results import MEAN, Findings
from earthmark.pipelines.spans import Member, member_of
from earthmark.pipelines.trends import trend_metric
from earthmark.recipes.catalog import Catalog
from earthmark.variables import admits, reported_units

STABILITY = "stability"
WATCHED = ("tas", "ts", "ps", "psl", "pr", "ta-850", "ua-200", "zg-500", "hus-850")
MIN_YEARS = 3  # for a drift

Watch = dict[str, list[Array]]  # by member
Extent = tuple[float, float]  # when the screened steps of a member begin and end, in days


def choose_watch(
    dataset: str,
    catalog: Catalog,
    member: str,
    variables: Sequence[str],
    wanted: Mapping[Array, set[int]],
    period: Years | None,
) -> Iterator[tuple[Array, Years]]:
    """A member's arrays to watch, and their years. One that is ingested anyway is preferred."""
    named = [v for v in catalog.variables if variables and admits(variables, v)]
    usual = [variable for variable in WATCHED if variable in catalog.variables]
    for variable in named or usual or catalog.variables:
        array = find_array(dataset, catalog, member, [variable], ["mon"], period)
        if array and common(array.years, period):
            years = common(range(array.years[0], array.years[-1] + 1), period)
            same = (a for a in wanted if a.record is array.record and wanted[a] >= {*years})
            yield next(same, array), years


def in_years(timeline: Timeline, days: Floats) -> Floats:
    """Times as years with a fraction."""
    monthly = Timeline(timeline.calendar, "mon")
    years = monthly.years(monthly.slots(np.atleast_1d(days)))
    start, stop = (monthly.starts(12 * (years + n)) for n in (0, 1))
    return years + (days - start) / (stop - start)


def _means(array: Array, holdings: Holdings, years: Years, months: int) -> xr.DataArray:
    """Global means over stretches of some months, where enough of their steps are stable."""
    timeline, (slots, moments, _) = array.record.timeline, holdings.surveys[array]
    every = timeline.steps(years)
    sound = np.intersect1d(holdings.sound[array], every)
    groups, position = np.unique(timeline.months(every) // months, return_inverse=True)
    lengths, values = np.diff(timeline.bounds(every))[:, 0], np.zeros(every.size)
    present = np.isin(every, sound)
    values[present] = moments.mean[np.searchsorted(slots, sound)]
    total, length, whole = (np.bincount(position, lengths * x) for x in (values, present, 1))
    # A year that lacks a month would carry some of the seasonal cycle.
    enough = length >= whole * (MIN_COVERAGE if months == 1 else 0.97)
    means = total / np.where(enough, length, np.nan)
    units, factor = reported_units(array.record.variable)
    return xr.DataArray(
        means * factor, {"year": (groups + 0.5) * months / 12}, attrs={"units": units}
    )


def assess(watched: Mapping[Array, Years], holdings: Holdings, ledger: Ledger) -> Findings:
    by_dataset: dict[str, Watch] = defaultdict(lambda: defaultdict(list))
    # Nothing can be said of a member that has a variable which could not be read or screened.
    unknown = {member_of(array) for array in watched if array not in holdings.sound}
    for array in watched:
        if member_of(array) not in unknown:
            by_dataset[array.dataset][array.record.member].append(array)
    findings, extents = Findings(), _extents(watched, holdings)
    for dataset, members in by_dataset.items():
        names = {"diagnostic": STABILITY, "dataset": dataset}
        lives = [
            _life(arrays, extents[dataset, member], watched, holdings, findings)
            for member, arrays in members.items()
        ]
        labels = {"member": np.array(list(members), object)}
        fields = xr.concat(lives, "member", join="outer", data_vars="all").assign_coords(labels)
        findings.add_fields([STABILITY, dataset], fields.assign_attrs(names))
        if len(members) > 1 and all(dataset != name for name, _ in unknown):
            firsts, lasts = zip(*(extents[dataset, member] for member in members), strict=True)
            years = _years(next(iter(members.values()))[0].timeline, min(firsts), max(lasts))
            shares = _survival(
                float(fields.stable.mean()), float((fields.end - fields.start).mean())
            )
            findings.add_rows(shares, years, member=MEAN, variable="all", **names)
        ledger.add("score", f"{STABILITY} {dataset}", "reused" if holdings.reused else "done")
    return findings


def _extents(watched: Mapping[Array, Years], holdings: Holdings) -> dict[Member, Extent]:
    """Of the watched records alone, so that it is the same whatever else the study reads."""
    records = {array.record for array in watched}
    edges: dict[Member, list[float]] = defaultdict(list)
    for array, (slots, _, _) in holdings.surveys.items():
        if array.record in records and slots.size:
            edges[member_of(array)] += list(array.record.timeline.starts([slots[0], slots[-1] + 1]))
    return {member: (min(days), max(days)) for member, days in edges.items()}


def _years(timeline: Timeline, first: float, last: float) -> Years:
    start, end = in_years(timeline, np.array([first, last]))
    return tuple(range(math.floor(start), math.ceil(end)))


def _survival(stable: float, years: float) -> list[Metric]:
    return [
        Metric("global", "ann", "stable", stable),
        Metric("global", "ann", "stable_years", years, "years"),
    ]


def _life(
    arrays: Sequence[Array],
    extent: Extent,
    watched: Mapping[Array, Years],
    holdings: Holdings,
    findings: Findings,
) -> xr.Dataset:
    """Add one member's rows, and return its span and its global means."""
    dataset, member, timeline = arrays[0].dataset, arrays[0].record.member, arrays[0].timeline
    names = {"diagnostic": STABILITY, "dataset": dataset, "member": member}
    first, last = extent
    breakdown = holdings.screening.breakdowns.get((dataset, member))
    start, end = in_years(
        timeline, np.array([first, max(first, breakdown.day) if breakdown else last])
    )
    stable = float(breakdown is None)
    metrics = _survival(stable, end - start)
    if not stable:
        metrics.append(Metric("global", "ann", "unstable_from", end, "year"))
    findings.add_rows(metrics, _years(timeline, *extent), variable="all", **names)
    fields = xr.Dataset({"start": start, "end": end, "stable": stable})
    for array in arrays:
        variable = array.record.variable
        fields = fields.merge({variable: _means(array, holdings, watched[array], 1)}, join="outer")
        annual = _means(array, holdings, watched[array], 12).dropna("year")
        if annual.size >= MIN_YEARS:
            row = trend_metric("drift", annual.year.values, annual.values, annual.units)
            findings.add_rows(
                [row], tuple(annual.year.values.astype(int).tolist()), variable=variable, **names
            )
    return fields
