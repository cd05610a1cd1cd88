import functools
import json
from pathlib import Path

import miniatures as mini
import numpy as np
import pytest
import xarray as xr
from builders import LAT, LON, changed, climate, notes, on_two_nodes, work, write
from scipy import stats

import earthmark
from earthmark.errors import LimitBreached
from earthmark.grids import COMMON_GRID
from earthmark.models.anomalies import day_means, remove_global_mean, seasonal_cycle
from earthmark.models.classifier import Classifier
from earthmark.models.samples import Samples
from earthmark.regions import Box

PATCH = np.outer(abs(LAT) < 15, abs(LON - 210) < 30)  # in the Pacific


def daily(seed, warm=0.0, spread=0.1, years=range(2001, 2004), **options):
    noise = climate(frequency="day", seed=seed, years=years, **options)
    return changed(
        noise, "tas", 280 - abs(LAT[:, None]) / 3 + spread * (noise.tas - 280) + warm * PATCH
    )


def study_of(datasets, **settings):
    """A dataset is data, a path, or either with its settings. Those named obs… are references."""
    entries = {}
    for name, given in datasets.items():
        data, more = given if isinstance(given, tuple) else (given, {})
        path = write(data, f"{name}.nc") if isinstance(data, xr.Dataset) else data
        entries[name] = {
            "role": "reference" if name.startswith("obs") else "model",
            "path": path,
        } | more
    usual = {
        "train": "2001-2002",
        "test": 2003,
        "classifiers": "logistic",
        "preprocessing": "global_mean",
        "control": False,
    }
    return {"datasets": entries, "diagnostics": [], "fingerprint": usual | settings}


def run(datasets, out="out", **settings):
    return earthmark.run(study_of(datasets, **settings), out=out, report=False)


def number(results, statistic, dataset="all", case="later_years", **where):
    return results.select(
        "fingerprint", statistic=statistic, dataset=dataset, case=case, **where
    ).value.item()


def test_the_global_mean_is_that_of_the_masked_cells():
    mask = Box(0, 90).mask(COMMON_GRID)
    maps = np.where(mask, np.sin(np.radians(COMMON_GRID.lat))[:, None], np.nan)[None]
    np.testing.assert_allclose(remove_global_mean(maps, mask), np.nan_to_num(maps - 0.5), atol=1e-3)


def test_the_seasonal_cycle_is_the_mean_of_31_days_of_each_year():
    maps, days = np.random.default_rng(0).normal(size=(3 * 365, 2, 2)), np.tile(np.arange(365), 3)
    window = np.isin(days, np.arange(-13, 18) % 365)  # around 3 January
    record, first_year = day_means(maps, days, 365), day_means(maps[:365], days[:365], 365)
    np.testing.assert_allclose(seasonal_cycle(record)[2], maps[window].mean(0), atol=1e-6)
    np.testing.assert_allclose(
        seasonal_cycle(record, first_year)[2], maps[365:][window[365:]].mean(0), atol=1e-6
    )


def test_a_planted_bias_is_found_where_it_is_and_classify_agrees():
    datasets = {
        "obs": write(daily(0), "obs.nc"),
        "model": write(daily(1, warm=1, calendar="360_day"), "model.nc"),
    }
    results = run(datasets, preprocessing=["global_mean", "seasonal_cycle"])
    assert number(results, "logistic.global_mean.balanced_accuracy") > 0.95
    assert number(results, "logistic.seasonal_cycle.balanced_accuracy") == pytest.approx(
        0.5, abs=0.06
    )
    coefficients = results.fields[
        "fingerprint/later_years/logistic.global_mean/reasons"
    ].coefficients
    assert (
        coefficients.sel(lat=slice(-15, 15), lon=slice(180, 240)).max()
        < -0.3 * abs(coefficients).max()
    )
    assert not work(run(datasets, preprocessing=["global_mean", "seasonal_cycle"]), "done")

    test_year = xr.open_dataset("model.nc").sel(time="2003")
    verdict = earthmark.classify(
        test_year, "out/classifiers/logistic.global_mean.safetensors", out="new"
    )
    expected = number(results, "logistic.global_mean.median_probability", "model")
    assert number(verdict, "median_probability", "model", "") == pytest.approx(expected, rel=1e-5)
    assert "logistic.global_mean.safetensors, trained on obs 2001-2002; model" in notes(verdict)

    one_year = {"model": {"path": "model.nc", "period": 2003}}
    verdict = earthmark.classify(
        one_year, "out/classifiers/logistic.global_mean.safetensors", report=False
    )
    assert number(verdict, "median_probability", "model", "") == pytest.approx(expected, rel=1e-5)


