"""Extratropical modes of variability, by common basis function and by own EOF (Lee et al. 2019)."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Any, NamedTuple

import numpy as np
import pydantic
import xarray as xr

from earthmark.errors import Unsuitable, unknown
from earthmark.grids import Floats, Grid, regrid_values
from earthmark.pipelines import jackknife
from earthmark.pipelines.diagnostics import Diagnostic, Grade, Metric, Need, Scores
from earthmark.pipelines.eofs import Eofs, eofs, regression_map, resampled_spreads
from earthmark.pipelines.map_pairs import MapPair
from earthmark.pipelines.measures import SKIPPED, area_mean, compare
from earthmark.pipelines.seasons import MONTHLY, parse_season, seasonal_anomalies
from earthmark.pipelines.statistics import Statistic, in_reported_units
from earthmark.regions import Box, Mask, land_fraction
from earthmark.study import DiagnosticSettings, Several

FREEZING = {"ts": 271.35, "tos": -1.8}
MAX_LAND = 0.2  # of a cell that counts as sea

# The model's scores, the reference's, and fields. A score may be followed by its replicates.
ModeScores = tuple[dict[str, Any], dict[str, Any], dict[str, Floats]]


class Mode(NamedTuple):
    """The `number`th EOF in `box`, with the sign that makes its mean over `pole` have `sign`."""

    variable: str
    box: Box
    number: int
    pole: Box
    sign: int = -1


_ATLANTIC, _PACIFIC, _SOUTH, _PACIFIC_SEA = (
    Box(20, 80, -90, 40),
    Box(20, 85, 120, 240),
    Box(-90, -20),
    Box(20, 70, 110, 260),
)
MODES = {
    "NAM": Mode("psl", Box(20, 90), 1, Box(60, 80)),
    "NAO": Mode("psl", _ATLANTIC, 1, Box(60, 80)),
    "PNA": Mode("psl", _PACIFIC, 1, Box(80, 90), +1),
    "SAM": Mode("psl", _SOUTH, 1, Box(-90, -60)),
    "NPO": Mode("psl", _PACIFIC, 2, Box(85, 85, 240, 240)),
    "EA": Mode("psl", _ATLANTIC, 2, Box(50, 60, 330, 360), +1),
    "SCA": Mode("psl", _ATLANTIC, 3, Box(50, 70, 10, 40), +1),
    "PSA1": Mode("psl", _SOUTH, 2, Box(-64.5, -59.5, 207.5, 212.5)),
    "PSA2": Mode("psl", _SOUTH, 3, Box(-62.5, -57.5, 277.5, 282.5)),
    "PDO": Mode("ts", _PACIFIC_SEA, 1, Box(30, 40, 150, 180)),
    "NPGO": Mode("ts", _PACIFIC_SEA, 2, Box(70, 70, 260, 260)),
    "AMO": Mode("ts", Box(0, 70, -80, 0), 1, Box(70, 70, 0, 0)),
}


def _mode(name: str) -> str:
    if name.upper() not in MODES:
        raise ValueError(unknown("mode", name, MODES))
    return name.upper()


class Settings(DiagnosticSettings, frozen=True):
    modes: Several[Annotated[str, pydantic.AfterValidator(_mode)]] = ("NAM", "NAO", "PNA", "SAM")
    seasons: Several[Annotated[str, pydantic.AfterValidator(parse_season)]] = ()

    def scored_variables(self) -> tuple[str, ...]:
        needed = dict.fromkeys(MODES[name].variable for name in self.modes)
        return tuple(v for v in needed if v in (self.variables or needed)) or self.variables

    def seasons_of(self, variable: str) -> tuple[str, ...]:
        usual = ("djf", "mam", "jja", "son") if variable == "psl" else (MONTHLY,)
        return tuple(dict.fromkeys(self.seasons or usual))


@dataclass(frozen=True)
class SeasonalAnomalies(Statistic):
    """On the dataset's own grid. Sea surface temperature is first raised to freezing."""

    seasons: tuple[str, ...]
    of_sea: bool = False

    @property
    def uses_land(self) -> bool:  # type: ignore[override]
        return self.of_sea

    def reduce(self, field: xr.DataArray) -> xr.Dataset:
        anomalies = seasonal_anomalies(
            field.clip(FREEZING[str(field.name)]) if self.of_sea else field, self.seasons
        )
        land = {"land": field.land.variable} if self.of_sea else {}
        return xr.Dataset({"anomalies": in_reported_units(anomalies, field.name), **land})


