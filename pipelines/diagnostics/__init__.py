"""Diagnostics. Each module here declares one, as `DIAGNOSTIC`, and is found without a list.

Another package adds one through the entry point group `earthmark.diagnostics`.
"""

import functools
import importlib
import pkgutil
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from importlib.metadata import entry_points
from typing import Any, Literal, NamedTuple, Self

import xarray as xr

from earthmark.calendars import Timeline
from earthmark.errors import Unsuitable
from earthmark.grids import Grid
from earthmark.periods import Years
from earthmark.pipelines.jackknife import Scale
from earthmark.pipelines.measures import Coverage
from earthmark.pipelines.statistics import Statistic, gather, with_land
from earthmark.study import DiagnosticSettings
from earthmark.variables import admits, split_level


class Metric(NamedTuple):
    """One number. One that is undefined (NaN) is left out of the results."""

    region: str
    season: str
    statistic: str
    value: float
    units: str = "1"
    replicates: Sequence[float] = ()  # from the jackknife, if it is to have an interval
    scale: Scale = "positive"  # which shapes the interval
    of_reference: bool = False  # whether it is the reference's own number
    bounds: tuple[float, float] | None = None  # an interval that is not the jackknife's


@dataclass
class Scores:
    """What a diagnostic finds for one member of a model against one reference.

    Fields whose names begin with `reference` are kept once, and the others for every member.
    The report draws each pair `model_NAME` and `reference_NAME` by its axes: as maps, as a
    latitude-pressure section or as curves. `coverage` says, by region, how much of it the numbers
    rest on. A region that had to be skipped is listed too, so that no limit passes without it.
    """

    metrics: list[Metric]
    fields: xr.Dataset = field(default_factory=xr.Dataset)
    notes: list[str] = field(default_factory=list)
    coverage: Mapping[str, Coverage] = field(default_factory=dict)


@dataclass(frozen=True)
class Need:
    """A statistic of the variable being scored, or else of the first of `variables` at hand."""

    statistic: Statistic
    variables: tuple[str, ...] = ()
    optional: bool = False  # whether a side can be scored without it
    spare: bool = False  # optional, and done without if it lacks months that the earlier needs have
    reference_only: bool = False  # whether the model's side does without it
    borrows: bool = True  # whether a reference that lacks `variables` may take another's

    def on_levels(self, levels: Sequence[str]) -> list[Self]:
        """One need for each level, if this one is of the variable being scored."""
        if self.variables:
            return [self]
        return [replace(self, variables=(level,), borrows=False) for level in levels]


@dataclass(frozen=True)
class Grade:
    """The statistic by which the scorecard judges a model: in the same units for any variable."""

    statistic: str
    words: str  # what it is, to fit into a sentence
    ideal: float = 0
    slight: float = 0.05  # differences from it that are well under this hardly matter
    per: str = ""  # a statistic to divide it by
    where: Mapping[str, Sequence[str]] = field(default_factory=dict)  # allowed values by column
    beside_observed: bool = False  # over the reference's own number, or minus it if the ideal is 0


