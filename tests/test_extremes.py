import dask
import numpy as np
import pytest
import xarray as xr
from builders import changed, climate, notes, row, score, work
from scipy import ndimage, optimize, stats

from earthmark.errors import Unsuitable
from earthmark.grids import COMMON_GRID, Grid, lat_bounds, lon_bounds
from earthmark.pipelines import jackknife
from earthmark.pipelines.diagnostics.extremes import DIAGNOSTIC, extremes
from earthmark.pipelines.footprints import width
from earthmark.pipelines.return_values import return_value
from earthmark.pipelines.yearly_extremes import (
    EXTREMES,
    RAIN_EDGES,
    YearlyExtremes,
    count_rain,
    percentile,
    yearly_extremes,
)

LAT, LON = np.array([1.25, 3.75]), np.array([1.25, 3.75, 6.25])  # cells of the 2.5° grid
HERE = {"lat": LAT, "lon": LON}


def daily(name, years=3, calendar="noleap", seed=0, lat=LAT, lon=LON):
    """Showers in kg m-2 s-1, or temperatures."""
    time = xr.date_range(
        "2000", str(2000 + years), calendar=calendar, use_cftime=True, inclusive="left"
    )
    shape, random = (time.size, lat.size, lon.size), np.random.default_rng(seed)
    values = random.gamma(0.4, 10, shape) / 86400 if name == "pr" else random.normal(280, 5, shape)
    return xr.DataArray(values.astype("f4"), {"time": time, "lat": lat, "lon": lon}, name=name)


def yearly(name, values, first=2000):
    """A statistic whose every extreme is `values`, (year, lat, lon)."""
    coords = {
        "year": first + np.arange(len(values)),
        "lat": COMMON_GRID.lat,
        "lon": COMMON_GRID.lon,
    }
    maps = dict.fromkeys(EXTREMES[name], (tuple(coords), values))
    maps["cover"] = tuple(coords), np.ones(values.shape)
    return xr.Dataset(maps, coords, {"footprint": 2.5})


def metrics(scores, region="global"):
    return {m.statistic: m for m in scores.metrics if m.region == region}


@pytest.mark.parametrize("calendar", ["standard", "360_day"])
def test_rain_indices_match_xclim(calendar):
    """Checked with xclim 0.62.0."""
    from xclim import indices

    pr = daily("pr", calendar=calendar)
    pr[np.flatnonzero(pr.time.dt.year == 2001)[0] + np.arange(-3, 2), 0, 0] = 90 / 86400
    found = yearly_extremes(pr.chunk(time=367)).compute().sel(HERE)
    mm = (pr * 86400).assign_attrs(units="mm/d")
    assert found.rx5day[1, 0, 0] == pytest.approx(450)  # the storm that crosses New Year
    for ours, theirs in (
        (found.rx1day, indices.max_1day_precipitation_amount(mm)),
        (found.rx5day, indices.max_n_day_precipitation_amount(mm, window=5)),
        (found.wet_share, indices.wetdays_prop(mm)),
        (found.wet_rain / found.wet_share, indices.daily_pr_intensity(mm)),
    ):
        np.testing.assert_allclose(ours, theirs, rtol=1e-5)


@pytest.mark.parametrize(
    ("variable", "names"),
    [("tasmax", {"txx": "max"}), ("tasmin", {"tnn": "min"}), ("tas", {"tgx": "max", "tgn": "min"})],
)
def test_each_temperature_gives_only_its_own_extremes(variable, names):
    field = daily(variable, 2)
    found = yearly_extremes(field).compute().sel(HERE)
    assert set(found) == {*names, "cover"}
    for name, method in names.items():
        np.testing.assert_allclose(found[name], getattr(field.groupby("time.year"), method)())


def test_a_spell_does_not_bridge_an_absent_year():
    pr = 0 * daily("pr")
    pr[[364, 730]] = 10 / 86400
    found = yearly_extremes(pr[pr.time.dt.year != 2001]).compute().sel(HERE)
    np.testing.assert_allclose(found.rx5day, 10, rtol=1e-6)


