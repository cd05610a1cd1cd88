import numpy as np
import pytest
from builders import changed, climate, notes, row, score, write

from earthmark.errors import StudyError
from earthmark.grids import COMMON_GRID
from earthmark.pipelines.measures import compare
from earthmark.regions import is_land

ON_GRID = {"lat": COMMON_GRID.lat, "lon": COMMON_GRID.lon, "years": [2001]}


def test_measures_against_numpy():
    rng = np.random.default_rng(0)
    o = 1e5 + rng.normal(size=(9, 7))
    m, w = o + rng.normal(size=o.shape), rng.random(o.shape)
    m[0, :3] = o[4, 4] = np.nan
    shared = np.isfinite(m + o)
    covariance = np.cov(m[shared], o[shared], aweights=w[shared], ddof=0)
    found = compare(m, o, w)
    assert found["cor"] == pytest.approx(covariance[0, 1] / np.sqrt(covariance.diagonal().prod()))
    assert found["std-obs"] == pytest.approx(np.sqrt(covariance[1, 1]))
    assert found["rms"] ** 2 == pytest.approx(found["rmsc"] ** 2 + found["bias"] ** 2)


def test_a_bias_over_land_is_found_over_land():
    truth = climate(**ON_GRID)
    results = score(changed(truth, "tas", truth.tas + 2 * is_land(COMMON_GRID)), truth)
    for band in ("", "_NHEX", "_SHEX", "_TROPICS"):
        assert row(results, "bias_xy", f"land{band}").value == pytest.approx(2, abs=1e-4)
        assert row(results, "rms_xy", f"ocean{band}").value == 0
    assert row(results, "bias_xy").value == pytest.approx(2 * 0.29, abs=0.02)


@pytest.mark.parametrize(
    ("calendar", "february"),
    [("standard", 28.25 / 90.25), ("noleap", 28 / 90), ("all_leap", 29 / 91), ("360_day", 1 / 3)],
)
def test_seasons_weigh_months_by_their_own_calendar(calendar, february):
    flat = changed(climate(calendar=calendar, years=[2001]), "tas", 280)
    warm = flat.copy(deep=True)
    warm.tas[1] += 1
    results = score(warm, flat)
    assert row(results, "bias_xy", season="djf").value == pytest.approx(february)
    assert row(results, "bias_xy").value == pytest.approx(1 / 12)
    assert row(results, "rms_xyt").value == pytest.approx(np.sqrt(1 / 12))
    assert "cor_xy" not in set(results.metrics.statistic)  # of a uniform field there is none


def test_an_ensemble_scores_the_mean_of_its_members_scores():
    truth = climate()
    for member, bias in (("r1", 1), ("r2", -3)):
        write(
            changed(truth, "tas", truth.tas + bias).assign_attrs(variant_label=member),
            f"run/{member}.nc",
        )
    assert row(score("run", truth), "rms_xy", member="mean").value == pytest.approx(2, abs=1e-4)


def test_a_free_running_model_is_scored_on_its_own_years():
    control = write(
        changed(climate(years=range(101, 105), calendar="noleap"), "tas", 282), "control.nc"
    )
    results = score({"path": control, "period": "0102-0103"}, changed(climate(), "tas", 280))
    found = row(results, "bias_xy")
    assert (found.value, found.start, found.end) == (pytest.approx(2), 102, 103)
    assert "102-103 is compared with 2000-2002" in notes(results)


def test_wind_stress_counted_the_other_way_is_flipped():
    truth = climate("tauu")
    truth = changed(truth, "tauu", truth.tauu - 0.05)
    results = score(changed(truth, "tauu", -truth.tauu), truth)
    assert row(results, "rms_xy").value == 0
    assert "sign is flipped" in notes(results)


def test_less_than_a_year_has_no_annual_cycle():
    with pytest.raises(StudyError, match="no whole year"):
        score(climate().isel(time=slice(3)), climate())