def test_classify_ends_a_rollout_where_another_of_its_variables_fails():
    times = mini.days("2001", "2002-07-01")
    rollout = mini.neuralgcm(times, "precip").isel(level=[2]).assign_coords(time=times)
    ta = rollout.temperature + np.random.default_rng(0).choice([-1, 1], rollout.temperature.shape)
    rollout["tas"] = ta.isel(level=0, drop=True).assign_attrs(units="K")
    rollout["temperature"] = ta.where(rollout.time.dt.year == 2001, 900)
    run({"obs": daily(0), "model": daily(1, warm=1)}, days=64)
    verdict = earthmark.classify(
        write(rollout, "run.nc"), "out/classifiers/logistic.global_mean.safetensors", report=False
    )
    assert set(verdict.metrics.end) == {2001}

    rollout["tas"] = (rollout.tas + np.inf).assign_attrs(units="K")
    with pytest.warns(LimitBreached, match="blew up"):
        verdict = earthmark.classify(
            write(rollout, "run.nc"), "out/classifiers/logistic.global_mean.safetensors"
        )
    assert verdict.metrics.empty


def test_the_mean_bias_is_of_all_training_days_and_counts_an_ensemble_once():
    ensemble = [
        write(daily(n, warm=3).assign_attrs(variant_label=f"r{n}i1p1f1"), f"many/{n}.nc")
        for n in (1, 2, 3)
    ]
    results = run({"obs": daily(0), "one": daily(4, warm=1), "many": ensemble}, days=20)
    bias = results.fields["fingerprint/later_years/logistic.global_mean/reasons"].bias
    inside = bias.sel(lat=slice(-15, 15), lon=slice(180, 240)).mean()
    assert inside - bias.sel(lat=slice(30, 90)).mean() == pytest.approx(2, abs=0.05)


def test_the_network_reads_a_variance_that_the_regression_cannot():
    results = run(
        {"obs": daily(0), "model": daily(1, spread=0.15)},
        classifiers=["logistic", "cnn"],
        preprocessing="seasonal_cycle",
        epochs=4,
    )
    assert number(results, "cnn.seasonal_cycle.balanced_accuracy") > 0.9
    assert number(results, "logistic.seasonal_cycle.balanced_accuracy") < 0.6


def test_missing_cells_do_not_give_a_dataset_away():
    holed = daily(1)
    holed.tas.values[::2, PATCH] = np.nan
    holed.tas[800:810, 5, 0] = holed.tas[100] = np.nan
    results = run({"obs": daily(0), "model": holed})
    assert number(results, "logistic.global_mean.balanced_accuracy") == pytest.approx(0.5, abs=0.06)
    assert "10 of 365 days are not scored" in notes(results)


def test_a_short_record_that_is_only_scored_is_marked():
    datasets = {"obs": daily(0), "model": daily(1), "new": daily(2, years=[2020])}
    results = run(datasets, score_only="new", preprocessing="seasonal_cycle")
    assert set(results.select("fingerprint", dataset="new").start) == {2020}
    assert "short record: its seasonal cycle is from 2020" in notes(results)


def test_a_year_across_new_year_and_a_record_with_a_hole_are_scored_whole():
    holed = daily(3)
    holed.tas[40, 5, :3] = np.nan
    across = daily(2, years=[2020, 2021]).isel(time=slice(31, 397))
    datasets = {"obs": daily(0), "model": daily(1), "across": across, "holed": holed}
    results = run(datasets, score_only=["across", "holed"], preprocessing="seasonal_cycle")
    days = results.fields["fingerprint/later_years/logistic.seasonal_cycle/2003"].dataset
    assert [(days == name).sum() for name in ("across", "holed")] == [across.time.size, 365]


