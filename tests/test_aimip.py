"""AIMIP's five criteria on planted signals, and what keeps a warmed run from the observations."""

from pathlib import Path

import miniatures as mini
import numpy as np
import pytest
import xarray as xr
import yaml
from builders import LAT, LON, changed, climate, notes, row, score, write

import earthmark
from earthmark.errors import StudyError
from earthmark.pipelines import api
from earthmark.pipelines.diagnostics import aimip_bias, aimip_enso, aimip_variability
from earthmark.recipes.sources.aimip import FOLDERS

NORTH = (LAT > 0)[:, None]


def called(module, model, reference, variable="tas"):
    sides = (earthmark.open(write(x, f"{n}.nc")) for n, x in enumerate((model, reference)))
    scores = module.DIAGNOSTIC(*sides, variable)
    return {metric.statistic: metric.value for metric in scores.metrics}, scores.fields


def entry(dataset, name, role="model", **settings):
    return {name: {"role": role, "path": write(dataset, f"{name}.nc"), **settings}}


def test_bias_and_trends_are_given_for_each_period():
    """The model is 1 K too warm in training, and then its north warms by 0.2 K a year."""
    truth, year = climate("tas", range(2010, 2020)), np.arange(2010, 2020).repeat(12)[:, None, None]
    model = changed(truth, "tas", truth.tas + np.where(year < 2015, 1, 0.2 * (year - 2015) * NORTH))
    study = {
        # A dataset's own period shortens the two, and must not stand in for them.
        "datasets": entry(model, "model", period="2011-2019") | entry(truth, "truth", "reference"),
        "diagnostics": ["aimip_bias", "aimip_trends"],
    }
    results = earthmark.run(study, out="out", report=False)
    training, test = (row(results, "bias", case=case) for case in ("training", "test"))
    assert (training.start, training.end, test.start, test.end) == (2011, 2014, 2015, 2019)
    assert "cuts 2015-2024 to 2015-2019" in notes(results)
    assert (training.value, test.value) == pytest.approx((1, 0.2), abs=1e-4)
    # A bias that grows has the most memory allowed, 0.8, which widens five years' interval by 3.24.
    student = 2.7764 * 0.1 * np.sqrt(2.5 / 5)
    assert test.high - test.value == pytest.approx(3.24 * student, abs=1e-3)
    found = results.metrics.set_index(["case", "statistic"]).value
    assert found["test", "rms"] == pytest.approx(0.4 / np.sqrt(2), abs=1e-4)
    assert found["training", "trend_error"] == pytest.approx(0, abs=1e-3)
    assert found["test", "trend_error"] == pytest.approx(1, abs=1e-3)
    assert found["test", "trend"] - found["test", "trend-obs"] == pytest.approx(1, abs=1e-3)
    assert found["test", "trend_rms_error"] == pytest.approx(np.sqrt(2), abs=1e-3)
    fields = {each.years: each for each in results.datasets("aimip_trends")}
    assert "model_trend_test" in fields["2015-2019"]


def test_months_are_unweighted_and_the_poles_and_the_ground_do_not_count():
    truth = climate("ta", [2001], lat=np.arange(-88.75, 90, 2.5), levels=[850])
    model = changed(truth, "ta", truth.ta + 12 * (np.arange(12) == 1)[:, None, None, None])
    model.ta.values[..., [0, -1], :] += 40
    model.ta.values[..., :3] += 40
    ps = climate("ps", [2001], lat=truth.lat.values)
    ps.ps.values[5, :, :3] = 80000
    numbers, _ = called(aimip_bias, model, xr.merge([truth, ps], compat="override"), "ta-850")
    assert (numbers["bias"], numbers["rms"]) == pytest.approx((1, 1), abs=1e-4)


def test_both_sides_are_regressed_on_the_references_relative_index():
    years, month = range(2000, 2008), np.arange(96)[:, None, None]
    lat = np.arange(-85, 90, 10)
    nino = np.sin(2 * np.pi * month / 48)
    box = np.outer(abs(lat) < 10, (LON > 180) & (LON < 240))
    # A warming of the whole sea is no El Niño.
    sst = changed(climate("ts", years, lat=lat), "ts", 300 + nino * box + month / 30)
    truth = changed(climate("tas", years, lat=lat), "tas", 280 + nino * (lat > 0)[:, None])
    model = changed(truth, "tas", 280 + 1.5 * (truth.tas - 280))
    numbers, fields = called(aimip_enso, model, xr.merge([truth, sst], compat="override"))
    assert numbers["regression_rms_error"] / numbers["regression_rms-obs"] == pytest.approx(
        0.5, abs=1e-3
    )
    # The box is 4 of the equator's 20 cells of sea, and the smoothing takes 2 % of the index.
    slope = fields.reference_regression.sel(lat=41.25).mean()
    assert slope == pytest.approx(1 / (1 - 4 / 20) / 0.98, rel=0.02)


