"""The Madden-Julian oscillation: eastward against westward power of rain (Ahn et al. 2017)."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import xarray as xr
from scipy import fft

from earthmark.averages import MIN_COVERAGE, ratio
from earthmark.errors import Unsuitable
from earthmark.grids import COMMON_GRID, Floats, regrid
from earthmark.pipelines import jackknife
from earthmark.pipelines.diagnostics import Diagnostic, Grade, Metric, Need, Scores
from earthmark.pipelines.masks import MAX_LACKING, lasting_gaps, without
from earthmark.pipelines.series import fill_gaps
from earthmark.pipelines.statistics import Statistic, in_reported_units
from earthmark.regions import Box

FIRST_MONTHS = {"ndjfma": 11, "mjjaso": 5}
SEGMENT = 180  # days
WAVENUMBERS, CYCLES = np.arange(11), np.arange(-10, 11)  # of the spectrum; cycles per segment
BAND_WAVENUMBERS, BAND_CYCLES = np.arange(1, 4), np.arange(3, 7)  # periods of 60 to 30 days
POWER = "mm2 day-2"
EOR = "east_power_normalized_by_observation"
BELT = COMMON_GRID.take_rows(Box(-10, 10).rows(COMMON_GRID))


@dataclass(frozen=True)
class TropicalRain(Statistic):
    """Daily rain from 10°S to 10°N on the 2.5° grid.

    It keeps its rows, so that both sides can be averaged over the same ones.
    """

    version = 2
    frequencies = ("day",)
    keeps_time = True

    def reduce(self, field: xr.DataArray) -> xr.Dataset:
        return xr.Dataset({"rain": belt_rain(field)})


def belt_rain(pr: xr.DataArray) -> xr.DataArray:
    """Rain in the cells of BELT, in mm/day."""
    return in_reported_units(regrid(pr, BELT), "pr")


def tropical_rain(pr: xr.DataArray) -> xr.DataArray:
    """Rain at each longitude of the 2.5° grid, averaged from 10°S to 10°N, in mm/day."""
    return _row_mean(belt_rain(pr))


def _row_mean(rain: xr.DataArray, gaps: xr.DataArray | None = None) -> xr.DataArray:
    """The mean of the rows outside lasting `gaps`, where a day has MIN_COVERAGE of them."""
    weights = xr.Variable("lat", BELT.areas[:, 0] / BELT.areas[:, 0].sum())
    needed = MIN_COVERAGE
    if gaps is not None and gaps.any():
        rain, left = without(rain, gaps), xr.dot(~gaps, weights, dim="lat")
        needed = needed * left.where(left > 0).variable.isel(month=rain.time.dt.month.variable - 1)
    valid = xr.dot(rain.notnull(), weights, dim="lat")
    means = xr.dot(rain.fillna(0), weights, dim="lat") / valid.where(valid >= needed)
    return means.assign_attrs(rain.attrs)


def segment_spectra(rain: xr.DataArray, season: str) -> Floats:
    """P(f, k) of each year's 180 days, as (year, cycles, wavenumber). Positive f is eastward.

    P = |Σ x · exp(−2πi(kl/144 − ft/180)) / (180 · 144)|². Before that, x loses the mean over the
    years of each day, then its mean over the 180 days, and is tapered by a Tukey window (α = ½).
    `rain` is as `tropical_rain` gives it.
    """
    dates = rain.time.dt
    starts = np.flatnonzero((dates.month == FIRST_MONTHS[season]).values & (dates.day == 1).values)
    days = starts[starts + SEGMENT <= rain.time.size, None] + np.arange(SEGMENT)
    x = fill_gaps(rain.transpose("time", "lon").values)[days]
    if np.isnan(x).any():
        raise Unsuitable("it needs rain all around 10°S-10°N, with only short gaps on a few days.")
    if len(x) > 1:
        x = x - x.mean(0)
    from_end = np.minimum(np.arange(SEGMENT), np.arange(SEGMENT)[::-1])
    taper = np.sin(np.pi / 2 * np.minimum(from_end / ((SEGMENT - 1) / 4), 1)) ** 2
    x = (x - x.mean(1, keepdims=True)) * taper[:, None]
    # A forward transform puts an eastward wave at a negative frequency.
    return abs(fft.rfft2(x, norm="forward")[:, -CYCLES][..., WAVENUMBERS]) ** 2


def band_powers(spectra: Floats) -> Floats:
    """The mean power of wavenumbers 1-3 at 30-60 days, eastward and westward, as (..., 2)."""
    bands = [
        spectra[..., np.isin(CYCLES, sign * BAND_CYCLES), :][..., BAND_WAVENUMBERS]
        for sign in (1, -1)
    ]
    return np.stack([band.mean((-2, -1)) for band in bands], -1)


def mjo(model: xr.DataArray, reference: xr.DataArray) -> Scores:
    """Score one result of `belt_rain` against another, over the cells that both have.

    The reference has one set of powers for all models, so it keeps the few cells that a model
    lacks. If those are over MAX_LACKING of the belt, it loses them, and only EOR is given.
    """
    ours, theirs = lasting_gaps(model), lasting_gaps(reference)
    if 1 - _share(ours | theirs) < MIN_COVERAGE:
        raise Unsuitable(f"it needs rain all around 10°S-10°N, in {MIN_COVERAGE:.0%} of the cells.")
    lacking = _share(ours & ~theirs) > MAX_LACKING
    model = _row_mean(model, ours | theirs)
    reference = _row_mean(reference, ours | theirs if lacking else theirs)
    metrics: list[Metric] = []
    spectra, notes = {}, []
    for season in FIRST_MONTHS:
        sides = [segment_spectra(rain, season) for rain in (model, reference)]
        if all(map(len, sides)):
            metrics += _metrics(season, *map(band_powers, sides))
            spectra[season] = [side.mean(0) for side in sides]
        else:
            notes.append(f"{season} is skipped, since one year holds no whole winter")
    if lacking:
        metrics = [metric for metric in metrics if metric.statistic == EOR]
        notes.append(
            "the model lacks cells in 10°S-10°N that the reference has, so only its power over "
            "the reference's is given, in the cells that both have"
        )
    if gaps := sum(int(rain.isnull().any("lon").sum()) for rain in (model, reference)):
        notes.append(f"gaps on {gaps} days are filled linearly")
    dims = ("season", "frequency", "wavenumber")
    fields = xr.Dataset(
        {
            name: (dims, [pair[side] for pair in spectra.values()], {"units": POWER})
            for side, name in enumerate(("model", "reference"))
        },
        {"season": list(spectra), "frequency": CYCLES / SEGMENT, "wavenumber": WAVENUMBERS},
    )
    return Scores(metrics, fields, notes)


def _share(gaps: xr.DataArray) -> float:
    """The share of the belt's cells that is blank, in the month with the most."""
    return float(gaps.mean(("lat", "lon")).max())


