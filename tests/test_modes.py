import numpy as np
import pandas as pd
import pytest
import xarray as xr
from builders import changed, climate, notes, row, score, write

import earthmark
from earthmark.errors import StudyError
from earthmark.grids import Grid, regrid_values
from earthmark.pipelines.diagnostics import modes
from earthmark.pipelines.eofs import eofs
from earthmark.pipelines.seasons import seasonal_anomalies
from earthmark.regions import land_fraction

GRID = Grid.regular(5)
ON_GRID = {"lat": GRID.lat, "lon": GRID.lon, "years": range(1991, 2011)}
INDEX = np.random.default_rng(0).normal(size=(240, 1, 1))


def bump(lat, lon):
    return np.exp(
        -(((GRID.lat[:, None] - lat) / 10) ** 2) - (((GRID.lon - lon + 180) % 360 - 180) / 25) ** 2
    )


def pressure(amplitude, seed, **options):
    noise = climate("psl", seed=seed, **ON_GRID | options)
    return changed(
        noise,
        "psl",
        101000 + (noise.psl - 101000) / 50 + amplitude * INDEX * (bump(38, 335) - bump(68, 335)),
    )


def run(model, reference, **settings):
    sides = {"model": ("model", model), "truth": ("reference", reference)}
    datasets = {
        name: {"role": role, "path": write(data, f"{name}.nc")}
        for name, (role, data) in sides.items()
    }
    return earthmark.run({"datasets": datasets, "diagnostics": [{"modes": settings}]}, report=False)


def test_eofs_are_the_singular_value_decomposition():
    x = np.random.default_rng(0).normal(size=(12, 50))
    _, s, vt = np.linalg.svd(x - x.mean(0), full_matrices=False)
    found = eofs(x)
    np.testing.assert_allclose(abs(found.patterns[:, :3].T), abs(vt[:3]), atol=1e-9)
    np.testing.assert_allclose(found.fractions, (s**2 / (s**2).sum())[:11])


@pytest.mark.parametrize("season", ["djf", "djfm"])
def test_december_belongs_to_the_winter_that_follows_it(season):
    flat = changed(climate("psl", range(1990, 2000)), "psl", 1e5)
    flat.psl[12 * 5 + 11] += 900  # December 1995
    anomalies = (
        seasonal_anomalies(earthmark.open(write(flat, "a.nc")).psl, [season])
        .isel(lat=0, lon=0)
        .compute()
    )
    assert list(anomalies.year) == list(range(1991, 2000))
    assert anomalies.year[np.argmax(anomalies.values)] == 1996


def test_a_planted_nao_is_recovered_on_a_360_day_calendar():
    results = run(
        pressure(450, 1, calendar="360_day"),
        pressure(300, 2),
        modes="nao",
        seasons=["djf", "monthly"],
    )
    for season in ("djf", "monthly"):
        for prefix in ("", "eof_"):
            assert row(
                results, f"{prefix}stdv_pc_ratio_to_obs", "NAO", season
            ).value == pytest.approx(1.5, abs=0.03)
            assert row(results, f"{prefix}cor", "NAO", season).value > 0.99
    (fields,) = results.datasets("modes")
    series = fields.reference_pc.sel(mode="NAO", season="monthly").dropna("reference_year")
    assert np.corrcoef(series, INDEX.ravel())[0, 1] > 0.95  # positive when Iceland is low


def test_the_pdo_ignores_land_and_sea_ice_and_takes_tos_for_ts():
    sea = 15 + INDEX * (bump(55, 215) - bump(35, 165))
    sea[:, GRID.lat > 65] = -1.8
    skin = climate("ts", **ON_GRID)
    wild = (skin.ts - 281) * (land_fraction(GRID) > 0.2)
    ice = -abs(skin.ts - 281) * (GRID.lat[:, None] > 65)
    sst = changed(
        climate("tos", **ON_GRID), "tos", np.where(land_fraction(GRID) > 0.2, np.nan, sea)
    )
    results = run(changed(skin, "ts", sea + 273.15 + wild + ice), sst, modes="PDO")
    assert row(
        results, "stdv_pc_ratio_to_obs", "PDO", "monthly", variable="ts"
    ).value == pytest.approx(1, abs=1e-3)
    assert row(results, "rms", "PDO", "monthly").value < 1e-3
    assert results.datasets("modes")[0].reference.sel(lat=37.5, lon=162.5).item() < 0


def test_a_gap_is_never_closed_up():
    results = run(pressure(300, 1).drop_isel(time=range(36, 48)), pressure(300, 1), modes="NAO")
    found = row(results, "stdv_pc_ratio_to_obs", "NAO", "djf")
    assert (found.value, found.start, found.end) == (pytest.approx(1), 1995, 2010)
    assert "1995-2010" in notes(results)


