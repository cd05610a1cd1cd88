"""95 % intervals, by simulation: each should hold the mean of the value over many like records."""

import numpy as np
import pytest
import xarray as xr
from builders import changed, climate, row, score, write
from scipy import stats

from earthmark.grids import COMMON_GRID, Grid
from earthmark.pipelines import jackknife
from earthmark.pipelines.diagnostics import mean_climate, mjo, modes

YEARS = 15


def coverage(metrics):
    truth = np.mean([metric.value for metric in metrics])
    bounds = [jackknife.interval(m.value, m.replicates, m.scale) for m in metrics]
    return np.mean([low <= truth <= high for low, high in bounds])


def assert_covered(trials, *statistics):
    """`trials` is a list of lists of metrics. Shares are pooled over seasons and regions."""
    for statistic in statistics:
        columns = zip(
            *(
                [m for m in trial if m.statistic == statistic and len(m.replicates)]
                for trial in trials
            ),
            strict=True,
        )
        share = np.mean([coverage(column) for column in columns])
        print(f"{statistic}: {share:.3f}")
        assert 0.9 <= share <= 0.995, statistic


def test_the_interval_of_a_bias_is_students_and_members_share_the_references_noise():
    truth = changed(climate(years=range(2001, 2009), calendar="noleap"), "tas", 280)
    errors = np.random.default_rng(0).normal(size=(2, 8))
    for number, yearly in enumerate(errors):
        member = changed(truth, "tas", 280 + np.repeat(yearly, 12)[:, None, None])
        write(member.assign_attrs(variant_label=f"r{number}"), f"run/{number}.nc")
    results = score("run", truth)
    for member, yearly in (("r0", errors[0]), ("mean", errors.mean(0))):
        found = row(results, "bias_xy", member=member)
        assert (found.low, found.high) == pytest.approx(
            tuple(stats.ttest_1samp(yearly, 0).confidence_interval()), abs=1e-4
        )


def test_errors_of_the_mean_climate():
    rng = np.random.default_rng(0)
    time = xr.date_range("2001", periods=12 * YEARS, freq="MS", calendar="noleap", use_cftime=True)

    def patches(*shape):
        return rng.standard_normal((*shape, 6, 8), np.float32).repeat(12, -2).repeat(18, -1)

    def side(bias):
        maps = xr.DataArray(
            bias + patches(12 * YEARS), {"time": time}, ("time", "lat", "lon")
        ).assign_coords(COMMON_GRID.coords)
        months = maps.values.reshape(YEARS, 12, *COMMON_GRID.shape).mean(0)
        return xr.Dataset(
            {
                "maps": maps,
                "climatology": (
                    ("month", "lat", "lon"),
                    months,
                    {"units": "K", "calendar": "noleap"},
                ),
            }
        )

    bias = 0.4 * patches()
    trials = [mean_climate.mean_climate(side(bias), side(0), "tas").metrics for _ in range(60)]
    assert_covered(trials, "bias_xy", "mae_xy", "rms_xy", "rms_xyt")


def test_amplitudes_of_modes():
    rng, grid = np.random.default_rng(0), Grid.regular(10)
    pattern = np.sin(np.radians(6 * grid.lat))[:, None] * np.ones(grid.shape)

    def side(amplitude):
        maps = amplitude * rng.normal(size=(2 * YEARS, 1, 1)) * pattern + 2 * rng.normal(
            size=(2 * YEARS, *grid.shape)
        )
        samples = {
            "season": ("sample", ["djf"] * 2 * YEARS),
            "year": ("sample", np.arange(2 * YEARS)),
        }
        return xr.DataArray(
            maps, samples, ("sample", "lat", "lon"), attrs={"units": "hPa"}
        ).assign_coords(grid.coords)

    trials = [modes.modes(side(1.3), side(1), ["NAM", "SAM"]).metrics for _ in range(150)]
    assert_covered(trials, "stdv_pc", "stdv_pc_ratio_to_obs")


def test_east_west_power_ratios():
    rng = np.random.default_rng(0)
    time = xr.date_range("2001", periods=365 * YEARS, calendar="noleap", use_cftime=True)
    template = xr.DataArray(np.zeros((len(time), 24)), {"time": time}, ("time", "lon"))

    def side(amplitude):
        phase = np.cumsum(rng.normal(2 * np.pi / 45, 0.2, len(time)))[:, None]
        return (
            template
            + amplitude * np.cos(2 * np.arange(24) * np.pi / 12 - phase)
            + rng.normal(size=template.shape)
        )

    trials = [mjo.mjo(side(0.1), side(0.2)).metrics for _ in range(120)]
    assert_covered(trials, "east_west_power_ratio", "east_power_normalized_by_observation")