@dataclass(frozen=True)
class Anomalies:
    """x(t, cell) for one mode: the anomalies less their area mean over the mode's box."""

    maps: Floats  # before that mean is taken off, so that all modes can share them
    grid: Grid
    mode: Mode

    @functools.cached_property
    def weights(self) -> Floats:
        return self.grid.areas * self.mode.box.mask(self.grid)

    @functools.cached_property
    def cells(self) -> Mask:
        return (self.weights > 0) & ~np.isnan(self.maps.sum(0))

    @functools.cached_property
    def box_mean(self) -> Floats:
        return np.average(self.maps[:, self.cells], 1, self.weights[self.cells])

    @functools.cached_property
    def inside(self) -> Floats:
        return self.maps[:, self.cells] - self.box_mean[:, None]

    @functools.cached_property
    def time_mean(self) -> Floats:
        return self.maps.mean(0) - self.box_mean.mean()

    @functools.cached_property
    def root_area(self) -> Floats:
        return np.sqrt(self.weights[self.cells] / self.weights.sum())

    def covers(self, share: float) -> bool:
        """Whether its cells make up this share of the box, or for SST of the box's open sea."""
        if self.cells.sum() < 4 or not self.mode.box.is_covered(self.grid):
            return False
        wanted = self.weights
        if self.mode.variable != "psl":  # datasets differ in how much of the coast they keep
            wanted = wanted * (land_fraction(self.grid) < 0.01)
        return bool(wanted[self.cells].sum() >= share * wanted.sum())

    def regressed_on(self, series: Floats) -> Floats:
        return regression_map(self.maps, series) - regression_map(self.box_mean, series)

    def own_eofs(self, like: Floats | None = None) -> Eofs:
        """With the sign of the mode's own EOF set by its pole, or to follow the series `like`."""
        found, k = eofs(self.inside * self.root_area), self.mode.number - 1
        if len(found.fractions) <= k:
            raise Unsuitable("its anomalies have too few degrees of freedom")
        flip = np.ones(len(found.fractions))
        if like is None:
            flip[k] = self._sign(found.patterns[:, k] / self.root_area)
        else:
            flip[k] = np.copysign(1, found.series[:, k] @ like)
        return Eofs(found.series * flip, found.patterns * flip, found.fractions)

    def _sign(self, pattern: Floats) -> float:
        """A pole that holds no cell, such as a corner of the box, stands for the nearest one."""
        pole = self.mode.pole.mask(self.grid)[self.cells]
        lon, lat = (axis[self.cells] for axis in np.meshgrid(self.grid.lon, self.grid.lat))
        south, north, west, east = self.mode.pole
        distance = np.hypot(lat - (south + north) / 2, (lon - (west + east) / 2 + 180) % 360 - 180)
        value = pattern[pole].mean() if pole.any() else pattern[distance.argmin()]
        return 1 if value * self.mode.sign >= 0 else -1


def _pattern_scores(
    model: Anomalies, reference: Anomalies, series: Floats, observed: Floats
) -> tuple[dict[str, Any], Floats]:
    """The model's regression on a series, against the reference's. Also returns it, regridded."""
    own = model.regressed_on(series)
    regridded = regrid_values(own, model.grid, reference.grid)
    # In the box the reference is its EOF, which lacks the small time mean that leap years leave.
    in_box = compare(regridded, observed - reference.time_mean, reference.weights)
    on_globe = compare(regridded, observed, reference.grid.areas)
    measures = {name: np.array([in_box[name], on_globe[name]]) for name in in_box}
    measures["rmsc"] = np.sqrt(2 - 2 * measures["cor"])  # of maps scaled to unit variance
    measures["mean"] = area_mean(own, np.stack([model.weights, model.grid.areas]))
    scores = {
        name + suffix: value
        for name in ("rms", "cor", "bias", "rmsc", "mean")
        for suffix, value in zip(("", "_glo"), measures[name], strict=True)
    }
    count, weights = len(series), model.weights[model.cells]
    scores["frac"] = (
        own[model.cells] ** 2 @ weights * (count - 1) / count / (model.inside.var(0) @ weights)
    )
    return scores | {"stdv_pc": series.std(ddof=1)}, regridded