def test_days_are_regridded_before_their_extremes_are_taken():
    pr = 0 * daily("pr", 1, lat=np.array([0.625, 1.875]), lon=np.array([0.625, 1.875]))
    pr[10, :, 0] = pr[200, :, 1] = 40 / 86400
    assert yearly_extremes(pr).rx1day.max().compute() == pytest.approx(20)


def test_a_year_may_lack_fifteen_days_and_a_month_three():
    pr = daily("pr", 1) * 0 + 1 / 86400
    pr[:3, 0, 0] = pr[:4, 0, 1] = pr[: 15 * 20 : 20, 1, 0] = pr[: 16 * 20 : 20, 1, 1] = np.nan
    found = yearly_extremes(pr).compute().sel(HERE)
    np.testing.assert_array_equal(found.counts.sum("bin"), [[362, 0, 365], [350, 0, 365]])
    np.testing.assert_allclose(found.wet_share[0], [[1, np.nan, 1]] * 2)
    np.testing.assert_allclose(found.rx5day[0], [[5, np.nan, 5]] * 2, rtol=1e-6)


def test_the_pass_is_lazy():
    def refuse(*_, **__):
        raise AssertionError("computed")

    with dask.config.set(scheduler=refuse):
        assert yearly_extremes(daily("pr").chunk(time=100)).counts.chunks


def test_counts_and_percentiles_match_numpy():
    rain = np.random.default_rng(0).gamma(0.4, 10, (7300, 4, 10)).astype("f4")
    rain[:5, 0, 0], rain[:, 1, 1] = [-3, -0.0, np.nan, -np.nan, 5000], 0
    counts = count_rain(rain)
    present = rain[:, 0, 0][~np.isnan(rain[:, 0, 0])]
    expected, _ = np.histogram(present.clip(0, 2048), RAIN_EDGES)
    np.testing.assert_array_equal(counts[:, 0, 0], expected)
    for percent, tolerance in ((95, 0.01), (99, 0.02), (99.9, 0.06)):
        exact = np.nanpercentile(rain, percent, 0, method="inverted_cdf")
        np.testing.assert_allclose(percentile(counts, percent), exact, rtol=tolerance)


@pytest.mark.parametrize("shape", [-0.7, -0.2, 0, 0.3, 1.2])
def test_return_values_match_a_fit_made_with_scipy(shape):
    sample = stats.genextreme.rvs(shape, 30, 8, 30, random_state=1)
    mean, scale, skewness = stats.lmoment(sample, [1, 2, 3])
    p, weights = np.polynomial.legendre.leggauss(400)
    # p = sin(π/2 · sin(πu/2)) gathers the nodes at the ends, where the quantiles are singular.
    for _ in range(2):
        p, weights = np.sin(np.pi * p / 2), weights * np.pi / 2 * np.cos(np.pi * p / 2)
    p, weights = p[abs(p) < 1 - 1e-15], weights[abs(p) < 1 - 1e-15]

    def moments(c):
        return np.polynomial.legendre.legvander(p, 2).T @ (
            weights / 2 * stats.genextreme.ppf((p + 1) / 2, c)
        )

    c = optimize.brentq(lambda c: moments(c)[2] / moments(c)[1] - skewness, -0.8, 3)
    expected = mean + scale * (stats.genextreme.ppf(0.95, c) - moments(c)[0]) / moments(c)[1]
    assert return_value(sample) == pytest.approx(expected, rel=1e-3)
    assert return_value(np.insert(sample, [0, 7], np.nan)) == pytest.approx(return_value(sample))


def test_return_values_of_a_constant_and_of_nothing():
    np.testing.assert_array_equal(return_value(np.tile([0, 7, np.nan], (20, 1))), [0, 7, np.nan])


def test_a_planted_cold_tail_is_recovered_with_twenty_years_and_not_with_fewer():
    draws = np.random.default_rng(0).gumbel(size=(2, 20, *COMMON_GRID.shape))
    sides = yearly("tasmin", 250 - 3 * draws[0]), yearly("tasmin", 250 - 2 * draws[1])
    found = metrics(extremes(*sides, "tasmin"))
    assert found["tnn_bias"].value == pytest.approx(-np.euler_gamma, abs=0.03)
    assert found["tnn_rv20_bias"].value == pytest.approx(-stats.gumbel_r.ppf(0.95), rel=0.03)
    short = extremes(sides[0], sides[1].isel(year=slice(19)), "tasmin")
    assert "tnn_rv20_bias" not in metrics(short)
    assert "need 20 years" in short.notes[-1]


