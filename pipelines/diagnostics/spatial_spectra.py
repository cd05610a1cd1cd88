"""The variance of daily weather against spatial scale, which shows blurring and grid-scale noise.

Spectra are of spherical harmonics if both sides cover the globe, and else of tiles on both sides.
"""

import functools
from collections.abc import Iterator
from dataclasses import dataclass, replace

import dask.array
import numpy as np
import xarray as xr

from earthmark.averages import ratio
from earthmark.errors import Unsuitable
from earthmark.grids import Floats, Grid, is_gaussian
from earthmark.pipelines import harmonics, spectra_global, spectra_tiles
from earthmark.pipelines.damping import KM_PER_DEGREE, Spacing, restore, source_grid
from earthmark.pipelines.diagnostics import Diagnostic, Grade, Metric, Need, Scores
from earthmark.pipelines.measures import Coverage
from earthmark.pipelines.spectra_pairs import (
    Spectra,
    end_of_bands,
    finest_resolved,
    on_one_grid,
    paired_spectra,
    small_scales,
)
from earthmark.pipelines.spectra_tiles import COARSEST, TILE_KM, TileSpectra, rows_in
from earthmark.pipelines.statistics import Statistic
from earthmark.variables import reported_units

DAYS = (3, 8, 13, 18, 23, 28)  # of each month, on any calendar; neighbouring days add little
BANDS = ((1000, 2000), (500, 1000), (250, 500))  # km
WEATHER, TOTAL = 0, 1  # along `part`
# Of the small scales' variance. A truncated field has only rounding errors at the grid scale.
NEGLIGIBLE = 1e-4
LEAST_DRAWN = 0.1  # of the ratio's curve, whose axis a truncation would stretch


@dataclass(frozen=True)
class SpatialPower(Statistic):
    version = 2
    frequencies = ("day",)

    def reduce(self, field: xr.DataArray) -> xr.Dataset:
        return spatial_power(field)


def spatial_power(field: xr.DataArray) -> xr.Dataset:
    """Each year's power, lazily, from whole years of days on the field's own grid.

    The first `part` is of each day's departure from its month's mean, and the second of the day
    itself. A global field has tiles as well as harmonics, since its other side may have gaps.
    """
    grid, clock = Grid.of(field), field.time.dt
    source, mesh = source_grid(field) or grid, field.attrs.get("mesh_spacing")
    units, factor = reported_units(str(field.name))
    years = np.unique(clock.year.values)
    maps = dask.array.asarray(field.transpose("time", "lat", "lon").data)
    sample = _take_days(maps, np.isin(clock.day.values, DAYS), factor)
    sample = sample.rechunk((12 * len(DAYS), -1, -1))
    dims, sizes = dict(spectra_tiles.DIMS), {"part": 2} | spectra_tiles.sizes(grid)
    if harmonics.is_global(grid):
        dims, sizes = dims | spectra_global.DIMS, sizes | spectra_global.sizes(grid)
    # Each year's task returns a list of arrays, which are then picked out by name.
    yearly = sample.map_blocks(
        functools.partial(_year_power, grid=grid, source=source),
        chunks=(1,),
        drop_axis=(1, 2),
        meta=np.empty(0, object),
    )
    variables = {
        name: (("year", *axes), _pick(yearly, n, [sizes[axis] for axis in axes]))
        for n, (name, axes) in enumerate(dims.items())
    }
    attrs = {
        "units": units,
        "stored": list(grid.spacing),
        "source": [mesh, mesh] if mesh else list(source.spacing),
        "mesh": int(bool(mesh)),
        "gaussian": int(is_gaussian(source.lat)),
    }
    return xr.Dataset(variables, {"year": years}, attrs)


def _take_days(maps: dask.array.Array, wanted: np.ndarray, factor: float) -> dask.array.Array:
    """`factor * maps[wanted]` as float32, in one step on each chunk.

    Dask's own indexing keeps many chunks waiting.
    """
    masks = np.split(wanted, np.cumsum(maps.chunks[0])[:-1])
    return maps.map_blocks(
        lambda chunk, block_id: np.multiply(chunk[masks[block_id[0]]], factor, dtype=np.float32),
        chunks=(tuple(int(mask.sum()) for mask in masks), *maps.chunks[1:]),
        meta=np.empty((0, 0, 0), np.float32),
    )


def _year_power(maps: Floats, grid: Grid, source: Grid) -> np.ndarray:
    if source != grid:
        maps = restore(maps, source, grid)
    months = maps.reshape(12, len(DAYS), *grid.shape)
    arrays = spectra_tiles.year_spectra(months, grid)
    if harmonics.is_global(grid):
        arrays += spectra_global.year_spectra(months, grid)
    year = np.empty(1, object)
    year[0] = arrays
    return year


