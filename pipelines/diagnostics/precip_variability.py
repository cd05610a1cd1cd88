"""The variability of rain across time scales (Ahn et al. 2022)."""

import functools
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple, Self

import numpy as np
import xarray as xr

from earthmark.averages import ratio
from earthmark.calendars import STEPS_PER_DAY
from earthmark.grids import Floats, Grid, regrid
from earthmark.pipelines.diagnostics import Diagnostic, Grade, Metric, Need, Scores
from earthmark.pipelines.footprints import Footprint, covered_alike, steps_present
from earthmark.pipelines.measures import SKIPPED, area_mean, compare
from earthmark.pipelines.series import fill_gaps, map_rows
from earthmark.pipelines.statistics import Statistic
from earthmark.pipelines.time_spectra import power_at, share_left, welch, without_cycle
from earthmark.regions import Box, is_land
from earthmark.study import DiagnosticSettings

GRID = Grid.regular(2, first_lon=0)
SEGMENT_DAYS = 3650
SERIES = ("forced", "unforced")
SURFACES = ("Total", "Ocean", "Land")
BELTS = {
    "90S90N": Box(),
    "50S50N": Box(-50, 50),
    "30N50N": Box(30, 50),
    "30S30N": Box(-30, 30),
    "50S30S": Box(-50, -30),
}
MAPS = ("forced_annual", "forced_semi-annual", "unforced_interannual")
MIN_AREA = 0.9  # of a domain, that each side must have
YEAR_DAYS = {"360_day": 360, "all_leap": 366}  # otherwise 365, as in PMP
POWER = "mm2 day-2"


class Settings(DiagnosticSettings, frozen=True):
    frequency: Literal["day", "3hr"] = "day"


@functools.cache
def surfaces() -> Floats:
    """Cell areas over each of SURFACES, and 0 elsewhere."""
    land = is_land(GRID)
    return GRID.areas * np.stack([land | ~land, ~land, land])


@functools.cache
def domains() -> dict[str, Floats]:
    """Cell areas inside each domain, and 0 outside."""
    return {
        f"{surface}_{belt}": areas * box.mask(GRID)
        for surface, areas in zip(SURFACES, surfaces(), strict=True)
        for belt, box in BELTS.items()
    }


def bands(segment_days: int, per_day: int) -> dict[str, slice]:
    """The bins of each band.

    A forced band is the highest of its bins, an unforced one their mean.
    """

    def nearest(period: float) -> int:
        return math.floor(segment_days / period + 0.5)

    found = {
        "forced_annual": slice(nearest(366), nearest(360) + 1),
        "forced_semi-annual": slice(nearest(183), nearest(180) + 1),
        "unforced_interannual": slice(0, nearest(365) + 1),
        "unforced_seasonal-annual": slice(nearest(365) + 1, nearest(90) + 1),
        "unforced_sub-seasonal": slice(nearest(90) + 1, nearest(20) + 1),
        "unforced_synoptic": slice(nearest(20) + 1, nearest(1) + 1),
    }
    if per_day > 1:
        found["forced_diurnal"] = slice(nearest(1), nearest(1) + 1)
        found["forced_semi-diurnal"] = slice(nearest(0.5), nearest(0.5) + 1)
        found["unforced_sub-daily"] = slice(nearest(1) + 1, None)
    return found


def band_power(spectra: Floats, name: str, bins: slice) -> Floats:
    """From spectra (series, bin, ...)."""
    return spectra[0, bins].max(0) if name.startswith("forced") else spectra[1, bins].mean(0)


class Record(NamedTuple):
    """The lengths that shape a side's spectra."""

    segment_days: int
    per_day: int
    year_days: int
    years: int


