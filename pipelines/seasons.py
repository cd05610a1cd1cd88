"""Seasons as runs of months, and their anomalies year by year."""

import functools
from collections.abc import Sequence

import numpy as np
import xarray as xr

from earthmark.grids import Floats, Grid
from earthmark.pipelines.series import map_bands

MONTHLY = "monthly"
_INITIALS = "jfmamjjasond"


def parse_season(name: str) -> str:
    season = {"yearly": "ann"}.get(name.lower(), name.lower())
    if season not in (MONTHLY, "ann") and not (2 <= len(season) <= 12 and season in 2 * _INITIALS):
        raise ValueError(f"{name!r} is not a season. Give the initials of its months, as in djfm; `ann`; or `monthly`.")
    return season


def season_steps(season: str, years: int) -> np.ndarray:
    """The months of each whole occurrence, as (occurrence, month), counted from the first January."""
    if season == MONTHLY:
        return np.arange(12 * years)[:, None]
    initials = _INITIALS if season == "ann" else season
    steps = 12 * np.arange(years)[:, None] + (2 * _INITIALS).index(initials) + np.arange(len(initials))
    return steps[steps[:, -1] < 12 * years]


def seasonal_anomalies(field: xr.DataArray, seasons: Sequence[str]) -> xr.DataArray:
    """Each season's anomaly in each year, from whole years of monthly means, along `sample`.

    The monthly climatology is subtracted, the months of each season are averaged, and the mean of
    those is subtracted. Every mean weighs months by their length. A winter takes the year of its
    January, and a month the fraction of its year. A cell with a gap is missing throughout.
    """
    dates = field.time.dt
    steps = [season_steps(season, field.time.size // 12) for season in seasons]
    count = sum(map(len, steps))
    (bands,) = map_bands(
        functools.partial(_anomalies, days=dates.days_in_month.values.astype(float), seasons=steps),
        field.transpose("time", "lat", "lon").data,
        lambda rows: [(count, rows, field.lon.size)],
    )
    years = [dates.year.values[s[:, -1]] + (name == MONTHLY) * (s[:, -1] % 12 + 0.5) / 12 for name, s in zip(seasons, steps, strict=True)]
    samples = {"season": ("sample", np.repeat(seasons, list(map(len, steps)))), "year": ("sample", np.concatenate(years))}
    anomalies = xr.DataArray(np.concatenate(bands, 1), samples, ("sample", "lat", "lon"), attrs=field.attrs)
    return anomalies.assign_coords(Grid.of(field).coords)


def _anomalies(months: Floats, _rows: slice, days: Floats, seasons: Sequence[np.ndarray]) -> list[Floats]:
    by_year, lengths = months.reshape(-1, 12, *months.shape[1:]), days.reshape(-1, 12)
    climatology = np.einsum("ym,ym...->m...", lengths / lengths.sum(0), by_year)
    anomalies = []
    for steps in seasons:
        weights = days[steps] / days[steps].sum(1, keepdims=True)
        means = sum(w[:, None, None] * (months[s] - climatology[s % 12]) for w, s in zip(weights.T, steps.T, strict=True))
        anomalies.append(means - np.tensordot(days[steps].sum(1) / days[steps].sum(), means, 1))
    return [np.concatenate(anomalies, dtype=np.float32)]