def test_daily_variability_leaves_out_the_months_own_means():
    days = climate("psl", [1979], "360_day", "day")
    day = np.arange(360)[:, None, None]
    weather, seasons = (-1) ** day * (1 + NORTH), 500 * np.cos(day // 30)
    model, truth = (changed(days, "psl", 1e5 + seasons + pa * weather) for pa in (80, 100))
    truth.psl.values[10:12] = np.nan
    numbers, _ = called(aimip_variability, model, truth, "psl")
    assert numbers["daily_std-obs"] == pytest.approx(1.5, abs=1e-4)
    assert numbers["daily_std_ratio"] == pytest.approx(0.8, abs=1e-4)


def test_daily_variability_is_taken_before_regridding():
    """A checkerboard of 4 K averages out on the 2.5° grid. The model has only the uniform 3 K."""
    cells = np.arange(0.625, 10, 1.25)
    days, day = climate("tas", [1979], "360_day", "day", lat=cells, lon=cells), np.arange(360)
    board = (-1) ** np.add.outer(day // 2, np.add.outer(np.arange(8), np.arange(8)))
    model = changed(days, "tas", 280 + 3 * (-1) ** day[:, None, None])
    numbers, _ = called(aimip_variability, model, changed(days, "tas", model.tas + 4 * board))
    assert (numbers["daily_std"], numbers["daily_std-obs"]) == pytest.approx((3, 5), rel=2e-3)


@pytest.mark.parametrize("step", [0.47, 0.25])
def test_daily_variability_is_not_lowered_by_the_regridding_in_ingest(step):
    """Cell means of a wave of 2°. It must vary as its means over the stored cells of 0.5° do."""

    def wave(step):
        x = np.arange(step / 2, 15, step)
        days = climate("tas", [1979], "360_day", "day", lat=x, lon=x)
        phases = np.pi * np.add.outer(np.arange(360) / 3, np.add.outer(x, x))
        return changed(days, "tas", 280 + np.cos(phases) * np.sinc(step / 2) ** 2)

    (fields,) = score(wave(step), wave(0.5), only="aimip_variability").datasets("aimip_variability")
    inner = fields.model_daily_std.squeeze().sel(lat=slice(5, 10), lon=slice(5, 10))
    assert inner.values == pytest.approx(np.full((2, 2), np.sinc(0.25) ** 2 / np.sqrt(2)), rel=0.01)


def test_a_cell_may_lack_a_few_days_but_not_a_season_and_a_mask_is_no_error():
    cells = np.arange(0.625, 10, 1.25)
    days, day = climate("tas", [1979], "360_day", "day", lat=cells, lon=cells), np.arange(360)
    truth = changed(days, "tas", 280 + cells * (-1) ** day[:, None, None])
    model = truth.copy(deep=True)
    model.tas.values[40:44, :2] = model.tas.values[:60, 2:4] = model.tas.values[..., 7] = np.nan
    numbers, fields = called(aimip_variability, model, truth)
    assert numbers["daily_std_rms_error"] < 1e-4
    scored = fields.model_daily_std.sel(lat=slice(0, 10), lon=slice(0, 10)).notnull()
    np.testing.assert_array_equal(scored, np.outer([1, 0, 1, 1], [1, 1, 1, 0]))


def test_a_warmed_member_meets_its_own_twin_and_never_the_observations():
    for number in (1, 2):
        rain = climate("pr", seed=number).assign_attrs(variant_label=f"r{number}i1p1f1")
        rain = changed(rain, "pr", number * rain.pr)
        write(rain, f"control/{number}.nc")
        write(changed(rain, "pr", (1 + 0.06 * number) * rain.pr), f"model/{number}.nc")
    datasets = entry(climate("pr"), "truth", "reference") | {
        "control": {"role": "model", "path": "control"},
        "model": {"role": "model", "path": "model", "control": "control"},
    }
    study = {"datasets": datasets, "diagnostics": ["mean_climate", "aimip_response"]}
    results = earthmark.run(study, out="out", report=False)
    pairs = set(results.metrics[["diagnostic", "dataset", "reference"]].itertuples(False))
    assert pairs == {("mean_climate", "control", "truth"), ("aimip_response", "model", "control")}
    for member, percent in (("r1i1p1f1", 6), ("r2i1p1f1", 12), ("mean", 9)):
        found = row(results, "response_percent", "land", member=member)
        assert found.value == pytest.approx(percent, abs=1e-3)
    assert "perturbed twin of control" in notes(results)


@pytest.mark.parametrize("experiment", ["aimip-p2k", "amip-p4K", "amip4K", "amip-future4K"])
def test_a_run_whose_files_say_that_it_is_warmed_meets_only_a_like_reference(experiment):
    warmed = climate(experiment_id=experiment)
    datasets = entry(warmed, "warmed") | entry(climate(experiment_id="amip"), "plain")
    datasets |= entry(climate(), "truth", "reference")
    plan = api.plan({"datasets": datasets})
    assert {(c.diagnostic.name, c.model) for c in plan.comparisons} == {("mean_climate", "plain")}
    assert any("`control:`" in reason for reason in plan.ledger.reasons("skipped"))
    plan = api.plan({"datasets": datasets | entry(warmed, "teacher", "reference")})
    assert [c.reference.dataset for c in plan.comparisons if c.model == "warmed"] == ["teacher"]


@pytest.mark.parametrize(
    ("control", "diagnostics", "message"),
    [
        ("truth", None, "control: unknown model 'truth'"),
        (None, ["aimip_response"], "no dataset has a control"),
        (None, {"aimip_bias": {"period": "2000-2002"}}, "Set `training` and `test`"),
        (None, {"aimip_trends": {"test": "2010-2020"}}, "share 2010-2014"),
        (None, {"budgets": {"against": "truth"}}, "uses no reference"),
    ],
)
def test_a_wrong_study_is_refused(control, diagnostics, message):
    datasets = {
        "model": {"role": "model", "path": "a.nc", "control": control},
        "truth": {"role": "reference", "path": "b.nc"},
    }
    with pytest.raises(StudyError, match=message):
        api.plan({"datasets": datasets, "diagnostics": diagnostics})


def test_the_study_plans_and_runs_on_miniatures(archives):
    """All of it is planned. Of the submissions, one is run."""
    months, days = mini.months("2010", "2017-12"), mini.days("1979", "1979-12-31")
    for variable, lat in (("tas", LAT), ("ts", mini.POLES)):  # which has a row in Niño 3.4
        era5 = mini.cmor(variable, months, "ERA5", "", "", "Amon", lat=lat).drop_attrs(deep=False)
        name = f"native6_ERA5_an_v1_Amon_{variable}_1978-2024.nc"
        mini.publish(f"s3://ai-mip/ERA5/mon_1deg/{name}", era5)
    mini.weatherbench_era5("1979-01-01", "1979-12-31", levels=[500])
    gfdl = mini.cmor("tas", months[:60], "GFDL-CM4", "amip", "r1i1p1f1", "Amon")
    mini.cmip6_cloud({("GFDL-CM4", "amip", "r1i1p1f1", "Amon", "tas", "gr1", "20180701"): gfdl})
    runs = [(model, kelvin, "Amon", months) for model in FOLDERS for kelvin in (0, 2, 4)]
    for model, kelvin, table, times in [*runs, ("MD-1p5", 0, "day", days)]:
        run = f"aimip-{'p' * (model != 'MD-1p5')}{kelvin}k" if kelvin else "aimip"
        mini.publish(
            f"s3://ai-mip/{FOLDERS[model]}/{run}/r1i1p1f1/{table}/tas/gn/"
            f"tas_{table}_X_aimip_r1i1p1f1_gn.nc",
            mini.cmor("tas", times, "X", "aimip", "r1i1p1f1", table, 0.5 + kelvin),
        )

    path = Path(__file__).parents[1] / "studies/aimip.yaml"
    plan = api.plan(path, out="planned")
    assert not plan.ledger.reasons("failed")
    planned = {(c.model, c.reference.dataset) for c in plan.comparisons}
    assert planned == {
        *((model, "ERA5") for model in (*FOLDERS, "GFDL-CM4")),
        *((f"{model}+{kelvin}K", model) for model in FOLDERS for kelvin in (2, 4)),
        ("MD-1p5", "ERA5-daily"),
    }
    study = yaml.safe_load(path.read_text())
    study["datasets"] = {n: d for n, d in study["datasets"].items() if n.startswith(("ERA", "MD"))}
    results = earthmark.run(study, out="out", report=False)
    assert not results.failed
    found = results.metrics.query("region == 'global'").groupby("statistic").value.agg(list)
    assert found["bias"] == pytest.approx([0.5, 0.5], abs=1e-3)
    assert found["trend_error"] == pytest.approx([0, 0], abs=1e-3)
    assert found["regression_cor"] == pytest.approx([1], abs=1e-3)
    assert found["daily_std_ratio"] == pytest.approx([1], abs=0.02)
    assert found["response"] == pytest.approx([2, 4], abs=1e-3)
