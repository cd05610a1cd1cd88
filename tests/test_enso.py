import numpy as np
import pytest
from builders import changed, climate, notes, row, write

import earthmark
from earthmark.grids import Grid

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