def _pick(yearly: dask.array.Array, index: int, shape: list[int]) -> dask.array.Array:
    return yearly.map_blocks(
        lambda year: year[0][index][None],
        new_axis=range(1, 1 + len(shape)),
        chunks=(1, *shape),
        meta=np.empty((0,) * (1 + len(shape)), np.float32),
    )


def spatial_spectra(model: xr.Dataset, reference: xr.Dataset) -> Scores:
    """Score one result of `spatial_power` against another."""
    m, o = paired_spectra(model, reference)
    varying, whole = (o.variance("60S60N", part, 0, TILE_KM)[0] for part in (WEATHER, TOTAL))
    if not varying > 1e-9 * whole:
        raise Unsuitable("the reference has no weather: its patterns are the same every day.")
    fields = _curves(m, o, reference.units)
    metrics = [metric for region in m.regions for metric in _metrics(region, m, o, fields)]
    drawn = fields.assign(model_ratio=fields.model_ratio.clip(LEAST_DRAWN, keep_attrs=True))
    return Scores(metrics, drawn, list(_notes(m, o, fields)), _coverage(m))


def _coverage(spectra: Spectra) -> dict[str, Coverage]:
    """The share of each region's tiles that are used.

    It is not set against the reference's, since one mountain costs a model several tiles.
    """
    if not isinstance(spectra, TileSpectra):
        return {}
    return {
        region: Coverage(float(spectra.shared[rows_in(region)].mean()), 1)
        for region in spectra.regions
    }


def effective_resolution(wavelengths: Floats, ratios: Floats) -> float:
    """The longest wavelength at which the ratio of power falls through ½, or NaN if it does not."""
    below = np.flatnonzero(ratios < 0.5)
    if not below.size or below[0] == 0:
        return np.nan
    pair = [below[0], below[0] - 1]
    return float(np.exp(np.interp(0.5, ratios[pair], np.log(wavelengths[pair]))))


def _floor(region: str, model: Spectra, reference: Spectra) -> float:
    """The least variance that either side is taken to have at the grid scale."""
    return NEGLIGIBLE * reference.variance(region, WEATHER, *small_scales(model, reference))[0]


def _metrics(
    region: str, model: Spectra, reference: Spectra, curves: xr.Dataset
) -> Iterator[Metric]:
    def metric(name: str, part: int, band: tuple[float, float], floor: float = 0) -> Metric:
        m, o = (side.variance(region, part, *band).clip(floor) for side in (model, reference))
        value, *replicates = ratio(m, o)
        return Metric(region, "ann", name, value, "1", replicates)

    finest, small = finest_resolved(model, reference), small_scales(model, reference)
    for a, b in BANDS:
        if a >= finest:
            yield metric(f"ratio_{a}-{b}km", WEATHER, (max(a, small[0]), b))
    yield metric("small_scale_ratio", WEATHER, small)
    floor = _floor(region, model, reference)
    yield metric("grid_scale_ratio", WEATHER, (0, finest), floor)
    yield metric("grid_scale_ratio_total", TOTAL, (0, finest), floor)
    # It has no interval: a first crossing can jump, and the jackknife fails for such a statistic.
    ratios = curves.model_ratio.sel(region=region).values
    resolution = effective_resolution(curves.shared_wavelength.values, ratios)
    yield Metric(region, "ann", "effective_resolution", resolution, "km")
    yield Metric(region, "ann", "shortest_resolved_wavelength", finest, "km")


def _curve(
    region: str, side: Spectra, spacing: Spacing, truncation: float
) -> tuple[Floats, Floats]:
    """A side's curve down to two cells of `spacing`, or to a truncation in km before that."""
    cell = max(*spacing, min(COARSEST, truncation / KM_PER_DEGREE / 2))
    return replace(side, limit=(cell, cell)).curve(region)


def _curve_ratio(region: str, model: Spectra, reference: Spectra) -> tuple[Floats, Floats]:
    (wavelengths, m), (_, o) = (
        _curve(region, side, side.limit, reference.truncation) for side in (model, reference)
    )
    return wavelengths, ratio(m, o)