def score_mode(pair: MapPair, mode: Mode, kept: list[jackknife.Kept]) -> ModeScores:
    """One mode in one season, over the cells that both sides have.

    A cell that the model alone lacked would count as 0 in its projection, and shrink its amplitude.
    """
    model, reference = (Anomalies(maps, grid, mode) for maps, grid in pair.sides)
    if not (model.covers(0.9) and reference.covers(0.9)):
        raise Unsuitable("a side lacks an unbroken record in too much of its box")
    basis = reference.own_eofs()
    if mode.variable == "psl" and not pair.has_blanks_in(mode.box):  # each on its grid, as in PMP
        return _score_on_basis(model, reference, pair.regridded, basis, kept)

    # The reference's own numbers, and the mode's sign, must be the same beside every model.
    pc = basis.series[:, mode.number - 1]
    _, replicates = resampled_spreads(basis.series, basis.series, mode.number, [kept[1], kept[1]])
    of_reference = _reference_scores(reference, basis, reference.regressed_on(pc), replicates)
    ours, theirs = (Anomalies(maps, pair.coarser, mode) for maps in pair.shared)
    if not theirs.covers(0.5):
        raise Unsuitable("the two sides share too little of its box")
    scores, _, fields = _score_on_basis(ours, theirs, ours.maps, theirs.own_eofs(like=pc), kept)
    for name in ("model", "reference"):
        fields[name] = regrid_values(fields[name], pair.coarser, reference.grid)
    return scores, of_reference, fields


def _reference_scores(
    reference: Anomalies, basis: Eofs, observed: Floats, replicates: Floats
) -> dict[str, Any]:
    """Given its EOFs, its pattern, and the replicates of its std(p)."""
    k = reference.mode.number - 1
    means = area_mean(observed, np.stack([reference.weights, reference.grid.areas]))
    return {
        "frac": basis.fractions[k],
        "stdv_pc": [basis.series[:, k].std(ddof=1), *replicates],
        "mean": means[0],
        "mean_glo": means[1],
    }


def _score_on_basis(
    model: Anomalies,
    reference: Anomalies,
    regridded: Floats,
    basis: Eofs,
    kept: list[jackknife.Kept],
) -> ModeScores:
    """Given the model's maps on the reference's grid, with no blank in the cells of the `basis`."""
    k = reference.mode.number - 1
    pc = basis.series[:, k]
    observed = reference.regressed_on(pc)
    x = regridded[:, reference.cells] - model.box_mean[:, None]
    projections = x * reference.root_area @ basis.patterns
    cbf = projections[:, k]
    own = model.own_eofs()
    scores, pattern = _pattern_scores(model, reference, cbf, observed)

    own_pc = own.series[:, k]
    own_scores, _ = _pattern_scores(model, reference, own_pc, observed)
    if own_scores["cor"] < 0:
        own_pc = -own_pc
        own_scores, _ = _pattern_scores(model, reference, own_pc, observed)
    own_scores["frac"] = own.fractions[k]
    own_scores["stdv_pc_ratio_to_obs"] = own_scores["stdv_pc"] / pc.std(ddof=1)
    own_scores["tcor_cbf_vs_eof_pc"] = np.corrcoef(cbf, own_pc)[0, 1]

    replicates = resampled_spreads(basis.series, projections, k + 1, kept)
    spread, observed_spread = np.column_stack([(cbf.std(ddof=1), pc.std(ddof=1)), replicates])
    scores |= {"stdv_pc": spread, "stdv_pc_ratio_to_obs": spread / observed_spread}
    of_reference = _reference_scores(reference, basis, observed, replicates[1])
    fields = {"model": pattern, "reference": observed, "model_pc": cbf, "reference_pc": pc}
    return (
        scores | {f"eof_{name}": value for name, value in own_scores.items()},
        of_reference,
        fields,
    )