@dataclass(frozen=True)
class Diagnostic:
    """`score(model, reference, variable, settings)` gets one Dataset for each side, which holds
    the variables of all the statistics that `needs(variable, settings)` names.

    The second side is its `baseline`: each reference, the model that a perturbed run names as its
    `control`, or none, for which the Dataset is empty. With `min_levels`, `variable` is a name
    such as `ta`, and its statistics have the axis `plev` (hPa, ascending) of the levels that both
    sides have. `periods(settings)` gives years that are part of the method. Each is scored by
    itself, with its name as the rows' `case` and at the end of the fields' names.
    """

    name: str
    title: str
    needs: Callable[[str, Any], Sequence[Need]]
    score: Callable[[xr.Dataset, xr.Dataset, str, Any], Scores]
    headline: Mapping[str, Sequence[str]]  # the rows of the summary, as allowed values by column
    grade: Grade | None = None
    method: str = ""  # a few sentences for the report
    citations: tuple[str, ...] = ()
    variables: tuple[str, ...] = ()  # those it can score; by default any
    stand_ins: Mapping[str, str] = field(default_factory=dict)  # for a variable that a side lacks
    settings: type[DiagnosticSettings] = DiagnosticSettings
    min_years: int = 1
    unbroken: bool = False  # whether the years must follow each other with no month missing
    version: int = 1  # raise it when the scores change
    baseline: Literal["reference", "control", "none"] = "reference"
    min_levels: int = 0
    periods: Callable[[Any], Mapping[str, Years]] | None = None
    # Whether it runs in a study that names no diagnostics; quietly is with no word on absent data.
    unasked: Literal["always", "quietly", "never"] = "always"

    def level(self, scored: str, variable: str) -> float | None:
        """Where a statistic of `variable` lies along `plev`, if it does."""
        base, hpa = split_level(variable)
        return hpa if self.min_levels and base == scored else None

    def __call__(
        self, model: xr.Dataset, reference: xr.Dataset | None, variable: str, **options: Any
    ) -> Scores:
        """Score a variable of two datasets from `earthmark.open`, over all the years they hold.

        `reference` is the diagnostic's baseline, and None if it has none.
        """
        if (reference is None) != (self.baseline == "none"):
            expected = "None" if self.baseline == "none" else f"a {self.baseline}"
            raise Unsuitable(f"{self.name} takes {expected} as its second argument.")
        settings = self.settings.parse(options, self.name)
        variable = {other: name for name, other in self.stand_ins.items()}.get(variable, variable)
        sides = [model] if reference is None else [model, reference]
        days = min(map(_length_in_days, sides))
        needs = self.needs(variable, settings)
        if self.min_levels:
            levels = self._levels(variable, settings, sides)
            needs = [each for need in needs for each in need.on_levels(levels)]
        ours = [need for need in needs if not need.reference_only]
        return self.score(
            self._side(model, variable, ours, days, Grid.of(sides[-1])),
            xr.Dataset()
            if reference is None
            else self._side(reference, variable, needs, days, Grid.of(model)),
            variable,
            settings,
        )

    def _levels(
        self, variable: str, settings: DiagnosticSettings, sides: Sequence[xr.Dataset]
    ) -> list[str]:
        shared = set.intersection(*(set(map(str, side.data_vars)) for side in sides))
        levels = [n for n in shared if self.level(variable, n) and admits(settings.variables, n)]
        if len(levels) < self.min_levels:
            raise Unsuitable(f"it needs {self.min_levels} levels of {variable} on both sides.")
        return sorted(levels, key=split_level)

    def _side(
        self, dataset: xr.Dataset, variable: str, needs: Sequence[Need], days: int, other: Grid
    ) -> xr.Dataset:
        statistics = []
        for need in needs:
            names = need.variables or (variable, self.stand_ins.get(variable, variable))
            fitted = need.statistic.for_span(days).for_grids(Grid.of(dataset), other)
            try:
                statistic = _reduce(fitted, dataset, names)
            except Unsuitable:
                if not (need.optional or need.spare):
                    raise
            else:
                statistics.append((statistic, self.level(variable, names[0])))
        return gather(statistics).compute()


def _length_in_days(dataset: xr.Dataset) -> int:
    first, last = dataset.time.dt.year.values[[0, -1]]
    return Timeline(dataset.time.dt.calendar, "day").span(first, last).size


def _reduce(statistic: Statistic, dataset: xr.Dataset, names: Sequence[str]) -> xr.Dataset:
    name = next((name for name in names if name in dataset), None)
    frequency = dataset.attrs.get("frequency", "").replace("monC", "clim")
    if name is None or frequency not in statistic.frequencies:
        raise Unsuitable(
            f"it needs {' or '.join(names)} at the frequency {statistic.frequencies[0]}."
        )
    first, last = dataset.time.dt.year.values[[0, -1]]
    if dataset.time.size != Timeline(dataset.time.dt.calendar, frequency).span(first, last).size:
        raise Unsuitable(
            'it needs whole years. Select them, as in `.sel(time=slice("1981", "2013"))`.'
        )
    return statistic.reduce(
        with_land(dataset[name], dataset.get("sftlf")) if statistic.uses_land else dataset[name]
    )


@functools.cache
def diagnostics() -> dict[str, Diagnostic]:
    modules = (
        importlib.import_module(f"{__name__}.{m.name}") for m in pkgutil.iter_modules(__path__)
    )
    found = [module.DIAGNOSTIC for module in modules]
    found += [point.load() for point in entry_points(group="earthmark.diagnostics")]
    return {d.name: d for d in sorted(found, key=lambda d: (d.name != "mean_climate", d.title))}