def test_the_interval_of_a_bias_is_that_of_students_t():
    offsets = 1 + np.random.default_rng(0).uniform(0.2, 0.8, 8) * np.tile([1, -1], 4)  # no memory
    flat = np.full((8, *COMMON_GRID.shape), 300.0)
    sides = yearly("tasmax", flat + offsets[:, None, None]), yearly("tasmax", flat)
    bias = metrics(extremes(*sides, "tasmax"))["txx_bias"]
    assert jackknife.interval(bias.value, bias.replicates, bias.scale) == pytest.approx(
        tuple(stats.ttest_1samp(offsets, 0).confidence_interval())
    )


def test_a_year_that_one_side_lacks_leaves_both():
    warming = 300.0 + np.arange(5)[:, None, None] + np.zeros(COMMON_GRID.shape)
    whole = yearly("tasmax", warming)
    scores = extremes(whole, whole.where(whole.year > 2000), "tasmax")
    assert metrics(scores)["txx_bias"].value == 0
    assert "left out, over 100.0%" in scores.notes[0]
    with pytest.raises(Unsuitable, match="80% of its years"):
        extremes(whole, whole.where(whole.year > 2001), "tasmax")


def test_the_footprint_grows_with_coarse_or_offset_cells():
    assert [width(Grid.regular(step)) for step in (0.5, 2.5, 5)] == pytest.approx([2.5, 2.5, 5])
    assert width(Grid.regular(2.5, first_lon=0)) == pytest.approx(np.sqrt(2.5 * 5))


@pytest.fixture(scope="module")
def weather():
    """Two years of a smooth random field, on 96 x 96 cells of 0.3125° from 15°S and 0°E."""
    noise = np.random.default_rng(0).standard_normal((730, 96, 96), "f4")
    smooth = ndimage.gaussian_filter(noise, (0, 4.8, 4.8), mode="wrap")
    return smooth / smooth.std()


def cell_means(name, weather, height, width=None, offset=0):
    """Rain or temperature from `weather`, as its exact means over the cells of a regional grid."""
    fine, axes = np.arange(97) * 0.3125, []
    for step in (height, width or height):
        edges = np.arange(offset, 30.001, step)[:, None]
        overlaps = np.minimum(edges[1:], fine[1:]) - np.maximum(edges[:-1], fine[:-1])
        axes.append((edges[1:, 0] - step / 2, (overlaps.clip(0) / step).astype("f4")))
    (lat, rows), (lon, columns) = axes
    values = 5 * weather.clip(0) ** 2 / 86400 if name == "pr" else 280 + 5 * weather
    field = daily(name, 2, "noleap", lat=lat - 15, lon=lon).copy(data=rows @ values @ columns.T)
    return field.to_dataset().assign_attrs(frequency="day")


def relative_bias(found, index):
    return found[f"{index}_bias"].value / found[f"{index}_mean-obs"].value


@pytest.mark.parametrize(
    ("model", "reference"),
    [
        ((2.5, 2.5, 1.25), (1.25,)),
        ((2.5, 2.5, 1.25), (2.5,)),
        ((2,), (1.25,)),
        ((2.8125,), (2.5,)),
        ((5,), (1,)),
        ((1,), (3.75,)),
        ((2.5, 3.75), (3, 2)),
    ],
    ids=str,
)
def test_the_same_rain_on_another_grid_has_no_bias(weather, model, reference):
    sides = (cell_means("pr", weather, *grid) for grid in (model, reference))
    found = metrics(DIAGNOSTIC(*sides, "pr"))
    for index in ("rx1day", "rx5day", "wet_days", "sdii", "p95", "p99"):
        assert relative_bias(found, index) == pytest.approx(0, abs=0.03), index