def modes(model: xr.DataArray, reference: xr.DataArray, names: Sequence[str]) -> Scores:
    """Score one set of `seasonal_anomalies` against another, for the modes named."""
    grids = Grid.of(model), Grid.of(reference)
    metrics, fields, notes = [], {}, {}
    for season in dict.fromkeys(model.season.values):
        sides = [side.isel(sample=side.season.values == season) for side in (model, reference)]
        maps, years = (
            [side.values.astype(float) for side in sides],
            [side.year.values for side in sides],
        )
        pair = MapPair(maps[0], grids[0], maps[1], grids[1])
        kept = jackknife.leave_out(*map(np.floor, years))
        for name in names:
            try:
                *tables, found = score_mode(pair, MODES[name], kept)
            except Unsuitable as error:
                notes[name] = f"{name} is skipped: {error}"
                continue
            for of_reference, table in zip((False, True), tables, strict=True):
                for statistic, values in table.items():
                    value, *replicates = np.atleast_1d(values)
                    units = _units(statistic, model.units)
                    metrics.append(
                        Metric(
                            name,
                            season,
                            statistic,
                            value,
                            units,
                            replicates,
                            of_reference=of_reference,
                        )
                    )
            fields[name, season] = found | {"year": years[0], "reference_year": years[1]}
    skipped = dict.fromkeys(notes.keys() & set(names), SKIPPED)
    return Scores(metrics, _as_dataset(fields, reference), list(notes.values()), skipped)


def _units(statistic: str, of_field: str) -> str:
    base = statistic.removeprefix("eof_").removesuffix("_glo")
    return of_field if base in ("rms", "bias", "mean", "stdv_pc") else "1"


def _as_dataset(
    found: dict[tuple[str, str], dict[str, Floats]], reference: xr.DataArray
) -> xr.Dataset:
    """Fields along (mode, season). A series is missing in the years that its season lacks."""
    if not found:
        return xr.Dataset()
    coords: dict[str, Any] = {
        dim: list(dict.fromkeys(key[n] for key in found))
        for n, dim in enumerate(("mode", "season"))
    }
    coords |= {
        dim: np.unique(np.concatenate([f[dim] for f in found.values()]))
        for dim in ("year", "reference_year")
    }
    fields = xr.Dataset(
        coords=coords | {"lat": reference.lat.variable, "lon": reference.lon.variable}
    )
    maps = ("lat", "lon")
    for name, dims in {
        "model": maps,
        "reference": maps,
        "model_pc": ("year",),
        "reference_pc": ("reference_year",),
    }.items():
        values = np.full(
            [fields.sizes[dim] for dim in ("mode", "season", *dims)], np.nan, np.float32
        )
        for (mode, season), one in found.items():
            where = ... if dims == maps else np.searchsorted(coords[dims[0]], one[dims[0]])
            values[coords["mode"].index(mode), coords["season"].index(season), where] = one[name]
        fields[name] = ("mode", "season", *dims), values, {"units": reference.units}
    return fields


def _score(model: xr.Dataset, reference: xr.Dataset, variable: str, settings: Settings) -> Scores:
    m, o = model.anomalies, reference.anomalies
    if variable != "psl":
        m, o = m.where(model.land <= MAX_LAND), o.where(reference.land <= MAX_LAND)
    return modes(
        m, o, [name for name in dict.fromkeys(settings.modes) if MODES[name].variable == variable]
    )


DIAGNOSTIC = Diagnostic(
    name="modes",
    title="Modes of variability",
    variables=("psl", "ts"),
    stand_ins={"ts": "tos"},
    settings=Settings,
    needs=lambda variable, settings: [
        Need(SeasonalAnomalies(settings.seasons_of(variable), variable != "psl"))
    ],
    score=_score,
    headline={"season": ["djf", MONTHLY], "statistic": ["stdv_pc_ratio_to_obs", "rms", "cor"]},
    min_years=5,
    unbroken=True,
    version=2,
    grade=Grade("stdv_pc_ratio_to_obs", "the amplitude over the observed one", ideal=1),
    method=(
        "A mode is an EOF of the reference's seasonal anomalies in a box. The model's anomalies "
        "are projected on that EOF, the common basis function, which gives its series, "
        "amplitude and pattern. Modes of sea surface temperature are taken on the coarser of the "
        "two grids, over the open sea that both sides have."
    ),
    citations=(
        "Lee, Sperber, Gleckler, Bonfils and Taylor (2019). Quantifying the agreement between "
        "observed and simulated extratropical modes of interannual variability. Clim. Dyn. 52, "
        "4057-4089. doi:10.1007/s00382-018-4355-4",
    ),
)
