import numpy as np
import pytest
import xarray as xr
from builders import changed, climate, notes, row, score, write

import earthmark
from earthmark.grids import Grid
from earthmark.pipelines.diagnostics.enso import detrended_anomalies, nino34_temperature

GRID = Grid.regular(5)
ON_GRID = {"lat": GRID.lat, "lon": GRID.lon, "years": range(2001, 2009)}
NINO = np.sin(2 * np.pi * np.arange(96) / 48)[:, None, None]
SEASONS = np.cos(2 * np.pi * np.arange(96) / 12)[:, None, None]
PACIFIC = np.outer(abs(GRID.lat) < 10, abs(GRID.lon - 215) < 40)


def world(amplitude, response):
    sst = changed(climate("ts", **ON_GRID), "ts", 295 + 3 * SEASONS + amplitude * NINO * PACIFIC)
    rain = changed(
        climate("pr", **ON_GRID),
        "pr",
        (9 + SEASONS + response * amplitude * NINO * PACIFIC) / 86400,
    )
    return sst, rain


def test_the_index_and_the_response_of_rain_with_a_reference_that_has_no_sst():
    sst, rain = world(1, 1)
    references = {
        "truth": write(sst, "sst.nc"),
        "gauges": write(
            changed(climate("pr", calendar="noleap", **ON_GRID), "pr", rain.pr), "rain.nc"
        ),
    }
    sst, rain = world(2, 3)
    results = earthmark.evaluate(
        {"model": write(sst.assign(pr=rain.pr), "model.nc")}, references, only="enso", report=False
    )
    assert row(results, "index_cor", "Nino34", "monthly").value == pytest.approx(1)
    assert row(results, "index_std_ratio", "Nino34", "monthly").value == pytest.approx(2, rel=1e-4)
    assert row(
        results, "regression_std_ratio", season="monthly", variable="pr"
    ).value == pytest.approx(3, rel=1e-4)
    response = results.fields["enso/pr/model/gauges"].model.sel(lat=1.25, lon=201.25)
    assert response.item() == pytest.approx(3, rel=1e-4)
    assert "ts is taken from truth" in notes(results)


def test_the_index_is_the_residual_of_a_fit_of_the_months_and_a_line():
    series = np.random.default_rng(0).normal(size=96).cumsum()
    design = np.column_stack([np.tile(np.eye(12), (8, 1)), np.arange(96)])
    residual = series - design @ np.linalg.lstsq(design, series)[0]
    np.testing.assert_allclose(detrended_anomalies(series), residual, atol=1e-10)


def test_a_drift_is_neither_el_nino_nor_a_teleconnection():
    sst, rain = world(1, 1)
    zones = np.cos(np.radians(GRID.lat))[:, None]
    sst, rain = changed(sst, "ts", sst.ts + 9 * zones), changed(rain, "pr", rain.pr * (1 + zones))
    drift = np.linspace(0, 3, 96)[:, None, None] * (1 + (GRID.lat > 20)[:, None])
    model = changed(sst, "ts", sst.ts + drift).assign(
        pr=changed(rain, "pr", rain.pr + drift / 86400).pr
    )
    found = score(model, sst.assign(pr=rain.pr), only="enso").metrics.groupby("statistic").value
    assert found.max()["regression_rms"] < 1e-3
    assert found.min()["index_cor"] == pytest.approx(1)
    assert found.min()["index_std_ratio"] == pytest.approx(1, rel=1e-4)


def test_a_run_that_only_drifts_has_no_amplitude():
    sst, _ = world(1, 1)
    model = changed(sst, "ts", 295 + 3 * SEASONS + np.linspace(0, 3, 96)[:, None, None])
    results = score(model, sst, only="enso")
    assert row(results, "index_std_ratio", "Nino34", "monthly").value < 1e-3
    assert "regression_cor" not in set(results.metrics.statistic)
    assert results.figure("enso").axes


@pytest.mark.parametrize(("rows", "columns"), [(73, 144), (91, 180), (181, 360)])
def test_the_box_is_the_same_on_a_grid_whose_cells_straddle_its_edges(rows, columns):
    """The mean of cos(9φ) from 5°S to 5°N is sin(π/4) / (π/4), but for the cosine of latitude.

    Cells of 2.5° that are chosen by their centres are 6 % off. The slope within them leaves 2 %.
    """
    lat, lon = np.linspace(-90, 90, rows), np.arange(columns) * 360 / columns
    field = np.cos(np.radians(9 * lat))[None, :, None] + 0 * lon
    sst = xr.DataArray(field, {"time": [0], "lat": lat, "lon": lon})
    damping = np.sinc(9 * (lat[1] - lat[0]) / 360)  # of cell means
    assert nino34_temperature(sst * damping).item() == pytest.approx(0.9003, rel=0.025)