def _reduce_row(
    pr: Floats, row: int, dates: np.ndarray, record: Record, left: Floats
) -> tuple[Floats, Floats, Floats]:
    """For one row: Σ area · spectrum and Σ area over each surface, and that row of the maps.

    `left` is the `share_left` of the record.
    """
    rain, length = pr * np.float32(86400), record.segment_days * record.per_day
    series = [fill_gaps(x, record.per_day) for x in (rain, without_cycle(rain, dates))]
    spectra = np.stack([welch(x, length) for x in series])
    if record.segment_days % record.year_days:
        # The annual and semi-annual peaks fall between bins, where the window would damp them.
        for cycles in np.array([1, 2]) * record.segment_days / record.year_days:
            spectra[0, round(cycles)] = power_at(series[0], length, cycles)
    valid = ~np.isnan(spectra[0, 0])
    areas = surfaces()[:, row, valid].T
    totals = (spectra if valid.all() else spectra[..., valid]) @ areas
    bins = bands(record.segment_days, record.per_day)
    powers = [band_power(spectra, *band) for band in bins.items()]
    spectra[1] /= left[:, None]
    restored = [band_power(spectra, *band) for band in bins.items()]
    return totals, areas.sum(0), np.array([powers, restored], float)


@dataclass(frozen=True)
class RainSpectra(Statistic):
    version = 2

    frequency: str = "day"
    segment_days: int = SEGMENT_DAYS

    @property
    def frequencies(self) -> tuple[str, ...]:  # type: ignore[override]
        return (self.frequency,)

    def for_span(self, days: int) -> Self:
        # Whole years, where the calendar allows, put the annual cycle in the middle of a bin.
        return replace(
            self, segment_days=min(SEGMENT_DAYS, days - days % 365 if days % 365 < 5 else days)
        )

    def reduce(self, field: xr.DataArray) -> xr.Dataset:
        return rain_spectra(field, self.segment_days, STEPS_PER_DAY[self.frequency])


