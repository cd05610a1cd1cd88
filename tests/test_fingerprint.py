import numpy as np
import pytest
import torch
import xarray as xr
from builders import LAT, LON, changed, climate, notes, work, write
from torch.nn import functional as F

import earthmark
from earthmark.grids import COMMON_GRID
from earthmark.models import logistic
from earthmark.models.anomalies import day_means, remove_global_mean, seasonal_cycle
from earthmark.models.samples import Samples, balanced_weights
from earthmark.models.stem import PooledConvolution
from earthmark.models.streaming import Batches
from earthmark.regions import Box
from earthmark.store import Store, StoredMaps

PATCH = np.outer(abs(LAT) < 15, abs(LON - 210) < 30)  # in the Pacific


def daily(seed, warm=0.0, spread=0.1, years=range(2001, 2004), **options):
    noise = climate(frequency="day", seed=seed, years=years, **options)
    return changed(
        noise, "tas", 280 - abs(LAT[:, None]) / 3 + spread * (noise.tas - 280) + warm * PATCH
    )


def run(datasets, out="out", **settings):
    study = {
        "datasets": {
            name: {
                "role": "reference" if name.startswith("obs") else "model",
                "path": write(data, f"{name}.nc") if isinstance(data, xr.Dataset) else data,
            }
            for name, data in datasets.items()
        },
        "diagnostics": [],
        "fingerprint": {
            "train": "2001-2002",
            "test": 2003,
            "classifiers": "logistic",
            "preprocessing": "global_mean",
        }
        | settings,
    }
    return earthmark.run(study, out=out, report=False)


def number(results, statistic, dataset="all", case="later_years"):
    return results.select(
        "fingerprint", statistic=statistic, dataset=dataset, case=case
    ).value.item()


def stored(maps, key="maps"):
    store = Store(".")
    store.create_maps(key, maps.shape, 32).write(0, maps)
    return store.open_maps(key)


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


def test_the_logistic_regression_is_liblinears():
    from sklearn.linear_model import LogisticRegression

    rng = np.random.default_rng(0)
    labels = (rng.random(500) < 0.3).astype(int)
    maps = (rng.normal(size=(500, 6, 8)) + 0.3 * labels[:, None, None] + 3).astype("f4")
    mask, weights = rng.random((6, 8)) < 0.7, balanced_weights(labels, np.ones(500, bool))
    ours = logistic.fit(Samples([stored(maps)], labels, weights), mask)
    theirs = LogisticRegression(C=0.002, solver="liblinear", class_weight="balanced", tol=1e-8).fit(
        maps[:, mask], labels
    )
    np.testing.assert_allclose(
        logistic.logits(ours, maps, mask)[:, 1], theirs.decision_function(maps[:, mask]), atol=2e-3
    )


def test_the_fused_first_layer_has_pytorchs_values_and_gradient():
    torch.manual_seed(0)
    maps, kernels = torch.randn(5, 75, 147), torch.randn(128, 1, 5, 5, requires_grad=True)
    ours, theirs = (
        PooledConvolution.apply(maps, kernels),
        F.max_pool2d(F.conv2d(maps[:, None], kernels, stride=2), 4),
    )
    torch.testing.assert_close(ours, theirs, atol=1e-4, rtol=0)
    gradients = [torch.autograd.grad(y.sin().sum(), kernels) for y in (ours, theirs)]
    torch.testing.assert_close(*gradients, atol=1e-2, rtol=0)


def test_random_days_cost_one_read_of_each_chunk(monkeypatch):
    numbered = np.arange(400, dtype="f4")[:, None, None] * np.ones((2, 2))
    samples = Samples(
        [stored(numbered[:150], "a"), stored(numbered[150:], "b")], np.arange(400), np.ones(400)
    )
    reads, read = [], StoredMaps.__getitem__
    monkeypatch.setattr(StoredMaps, "__getitem__", lambda *args: reads.append(1) or read(*args))

    def epoch(batches):
        maps, labels, weights = map(torch.cat, zip(*batches, strict=True))
        assert torch.equal(maps[weights > 0, 0, 0].long(), labels[weights > 0])
        return labels[weights > 0].tolist()

    batches = Batches(samples, 32, seed=0)
    first = epoch(batches)
    assert (sorted(first), len(reads)) == (list(range(400)), 5 + 8)
    assert epoch(batches) != first == epoch(Batches(samples, 32, seed=0))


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
        "fingerprint/later_years/logistic.global_mean/coefficients"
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
