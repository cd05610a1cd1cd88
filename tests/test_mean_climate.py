import numpy as np
import pytest
from builders import LAT, changed, climate, notes, row, score, write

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


def test_annual_means_are_of_the_months_that_both_sides_have():
    truth = climate()
    month = np.arange(36)[:, None, None] % 12
    truth = changed(truth, "tas", truth.tas + 20 * np.cos(month * np.pi / 6))
    no_winter = changed(
        truth, "tas", np.where((month < 3) & (LAT[:, None] > 45), np.nan, truth.tas)
    )
    warm = changed(truth, "tas", truth.tas + 1)
    for model, reference, bias in ((warm, no_winter, 1), (no_winter, warm, -1)):
        results = score(model, reference)
        assert row(results, "bias_xy", "NHEX").value == pytest.approx(bias, abs=1e-4)
        assert row(results, "rmsc_xy", "NHEX").value < 1e-3


@pytest.mark.parametrize("name", ["tas", "ta500"])
@pytest.mark.parametrize("gap", ["months", "cells"])
def test_a_trend_is_no_bias_where_the_reference_has_gaps(gap, name):
    truth = climate(years=range(2000, 2010))
    step = np.arange(120)[:, None, None]
    truth = changed(truth, "tas", truth.tas + step / 30)
    absent = (step < 48) & ((step % 12 == 6) if gap == "months" else (LAT[:, None] < -30))
    observed = changed(truth, "tas", np.where(absent, np.nan, truth.tas))
    results = score(
        changed(truth, "tas", truth.tas + 0.5).rename(tas=name), observed.rename(tas=name)
    )
    for season in ("ann", "jul"):
        assert row(results, "rms_xy", "SHEX", season).value == pytest.approx(0.5, abs=1e-4)


@pytest.mark.parametrize(("factor", "offset", "is_flipped"), [(1, 0, 0), (-1, 0, 1), (1, -0.5, 0)])
def test_a_stress_is_flipped_only_if_it_opposes_the_references(factor, offset, is_flipped):
    truth = climate("tauu")
    truth = changed(truth, "tauu", truth.tauu + 0.2)  # westerly, even on the equator
    results = score(changed(truth, "tauu", factor * truth.tauu + offset), truth)
    assert row(results, "cor_xy").value == pytest.approx(1)
    assert row(results, "bias_xy").value == pytest.approx(offset, abs=1e-6)
    assert ("flipped" in notes(results)) == is_flipped


def test_a_stress_with_no_skill_is_not_flipped_into_some():
    truth = climate("tauu")
    results = score(changed(truth, "tauu", climate("tauu", seed=1).tauu - 0.2 * truth.tauu), truth)
    assert row(results, "cor_xy").value < -0.1


@pytest.mark.parametrize(
    ("blank", "ranked"),
    [
        (LAT > 90, {"global", "NHEX", "SHEX", "TROPICS"}),
        (abs(LAT) > 75, {"TROPICS"}),
        (LAT < -75, {"NHEX", "TROPICS"}),
    ],
)
@pytest.mark.parametrize("side", ["model", "reference"])
def test_only_the_error_of_a_whole_region_is_ranked(blank, ranked, side):
    truth = climate()
    score(changed(truth, "tas", truth.tas + 2), truth, out="cmip6.amip")
    cut = changed(truth, "tas", np.where(blank[:, None], np.nan, truth.tas + 1))
    pair = (cut, truth) if side == "model" else (truth, cut)
    assert set(score(*pair, benchmarks="cmip6.amip/pmp").ranks.region) == ranked