def rain_spectra(
    pr: xr.DataArray, segment_days: int = SEGMENT_DAYS, per_day: int = 1
) -> xr.Dataset:
    """Each domain's mean spectrum, and a map of each band, from rain in kg m-2 s-1 on any grid.

    The forced series is the rain itself. The unforced one has the mean of each calendar date (and
    hour) removed. That takes 1/N of the power of N years, which the maps `restored` have back.
    """
    clock = pr.time.dt
    _, dates = np.unique(
        (32 * clock.month.values + clock.day.values) * 24 + clock.hour.values, return_inverse=True
    )
    year_days = YEAR_DAYS.get(clock.calendar, 365)
    record = Record(segment_days, per_day, year_days, np.unique(clock.year).size)
    left = share_left(segment_days * per_day, year_days * per_day, record.years)
    bins, names = left.size, list(bands(segment_days, per_day))
    pr = pr.transpose("time", "lat", "lon")
    totals, areas, maps = map_rows(
        functools.partial(_reduce_row, dates=dates, record=record, left=left.astype(np.float32)),
        regrid(pr, GRID).data,
        [(len(SERIES), bins, len(SURFACES)), (len(SURFACES),), (2, len(names), GRID.lon.size)],
        float,
    )
    cover = Footprint(target=GRID).cover(steps_present(pr.data), Grid.of(pr))
    belts = np.column_stack([box.rows(GRID) for box in BELTS.values()]).astype(float)
    totals, areas = (
        np.tensordot(x, belts, (0, 0)).reshape(*x.shape[1:-1], -1) for x in (totals, areas)
    )
    whole = np.array([weights.sum() for weights in domains().values()])
    return xr.Dataset(
        {
            "spectrum": (
                ("series", "frequency", "domain"),
                ratio(totals, areas * (areas >= MIN_AREA * whole)),
            ),
            "power": (("band", "lat", "lon"), maps[:, 0].swapaxes(0, 1)),
            "restored": (("band", "lat", "lon"), maps[:, 1].swapaxes(0, 1)),
            "cover": (("lat", "lon"), cover),
        },
        {
            "series": list(SERIES),
            "frequency": ("frequency", np.arange(bins) / segment_days, {"units": "day-1"}),
            "domain": list(domains()),
            "band": names,
            "lat": GRID.lat,
            "lon": GRID.lon,
        },
        record._asdict() | {"days": pr.time.size // per_day},
    )


def precip_variability(model: xr.Dataset, reference: xr.Dataset) -> Scores:
    """Score one result of `rain_spectra` against another with the same segment length."""
    notes = []
    if model.segment_days < SEGMENT_DAYS:
        notes.append(f"both spectra use segments of {model.segment_days} days, not {SEGMENT_DAYS}")
    unused = max(
        (side.days - side.segment_days) % math.ceil(side.segment_days / 2)
        for side in (model, reference)
    )
    if unused > 31:
        notes.append(
            f"as in PMP, up to {unused} days at the end fill no segment, and enter only "
            "the seasonal cycle"
        )
    scored = (model.spectrum + reference.spectrum).notnull().all(("series", "frequency")).values
    if not scored.all():
        notes.append(
            f"{', '.join(model.domain.values[~scored])} skipped: a side has an unbroken "
            f"record in under {MIN_AREA:.0%} of it"
        )
    fields = xr.Dataset(
        {
            f"{side}_{x.name}": x.astype(np.float32).assign_attrs(units=POWER)
            for side, spectra in (("model", model), ("reference", reference))
            for x in (spectra.spectrum, spectra.power.sel(band=list(MAPS)))
        }
    )
    metrics = [m for m in _metrics(model, reference) if m.region in model.domain.values[scored]]
    skipped = dict.fromkeys(model.domain.values[~scored].tolist(), SKIPPED)
    return Scores(metrics, fields, notes, skipped)


def _metrics(model: xr.Dataset, reference: xr.Dataset) -> Iterator[Metric]:
    """Each side's powers are over its own cells, and the comparisons over those that both have."""
    weights = np.stack(list(domains().values()))
    alike = covered_alike(model.cover.values, reference.cover.values)
    # Records of one length lose as much with their seasonal cycle, and PMP's ratio is right.
    maps = "power" if model.years == reference.years else "restored"
    for band in model.band.values:
        m, o = (side.sel(band=band) for side in (model, reference))
        measures = compare(m[maps].values, o[maps].values, weights * alike)
        ratios = {"ratio": ratio(measures["mean"], measures["mean-obs"])}
        if band in MAPS:
            ratios["cor"] = measures["cor"]
            ratios["std_ratio"] = ratio(measures["std"], measures["std-obs"])
        ours, theirs = (area_mean(side.power.values, weights) for side in (m, o))
        for n, domain in enumerate(domains()):
            yield Metric(domain, "ann", f"{band}_power", ours[n], POWER)
            yield Metric(domain, "ann", f"{band}_power", theirs[n], POWER, of_reference=True)
            for name, values in ratios.items():
                yield Metric(domain, "ann", f"{band}_{name}", float(values[n]))


DIAGNOSTIC = Diagnostic(
    name="precip_variability",
    title="Precipitation variability",
    variables=("pr",),
    settings=Settings,
    needs=lambda variable, settings: [Need(RainSpectra(settings.frequency))],
    score=lambda model, reference, *_: precip_variability(model, reference),
    headline={
        "region": ["Total_50S50N"],
        "statistic": [
            "forced_annual_ratio",
            "unforced_sub-seasonal_ratio",
            "unforced_synoptic_ratio",
        ],
    },
    min_years=3,
    unbroken=True,
    version=2,
    grade=Grade(
        "unforced_synoptic_ratio",
        "the power at periods under 20 days over the observed one",
        ideal=1,
        where={"region": ["Total_50S50N"]},
    ),
    method=(
        "Each cell of a 2° grid gets a Welch spectrum of its rain, with and without the "
        "seasonal cycle. Power is averaged over bands of period and over regions."
    ),
    citations=(
        "Ahn, Gleckler, Lee, Pendergrass and Jakob (2022). Benchmarking simulated precipitation "
        "variability amplitude across time scales. J. Climate 35. doi:10.1175/JCLI-D-21-0542.1",
    ),
)