def test_weak_extremes_on_another_grid_read_as_weak(weather):
    model, reference = cell_means("pr", weather, 2.8125), cell_means("pr", weather, 1.25)
    found = metrics(DIAGNOSTIC(model.assign(pr=0.8 * model.pr), reference, "pr"))
    assert relative_bias(found, "rx1day") == pytest.approx(-0.2, abs=0.02)
    assert relative_bias(found, "p99") == pytest.approx(-0.2, abs=0.02)


def test_the_same_heat_on_another_grid_has_no_bias(weather):
    sides = (cell_means("tasmax", weather, step) for step in (3.75, 1))
    assert metrics(DIAGNOSTIC(*sides, "tasmax"))["txx_bias"].value == pytest.approx(0, abs=0.1)


def test_a_reference_is_reduced_once_for_all_the_grids_that_do_not_matter():
    lat, lon = (
        np.degrees(np.arcsin(np.polynomial.legendre.leggauss(64)[0])),
        np.arange(128) * 2.8125,
    )
    gaussian, plain = Grid(lat, lon, lat_bounds(lat), lon_bounds(lon)), YearlyExtremes()
    fine = Grid.regular(0.5)
    for other in (Grid.regular(0.5, first_lon=0), Grid.regular(1.25), COMMON_GRID):
        assert plain.for_grids(fine, other) == plain.for_grids(other, fine) == plain
    assert plain.for_grids(gaussian, gaussian) == plain.for_grids(gaussian, fine) == plain
    assert plain.for_grids(fine, gaussian) != plain


@pytest.mark.parametrize("step", [0.625, 3.75])
def test_a_coast_that_only_the_reference_stops_at_is_no_error(weather, step):
    model, whole = (cell_means("pr", weather, each) for each in (step, 0.625))
    land = whole.where(whole.lon - whole.lat < 21)
    scores = DIAGNOSTIC(model, land, "pr")
    assert metrics(scores)["rx1day_rms"].value < 0.02
    assert "cover unlike parts" in " ".join(scores.notes)
    assert "cover unlike parts" not in " ".join(DIAGNOSTIC(land, land, "pr").notes)


def test_percentiles_hold_no_year_that_the_other_side_lacks():
    model = daily("pr", 5)
    model[:365] *= 3
    reference = model.copy()
    reference[:30, 0] = np.nan
    found = metrics(extremes(*(yearly_extremes(x).compute() for x in (model, reference)), "pr"))
    assert found["p99_rms"].value == found["rx1day_rms"].value == 0


def test_planted_heavy_rain_is_recovered_from_files():
    truth = climate("pr", range(2000, 2005), frequency="day")
    showers = np.random.default_rng(0).gamma(0.4, 10, truth.pr.shape)
    showers[(showers > 0.7) & (showers < 1.1)] = 0  # so that both have the same wet days
    truth = changed(truth, "pr", showers / 86400)
    results = score(changed(truth, "pr", 1.25 * truth.pr), truth, only="extremes")
    for index in ("rx1day", "rx5day", "sdii", "p95", "p99"):
        bias, observed = (row(results, f"{index}_{name}").value for name in ("bias", "mean-obs"))
        assert bias / observed == pytest.approx(0.25, abs=0.003)
    assert row(results, "wet_days_bias").value == 0
    wet = row(results, "wet_days_mean").value
    assert wet == pytest.approx(100 * (showers > 1).mean(), abs=0.1)
    assert 0 < row(results, "rx1day_bias").low < row(results, "rx1day_bias").value
    assert "means over about 15.0°" in notes(results)
    curves = xr.open_datatree("out/fields.zarr", engine="zarr")["extremes/pr/model/truth"]
    assert curves.reference_exceedance.sel(rain=1).values == pytest.approx(wet, rel=1e-4)


def test_a_daily_mean_is_never_scored_against_a_daily_maximum():
    tas = climate("tas", range(2000, 2005), frequency="day")
    results = score(tas.assign(ts=tas.tas), tas.rename(tas="tasmax").assign(ts=tas.tas), only=())
    assert "extremes" not in set(results.metrics.diagnostic)
    assert any(w["name"].startswith("extremes") for w in work(results, "skipped"))