def test_a_mode_whose_box_is_not_covered_is_skipped():
    results = run(pressure(300, 1).sel(lat=slice(15, 90)), pressure(300, 2))
    assert set(results.metrics.region) == {"NAM", "NAO", "PNA"}
    assert "SAM is skipped" in notes(results)


def test_too_short_a_record_is_refused():
    with pytest.raises(StudyError, match="needs 5 whole years"):
        score(climate("psl"), climate("psl"), only="modes")


@pytest.mark.parametrize(
    ("mode", "file"),
    [
        ("NAO", "norm.nao.monthly.b5001.current.ascii"),
        ("NAM", "monthly.ao.index.b50.current.ascii"),
    ],
)
def test_real_winters_follow_the_published_index(shared, mode, file):
    path = shared / "data/modes/psl_mon_NCEP1_20eof_197901-201212.nc"
    (fields,) = score(path, path, only="modes").datasets("modes")
    ours = fields.reference_pc.sel(mode=mode, season="djf").to_series().dropna()
    index = pd.read_csv(
        shared / "data/indices" / file, sep=r"\s+", names=["year", "month", "value"]
    ).query("month in (12, 1, 2)")
    winters = index.groupby(index.year + (index.month == 12)).value.mean()
    assert ours.corr(winters[ours.index.astype(int)].set_axis(ours.index)) > 0.8


def test_a_mode_whose_box_is_half_masked_is_skipped():
    whole = pressure(300, 1)
    results = run(whole.assign(psl=whole.psl.where(whole.lon < 250)), whole)
    assert set(results.metrics.region) == {"PNA"}


def ocean(step, name="ts", amplitude=1):
    """The same six years on any grid: three waves, and weather that is wilder over land."""
    fine, grid, rng = Grid.regular(2.5), Grid.regular(step), np.random.default_rng(0)
    lat, lon = np.radians(fine.lat[:, None]), np.radians(fine.lon)
    waves = [np.sin(4 * n * lat + n * lon) / n for n in (1, 2, 3)]
    weather = rng.normal(size=(72, *fine.shape)) * np.where(land_fraction(fine) > 0.2, 3, 0.3)
    values = amplitude * (np.tensordot(rng.normal(size=(72, 3)), waves, 1) + weather)
    values = regrid_values(values, fine, grid)
    if name == "tos":
        values = np.where(land_fraction(grid) > 0.1, np.nan, values)
    time = xr.date_range("2001", periods=72, freq="MS", use_cftime=True)
    usual = {"ts": 293.15, "tos": 20, "psl": 1e5}[name]
    field = xr.DataArray(usual + values, {"time": time}, ("time", "lat", "lon"))
    return xr.Dataset({name: field.assign_coords(grid.coords)}, attrs={"frequency": "mon"})


def holed(dataset):
    return dataset.where((dataset.lat != 37.5) | (dataset.lon % 40 > 10))


def assert_amplitude(model, reference, expected, variable="ts", names=("PDO", "NPGO", "AMO")):
    metrics = modes.DIAGNOSTIC(model, reference, variable, modes=names, seasons="monthly").metrics
    found = {(m.region, m.statistic): m.value for m in metrics if not m.of_reference}
    for name in names:
        for prefix in ("", "eof_"):
            assert found[name, f"{prefix}stdv_pc_ratio_to_obs"] == pytest.approx(expected, abs=1e-5)
            assert found[name, f"{prefix}cor"] == pytest.approx(1, abs=1e-5)
            assert (found[name, f"{prefix}rms"] < 1e-5) == (expected == 1)
    return [(m.statistic, m.value) for m in metrics if m.of_reference]


@pytest.mark.parametrize("steps", [(2.5, 2.5), (5, 5), (10, 10), (5, 2.5), (2.5, 10)])
@pytest.mark.parametrize("names", [("ts", "ts"), ("tos", "ts"), ("ts", "tos")])
def test_a_copy_of_the_sea_has_no_error_on_any_grid(steps, names):
    assert_amplitude(*map(ocean, steps, names), 1)


def test_a_weak_sea_is_recovered_and_the_references_numbers_are_its_own():
    truth = ocean(2.5)
    beside_weak = assert_amplitude(holed(ocean(5, amplitude=0.7)), truth, 0.7)
    assert beside_weak == assert_amplitude(truth, truth, 1)


@pytest.mark.parametrize(("variable", "names"), [("ts", ["PDO"]), ("psl", ["NAM", "NAO"])])
def test_a_few_blank_cells_on_either_side_are_no_error(variable, names):
    whole = ocean(5, variable)
    assert_amplitude(holed(whole), whole, 1, variable, names)
    assert_amplitude(whole, holed(whole), 1, variable, names)


def test_a_real_sea_scored_against_itself_has_no_error(shared):
    path = shared / "data/monthly/ts_Amon_ACCESS-ESM1-5_historical_r1i1p1f1_gn_200001-201412.nc"
    assert_amplitude(earthmark.open(path), earthmark.open(path), 1)