def _curves(model: Spectra, reference: Spectra, units: str) -> xr.Dataset:
    def curve(dim: str, spectra: list[tuple[Floats, Floats]], attrs: dict) -> xr.DataArray:
        axis = dim, spectra[0][0], {"long_name": "Wavelength", "units": "km", "scale": "log"}
        values = np.array([power for _, power in spectra], np.float32)
        return xr.DataArray(
            values, {"region": model.regions, dim: axis}, ("region", dim), None, attrs
        )

    power = {
        "long_name": "Variance of daily weather per unit of ln(wavelength)",
        "units": f"({units})^2",
        "scale": "log",
        "caption": "Each curve ends at two cells of its own grid, or at its truncation. One that "
        "falls away from the reference's towards short waves is blurred, and one that turns up is "
        "noisy.",
    }
    relative = {
        "long_name": "Variance of daily weather over the reference's",
        "units": "1",
        "scale": "log",
        "caption": "The effective resolution is where a curve first falls through 0.5. Ratios "
        f"under {LEAST_DRAWN} are drawn as {LEAST_DRAWN}.",
    }
    ratios = curve(
        "shared_wavelength", [_curve_ratio(r, model, reference) for r in model.regions], relative
    )
    m, o = (
        [_curve(region, side, side.cells.spacing, side.truncation) for region in side.regions]
        for side in (model, reference)
    )
    return xr.Dataset(
        {
            "model_spectrum": curve("wavelength", m, power),
            "reference_spectrum": curve("reference_wavelength", o, power),
            "model_ratio": ratios,
            "reference_ratio": xr.ones_like(ratios),
        }
    )


def _notes(model: Spectra, reference: Spectra, curves: xr.Dataset) -> Iterator[str]:
    if isinstance(model, TileSpectra):
        yield (
            "a side has gaps or is not global, so spectra are of the "
            f"{model.shared.sum()} of {model.shared.size} tiles that both sides fill"
        )
    if not on_one_grid(model, reference) or model.cells.means != reference.cells.means:
        m, o = (
            f"{'cell means' if cells.means else 'point samples'} at {max(cells.source):.3g}°"
            + (" on a mesh" if cells.mesh else "")
            for cells in (model.cells, reference.cells)
        )
        yield f"the model's values are taken as {m}, and the reference's as {o}"
    finest, shortest = finest_resolved(model, reference), end_of_bands(model, reference)
    if shortest > 1.02 * finest:
        yield f"a side is truncated at {shortest:.0f} km, so the bands end there"
    if reference.variance("60S60N", WEATHER, 0, finest)[0] < _floor("60S60N", model, reference):
        yield (
            "the reference has no power at the grid scale, so the model's is set against "
            f"{NEGLIGIBLE:.2%} of the reference's small scales"
        )
    ratios, wavelengths = curves.model_ratio.values[0], curves.shared_wavelength.values
    if ratios[0] < 0.5:
        yield f"the model has under half of the reference's power even at {wavelengths[0]:.0f} km"
    elif ratios.min() >= 0.5:
        yield (
            f"the model keeps half of the reference's power down to {wavelengths[-1]:.0f} km, "
            "where the spectra end, so no effective resolution is given"
        )


DIAGNOSTIC = Diagnostic(
    name="spatial_spectra",
    title="Spatial spectra",
    unasked="quietly",
    version=3,
    variables=("pr", "tas", "ua-850", "ua-200", "zg-500", "hus-850"),
    needs=lambda variable, settings: [Need(SpatialPower())],
    score=lambda model, reference, *_: spatial_spectra(model, reference),
    headline={
        "region": ["60S60N"],
        "statistic": ["small_scale_ratio", "grid_scale_ratio", "effective_resolution"],
    },
    grade=Grade(
        "small_scale_ratio",
        "the variance of weather at 3 to 6 cells of the coarser grid, over the reference's",
        ideal=1,
        where={"region": ["60S60N"]},
    ),
    method=(
        "Six days of each month lose their mean, on each side's own grid. If both sides cover the "
        "globe, but for small or polar gaps that are filled smoothly, they are expanded in "
        "spherical harmonics, and a band's variance is that of its degrees alone within a region. "
        "Otherwise they are cut into overlapping tiles of 40°, and "
        "those in which neither side has gaps are tapered and Fourier transformed. The damping by "
        "regridding and by cell means is undone. The effective resolution is the wavelength at "
        "which the model's power falls to half of the reference's."
    ),
    citations=(
        "Skamarock, W. C. (2004). Evaluating mesoscale NWP models using kinetic energy spectra. "
        "Monthly Weather Review, 132, 3019-3032. doi:10.1175/MWR2830.1",
        "Klaver, R., Haarsma, R., Vidale, P. L., and Hazeleger, W. (2020). Effective resolution in "
        "high resolution global atmospheric models for climate studies. Atmospheric Science "
        "Letters, 21, e952. doi:10.1002/asl.952",
    ),
)