def test_a_dataset_that_shortens_the_training_is_named():
    datasets = {"obs": daily(0), "model": daily(1), "late": daily(2, years=[2002, 2003])}
    said = notes(run(datasets, preprocessing="seasonal_cycle"))
    assert "trained on only 1 year(s)" in said
    assert "not calibrated" in said


def test_datasets_weigh_the_same_in_a_class_however_many_days_they_give():
    groups = np.repeat([0, 1, 2, 3], [10, 10, 30, 5])
    samples = Samples([], (groups > 0) * 1, groups, groups, groups, (groups < 3) * 1, PATCH)
    np.testing.assert_allclose(np.bincount(groups, samples.weights), [25, 12.5, 12.5, 0])


EVERY_KIND = ["logistic", "default", "xgboost", "cnn"]


def test_no_test_year_and_no_withheld_family_can_influence_a_fit(capfd):
    def weights(out, later, withheld):
        datasets = {
            "obs": daily(0),
            "kept": daily(1, warm=0.3),
            "withheld": daily(withheld, warm=withheld / 4),
        }
        for dataset in datasets.values():
            dataset.tas[730:] += later * PATCH
        options = {"withhold": "family", "preprocessing": "seasonal_cycle", "days": 64, "epochs": 1}
        run(datasets, out, classifiers=EVERY_KIND, **options)
        files = Path(out, "store/classifiers").glob("*.bin")
        fitted = [Classifier.from_bytes(path.read_bytes()) for path in files]
        return {(c.kind, *c.about["trained_on"]): c.weights for c in fitted}

    first, other_years, other_family = weights("a", 0, 2), weights("b", 3, 2), weights("c", 0, 3)
    assert "got rank" not in "".join(capfd.readouterr())
    for kind in EVERY_KIND:
        everyone, fold = (kind, "obs", "kept", "withheld"), (kind, "obs", "kept")
        assert any(
            not np.allclose(x, other_family[everyone][name])
            for name, x in first[everyone].items()
            if x.dtype.kind == "f"
        )
        for name, values in first[everyone].items():
            np.testing.assert_array_equal(values, other_years[everyone][name])
        for name, values in first[fold].items():
            # The regressions share a preconditioner, so they meet only at the solver's tolerance.
            tolerance = 2e-3 * abs(values).max() + 1e-6 if kind == "logistic" else 0
            np.testing.assert_allclose(values, other_family[fold][name], atol=tolerance, rtol=0)


def test_a_defect_is_found_in_its_region_by_attribution_and_by_masking():
    datasets = {"obs": daily(0), "model": daily(1, warm=2)}
    regions = {"patch": [-15, 15, 180, 240], "south": [-90, -30, 0, 360]}
    results = run(
        datasets,
        classifiers=EVERY_KIND,
        regions=regions,
        days=300,
        epochs=4,
        classifiers_for={"regions": ["logistic", "default"]},
    )
    patch = Box(*regions["patch"]).mask(COMMON_GRID)
    for kind in EVERY_KIND:
        shares = results.fields[
            f"fingerprint/later_years/{kind}.global_mean/reasons"
        ].attribution.sel(dataset="model")
        assert np.nanmean(shares.values[patch]) > 4 * abs(np.nanmean(shares.values[~patch])), kind
    for kind in ("logistic", "default"):
        skill = functools.partial(number, results, f"{kind}.global_mean.balanced_accuracy")
        assert skill(case="region_withheld", region="south") > 0.95
        for case, region in (("region_withheld", "patch"), ("region_alone", "south")):
            assert skill(case=case, region=region) == pytest.approx(0.5, abs=0.07)


