"""Seasons as runs of months, and their anomalies year by year."""

import functools
from collections.abc import Sequence

import numpy as np
import xarray as xr
from scipy import sparse

from earthmark.grids import Floats, Grid
from earthmark.pipelines.series import map_rows

MONTHLY = "monthly"
_INITIALS = "jfmamjjasond"


def parse_season(name: str) -> str:
    season = {"yearly": "ann"}.get(name.lower(), name.lower())
    if season not in (MONTHLY, "ann") and not (2 <= len(season) <= 12 and season in 2 * _INITIALS):
        raise ValueError(
            f"{name!r} is not a season. Give the initials of its months, as in djfm; "
            "`ann`; or `monthly`."
        )
    return season


def season_steps(season: str, years: int) -> np.ndarray:
    """The months of each whole occurrence, as (occurrence, month), from the first January on."""
    if season == MONTHLY:
        return np.arange(12 * years)[:, None]
    initials = _INITIALS if season == "ann" else season
    steps = (
        12 * np.arange(years)[:, None] + (2 * _INITIALS).index(initials) + np.arange(len(initials))
    )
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
    days = dates.days_in_month.values
    (rows,) = map_rows(
        functools.partial(
            _anomalies,
            climate=_weighted_means(np.arange(days.size).reshape(-1, 12).T, days),
            seasons=[_weighted_means(s, days) for s in steps],
            lengths=[days[s].sum(1) for s in steps],
        ),
        field.transpose("time", "lat", "lon").data,
        [(count, field.lon.size)],
        np.float32,
    )
    years = [
        dates.year.values[s[:, -1]] + (name == MONTHLY) * (s[:, -1] % 12 + 0.5) / 12
        for name, s in zip(seasons, steps, strict=True)
    ]
    samples = {
        "season": ("sample", np.repeat(seasons, list(map(len, steps)))),
        "year": ("sample", np.concatenate(years)),
    }
    anomalies = xr.DataArray(
        rows.swapaxes(0, 1), samples, ("sample", "lat", "lon"), attrs=field.attrs
    )
    return anomalies.assign_coords(Grid.of(field).coords)


def _weighted_means(steps: np.ndarray, days: np.ndarray) -> sparse.csr_array:
    """The matrix that averages each row of `steps`, weighting months by their days."""
    weights = days[steps] / days[steps].sum(1, keepdims=True)
    rows = np.repeat(np.arange(len(steps)), steps.shape[1])
    return sparse.csr_array((weights.ravel(), (rows, steps.ravel())), (len(steps), len(days)))


def _anomalies(
    months: Floats,
    _row: int,
    climate: sparse.csr_array,
    seasons: Sequence[sparse.csr_array],
    lengths: Sequence[Floats],
) -> list[Floats]:
    values = months.astype(float)
    monthly = (values.reshape(-1, 12, values.shape[1]) - climate @ values).reshape(values.shape)
    means = [season @ monthly for season in seasons]
    centred = [x - days @ x / days.sum() for x, days in zip(means, lengths, strict=True)]
    return [np.concatenate(centred, dtype=np.float32)]
