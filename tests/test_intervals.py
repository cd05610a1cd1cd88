"""95 % intervals, by simulation: each should hold the mean of the value over many like records."""

import numpy as np
import pytest
import xarray as xr
from builders import changed, climate, row, score, write
from scipy import stats
from scipy.signal import lfilter

from earthmark.grids import COMMON_GRID, Grid
from earthmark.pipelines import jackknife
from earthmark.pipelines.diagnostics import mean_climate, mjo, modes
from earthmark.pipelines.report.changes import changes
from earthmark.pipelines.trends import drift, trend_metric

YEARS = 15


def coverage(metrics):
    truth = np.mean([metric.value for metric in metrics])
    bounds = map(interval_of, metrics)
    return np.mean([low <= truth <= high for low, high in bounds])


def assert_covered(trials, *statistics, most=0.995):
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
        assert 0.9 <= share <= most, statistic


def red_noise(rng, memory, *shape):
    """Of unit variance, with a lag-1 correlation of `memory` along the first axis."""
    noise = rng.standard_normal(shape, np.float32)
    noise[1:] *= np.sqrt(1 - memory**2)
    return lfilter([1], [1, -memory], noise, axis=0).astype(np.float32)


def intervals_of_means(*sides):
    """(low, high) for each column of (year, record). Of two sides, the first less the second."""
    kept = jackknife.leave_out(*(np.arange(len(side)) for side in sides))
    numbers = sum(
        sign * np.vstack([side.mean(0), jackknife.means(side.astype(float), keep)])
        for sign, side, keep in zip((1, -1), sides, kept, strict=False)
    )
    return np.transpose([jackknife.interval(x[0], x[1:], "signed") for x in numbers.T])


def interval_of(metric):
    return jackknife.interval(metric.value, metric.replicates, metric.scale)


@pytest.mark.parametrize(
    ("years", "least", "least_at_08", "widest"),
    [
        (5, 0.92, 0.85, 2.4),
        (10, 0.92, 0.86, 1.8),
        (15, 0.93, 0.87, 1.5),
        (40, 0.94, 0.92, 1.25),
        (100, 0.94, 0.94, 1.25),
    ],
)
def test_means_and_drifts_of_years_with_memory(years, least, least_at_08, widest):
    time = np.arange(years, dtype=float)
    for memory in (0, 0.3, 0.6, 0.8):
        noise = red_noise(np.random.default_rng(0), memory, years, 2000)
        low, high = intervals_of_means(noise)
        slopes, reaches = np.transpose([drift(time, 0.1 * time + x) for x in noise.T])
        shares = np.mean((low < 0) & (high > 0)), np.mean(abs(slopes - 1) < reaches)
        print(f"{years} years, memory {memory}: means {shares[0]:.3f}, drifts {shares[1]:.3f}")
        assert min(shares) >= (least if memory < 0.8 else least_at_08)
        if memory == 0:
            student = stats.ttest_1samp(noise, 0).confidence_interval()
            width = np.mean((high - low) / (student.high - student.low))
            print(f"{years} years: {width:.2f} times as wide as Student's")
            assert 1 < width < widest


@pytest.mark.parametrize("years", [(15, 35), (60, 20)])
def test_sides_of_unequal_length(years):
    rng = np.random.default_rng(0)
    low, high = intervals_of_means(*(red_noise(rng, 0.6, count, 2000) for count in years))
    assert 0.92 < np.mean((low < 0) & (high > 0)) < 0.98


def test_a_bias_that_grows_keeps_a_bounded_interval():
    years = red_noise(np.random.default_rng(0), 0.3, 20, 500) + np.linspace(-2, 2, 20)[:, None]
    low, high = intervals_of_means(years)
    student = stats.ttest_1samp(years, 0).confidence_interval()
    assert np.mean((low < 0) & (high > 0)) > 0.95
    assert (high - low < 3.5 * (student.high - student.low)).all()


def test_years_that_are_all_alike_or_unknown():
    assert jackknife.interval(0.1, [0.1] * 7, "signed") == (0.1, 0.1)
    assert np.isnan(jackknife.interval(1, [1, 2, np.nan, 1, 2], "positive")).all()