def _metrics(season: str, model: Floats, reference: Floats) -> Iterator[Metric]:
    kept = jackknife.leave_out(np.arange(len(model)), np.arange(len(reference)))
    easts = []
    for of_reference, powers, keep in zip((False, True), (model, reference), kept, strict=True):
        east, west = np.vstack([powers.mean(0), jackknife.means(powers, keep)]).T
        easts.append(east / _share_left(len(powers)))
        named = {"east_power": east, "west_power": west, "east_west_power_ratio": ratio(east, west)}
        for name, (value, *replicates) in named.items():
            units = "1" if name.endswith("ratio") else POWER
            yield Metric(
                "tropics", season, name, value, units, replicates, of_reference=of_reference
            )
    value, *replicates = ratio(*easts)
    yield Metric("tropics", season, EOR, value, "1", replicates)


def _share_left(years: int) -> float:
    """The share of the power that is left when N years lose their mean: (N − 1)/N.

    A single year keeps its mean.
    """
    return (years - 1) / years if years > 1 else 1


DIAGNOSTIC = Diagnostic(
    name="mjo",
    title="Madden-Julian oscillation",
    variables=("pr",),
    needs=lambda variable, settings: [Need(TropicalRain())],
    score=lambda model, reference, *_: mjo(model.rain, reference.rain),
    headline={"statistic": ["east_west_power_ratio", EOR]},
    unbroken=True,
    version=3,
    grade=Grade(
        "east_west_power_ratio",
        "the east/west power ratio over the observed one",
        ideal=1,
        where={"season": ["ndjfma"]},
        beside_observed=True,
    ),
    method=(
        "Daily rain from 10°S to 10°N is cut into segments of 180 days, and transformed in time "
        "and longitude. Eastward and westward power are averaged over zonal wavenumbers 1-3 and "
        "periods of 30-60 days."
    ),
    citations=(
        "Ahn et al. (2017). MJO simulation in CMIP5 climate models: MJO skill metrics and "
        "process-oriented diagnosis. Clim. Dyn. 49, 4023-4045. doi:10.1007/s00382-017-3558-4",
    ),
)