def test_pure_noise_scores_a_half_and_is_not_given_confidence():
    datasets = {name: daily(seed) for seed, name in enumerate(["obs1", "obs2", "a", "b", "c"])}
    results = run(
        datasets, classifiers="default", preprocessing=["global_mean", "seasonal_cycle"], days=700
    )
    assert not results.metrics.statistic.str.endswith("days_to_verdict").any()
    for preprocessing in ("global_mean", "seasonal_cycle"):
        assert number(results, f"default.{preprocessing}.balanced_accuracy") == pytest.approx(
            0.5, abs=0.035
        )
        assert number(results, f"default.{preprocessing}.brier_score") == pytest.approx(
            0.25, abs=0.01
        )


def test_a_faint_defect_is_calibrated_and_takes_days_to_show():
    years = range(2001, 2007)
    results = run(
        {"obs": daily(0, years=years), "model": daily(1, warm=0.2, years=years)},
        train="2001-2004",
        test="2005-2006",
        C="cv",
        control=True,
    )
    value = functools.partial(number, results)
    best = stats.norm.cdf(0.2 * np.sqrt(8 * 3) / 2)  # eight cells, each with a variance of 1/3
    (found,) = results.select(
        "fingerprint",
        dataset="all",
        case="later_years",
        statistic="logistic.global_mean.balanced_accuracy",
    ).itertuples()
    assert 0.55 < found.low < found.value < found.high < best + 0.04
    assert value("logistic.global_mean.calibration_error") < 0.04
    assert 5 <= value("logistic.global_mean.days_to_verdict", "model") <= 45
    assert value("logistic.global_mean.balanced_accuracy", case="shuffled_labels") == pytest.approx(
        0.5, abs=0.05
    )


def test_every_experiment_of_the_paper():
    both = range(2001, 2005)
    sst = daily(1, years=both).rename(tas="tos")
    datasets = {
        "obs": daily(0, years=both),
        "obs-sst": changed(sst, "tos", sst.tos - 250, units="degC"),
        "a1": (daily(2, warm=2, years=both), {"family": "a"}),
        "a2": (daily(3, warm=4), {"family": "a"}),
        "cold": (daily(4, warm=-2), {"trained_on": "obs"}),
    }
    results = run(
        datasets,
        test=["2003-2003", "2004-2004"],
        withhold="family",
        multiclass=True,
        bootstrap=5,
        days=600,
        C=0.1,
    )

    def accuracy(dataset, case):
        rows = results.select(
            "fingerprint", dataset=dataset, case=case, statistic="logistic.global_mean.accuracy"
        )
        return rows.set_index("start")

    assert list(accuracy("a1", "later_years").index) == [2003, 2004]
    assert (
        accuracy("a1", "later_years").value[2003]
        > 0.5
        > accuracy("a1", "family_withheld").value[2003]
    )
    assert accuracy("cold", "multiclass").value[2003] > 0.95
    assert list(accuracy("cold", "training_data_withheld").index) == [2003]
    spread = accuracy("all", "bootstrap").loc[2003]
    assert spread.low < spread.value < spread.high
    assert "sea surface temperature stands in" in notes(results)
    assert all(draw().axes for draw in results.figures.values())


def test_a_fold_that_leaves_a_class_empty_is_skipped():
    results = run(
        {"obs": daily(0), "a": daily(1, warm=2), "b": daily(2, warm=2)},
        withhold="family",
        cells="all",
        days=100,
    )
    assert [piece["name"] for piece in work(results, "skipped")] == [
        "family_withheld obs logistic.global_mean"
    ]
    assert set(results.select("fingerprint").region) == {"global"}


@pytest.mark.cloud
def test_two_nodes_train_into_the_store_and_a_run_reuses_it():
    study = study_of(
        {"obs": daily(0), "model": daily(1, warm=2)},
        classifiers=["cnn", "logistic"],
        days=64,
        epochs=1,
    )
    Path("study.yaml").write_text(json.dumps(study))
    on_two_nodes("-m", "earthmark", "train", "study.yaml", "--out", "out")
    results = earthmark.run("study.yaml", out="out", report=False)
    assert (len(work(results, "reused", "train")), work(results, "done", "train")) == (2, [])