def test_a_drift_of_three_years_or_with_gaps_has_an_interval():
    rng = np.random.default_rng(0)
    for years in (np.arange(3), np.r_[0:8, 14:20, 22:26]):
        noise = red_noise(rng, 0.5, 26, 1000)[years]
        low, high = np.transpose([interval_of(trend_metric("", years, x, "K")) for x in noise.T])
        assert 0.92 < np.mean((low < 0) & (high > 0)) < 0.99


def test_blocks_in_no_order_get_students_interval():
    blocks = np.linspace(0.4, 0.6, 9)
    replicates = jackknife.means(blocks, *jackknife.leave_out(np.arange(9)))
    assert jackknife.interval(0.5, replicates, "share", in_order=False) == pytest.approx(
        tuple(stats.ttest_1samp(blocks, 0).confidence_interval())
    )


def test_a_bias_without_memory_has_students_interval_and_members_share_the_references_noise():
    truth = changed(climate(years=range(2001, 2009), calendar="noleap"), "tas", 280)
    errors = np.random.default_rng(0).uniform(0.5, 1.5, (2, 8)) * np.tile([1, -1], 4)
    for number, yearly in enumerate(errors):
        member = changed(truth, "tas", 280 + np.repeat(yearly, 12)[:, None, None])
        write(member.assign_attrs(variant_label=f"r{number}"), f"run/{number}.nc")
    results = score("run", truth)
    for member, yearly in (("r0", errors[0]), ("mean", errors.mean(0))):
        found = row(results, "bias_xy", member=member)
        assert (found.low, found.high) == pytest.approx(
            tuple(stats.ttest_1samp(yearly, 0).confidence_interval()), abs=1e-4
        )


def test_two_members_of_a_real_model_do_not_differ_but_a_warmer_one_does(shared):
    path = "data/monthly/ts_Amon_ACCESS-ESM1-5_historical_r{}i1p1f1_gn_200001-201412.nc"
    first, second = (xr.load_dataset(shared / path.format(n), decode_times=False) for n in (1, 2))
    months = first.ts.values.reshape(15, 12, *first.ts.shape[1:]).mean(0)
    fixed = changed(first, "ts", np.tile(months, (15, 1, 1)))
    runs = first, second, changed(second, "ts", second.ts + 1)
    before, *later = (score(run, fixed, out=f"out{n}") for n, run in enumerate(runs))
    biases = "statistic == 'bias_xy' and verdict != 'no interval'"
    same, warmer = (changes([before, one]).query(biases) for one in later)
    assert len(same) == 60
    assert (same.verdict == "beyond").sum() <= 3
    assert (warmer.verdict == "beyond").sum() >= 50


@pytest.mark.parametrize("memory", [0, 0.6])
def test_errors_of_the_mean_climate(memory):
    rng = np.random.default_rng(0)
    time = xr.date_range("2001", periods=12 * YEARS, freq="MS", calendar="noleap", use_cftime=True)

    def patches(*shape):
        """Each month remembers the same month of the year before."""
        return red_noise(rng, memory, *shape, 6, 8).reshape(-1, 6, 8).repeat(12, 1).repeat(18, 2)

    def side(bias):
        maps = xr.DataArray(
            bias + patches(YEARS, 12), {"time": time}, ("time", "lat", "lon")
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

    bias = 0.4 * patches(1)
    trials = [mean_climate.mean_climate(side(bias), side(0), "tas").metrics for _ in range(60)]
    assert_covered(trials, "bias_xy", "mae_xy", "rms_xy")
    # The jackknife counts twice the variance that comes from squaring each month's weather.
    assert_covered(trials, "rms_xyt", most=0.999 if memory else 0.995)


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
        ).expand_dims(lat=mjo.BELT.lat, axis=1)

    trials = [mjo.mjo(side(0.1), side(0.2)).metrics for _ in range(120)]
    assert_covered(trials, "east_west_power_ratio", "east_power_normalized_by_observation")
