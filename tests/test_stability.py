"""When a member fails, how it drifts, and sea-level pressure by a network."""

import json
from pathlib import Path

import miniatures as mini
import numpy as np
import pytest
import xarray as xr
from builders import LAT, LON, changed, climate, notes, row, work, write

import earthmark
from earthmark.errors import LimitBreached, StudyError
from earthmark.grids import COMMON_GRID
from earthmark.pipelines.trends import drift
from earthmark.recipes.moments import Moments

YEARS = range(2000, 2010)
MONTH = np.arange(120)[:, None, None]
PLANET = (
    280
    + 25 * np.cos(np.radians(2 * LAT))[:, None]
    + 8 * np.sin(np.radians(LAT))[:, None] * np.cos(MONTH * np.pi / 6)
)
SOUND = climate(years=YEARS)
SOUND = changed(SOUND, "tas", PLANET + 0.05 * (SOUND.tas.values - 280))
NOISE = np.random.default_rng(1).uniform(-1, 1, SOUND.tas.shape)


def run(*members, **settings):
    for number, values in enumerate(members, 1):
        write(
            changed(SOUND, "tas", values).assign_attrs(variant_label=f"r{number}"),
            f"run/{number}.nc",
        )
    datasets = {
        "model": {"role": "model", "path": "run"},
        "truth": {"role": "reference", "path": write(SOUND, "truth.nc")},
    }
    return earthmark.run(
        {"datasets": datasets, "diagnostics": ["mean_climate", "stability"]} | settings,
        report=False,
    )


def from_june_2006(values):
    return np.where(MONTH >= 77, values, SOUND.tas)


@pytest.mark.parametrize(
    ("values", "cause"),
    [
        (np.nan, "are missing"),
        (500, "leave the physical range"),
        (255 + 120 * np.sign(NOISE), "grow in spatial variance"),
        (np.where(MONTH % 4 == 1, 900, SOUND.tas), "leave the physical"),
        (np.where(LAT[:, None] > 20, np.nan, SOUND.tas), "are missing over part of the globe"),
        (SOUND.tas[76], "no longer change"),
    ],
    ids=["missing", "range", "variance", "again and again", "hole", "frozen"],
)
def test_the_first_bad_month_is_found_and_nothing_later_is_scored(values, cause):
    results = run(SOUND.tas, from_june_2006(values))
    assert row(results, "unstable_from").value == pytest.approx(2006 + 151 / 365)
    assert [row(results, "stable", member=m).value for m in ("r1", "r2", "mean")] == [1, 0, 0.5]
    assert row(results, "stable_years", member="r1").value == 10
    assert row(results, "rms_xy", member="r2")[-2:] == (2000, 2005)
    assert row(results, "rms_xy", member="r2").value == 0
    assert f"values {cause}" in notes(results)
    assert row(results, "rms_xy", member="mean")[-2:] == (2000, 2009)
    assert "is of 2000-2009, and leaves out r2" in notes(results)
    assert results.figure("Members surviving").axes


def test_a_member_that_never_worked_counts_as_unstable():
    results = run(SOUND.tas, np.nan)
    assert [row(results, "stable", member=m).value for m in ("r1", "r2", "mean")] == [1, 0, 0.5]
    assert not results.failed


@pytest.mark.parametrize("fault", ["another variable", "before the period"])
def test_a_rollouts_stable_span_does_not_depend_on_what_is_asked_of_it(fault):
    times = mini.days("2000", "2004-01-01")
    rollout = mini.neuralgcm(times, "precip").isel(level=[2])
    ta, late = rollout.temperature, rollout.time >= 24 * 731
    noise = np.random.default_rng(0).choice([-1.0, 1.0], ta.shape)
    wrong = 900 if fault == "another variable" else 255 + 90 * noise
    rollout["temperature"] = (280 + noise + 0 * ta).where(~late, wrong)
    rain = mini.cmor("pr", mini.months("2000", "2003-12"), "T", "", "", "mon")
    datasets = {
        "model": {"role": "model", "path": write(rollout, "run.nc"), "start": "2000-01-01"},
        "truth": {"role": "reference", "path": write(rain, "truth.nc")},
    }
    study = {"datasets": datasets, "diagnostics": {"mean_climate": {"variables": "pr"}}}
    if fault == "another variable":
        assert row(earthmark.run(study, report=False), "rms_xy")[-2:] == (2000, 2001)
    else:
        with pytest.warns(LimitBreached, match="stable only before 2002-01-01"):
            assert earthmark.run(study | {"period": "2003"}, report=False).metrics.empty


def test_slow_growth_before_a_crash_is_cut_off_too():
    growth = np.where(MONTH < 110, SOUND.tas + NOISE * np.clip(2.0 * (MONTH - 60), 0, 70), np.nan)
    assert 2005 < row(run(growth), "unstable_from").value < 2006.6


def test_a_strong_trend_and_el_nino_are_not_flagged_and_the_trend_is_recovered():
    pacific = np.exp(-((LAT[:, None] / 12) ** 2) - ((LON - 230) / 50) ** 2)
    results = run(SOUND.tas + 0.5 * MONTH / 12, SOUND.tas + 8 * pacific * (MONTH >= 105))
    assert set(results.metrics.query("statistic == 'stable'").value) == {1}
    trend = row(results, "drift", member="r1")
    assert trend.low < 5 < trend.high < 5.1
    assert trend.units == "K/decade"


def test_the_interval_of_a_drift_covers_the_truth_in_red_noise():
    from scipy.signal import lfilter

    years = np.arange(40.0)
    noise = lfilter([1], [1, -0.4], np.random.default_rng(0).normal(size=(1000, 40)))
    slopes, reaches = np.transpose([drift(years, 0.1 * years + one) for one in noise])
    assert 0.89 < (abs(slopes - 1) < reaches).mean() < 0.97


def test_stable_until_keeps_the_members_that_last():
    members = SOUND.tas + 1, from_june_2006(np.nan)
    late = run(*members, stable_until="2006-06", period="2000-2003")
    assert set(late.metrics.query("diagnostic == 'mean_climate'").member) == {"r1"}
    assert "r2 is stable only before 2006-06-01" in work(late, "skipped")[0]["reason"]
    early = run(*members, stable_until="2006-05-31", period="2000-2003")
    assert row(early, "bias_xy", member="mean").value == pytest.approx(0.5, abs=1e-4)


def test_stability_needs_no_reference():
    study = {"datasets": {"model": {"role": "model", "path": write(SOUND, "a.nc")}}}
    assert row(earthmark.run(study, only="stability"), "stable").value == 1


class TestPslNetwork:
    MONTHS = mini.months("2000", "2004-12")

    def surface(self, name, with_psl, lat=mini.LAT):
        dataset = mini.cmor("tas", self.MONTHS, name, "", "", "mon", lat=lat)
        dims = dataset.tas.dims
        dataset["ps"] = dims, mini.surface_pressure(self.MONTHS, lat), {"units": "Pa"}
        dataset["orog"] = dims[1:], mini.mountain(lat, mini.LON), {"units": "m"}
        if with_psl:
            dataset["psl"] = dims, mini.truth("psl", self.MONTHS, lat), {"units": "Pa"}
        return {"role": "reference" if with_psl else "model", "path": write(dataset, f"{name}.nc")}

    def run(self, network, out, model=None):
        datasets = {"model": model or self.surface("M", False), "truth": self.surface("T", True)}
        study = {"datasets": datasets, "diagnostics": {"mean_climate": {"variables": "psl"}}}
        return earthmark.run(study | {"psl_network": network}, out=out, report=False)

    def test_it_beats_the_reduction_on_withheld_years_and_can_be_used_again(self):
        plain, learned = self.run(False, "plain"), self.run({"steps": 150}, "learned")
        hydrostatic, network = (row(learned, f"rms_{name}") for name in ("hydrostatic", "network"))
        assert network[-2:] == (2004, 2004)
        assert network.value < 0.3 * hydrostatic.value
        assert row(learned, "rms_xyt").value < 0.3 * row(plain, "rms_xyt").value
        assert "trained on truth 2000-2003" in notes(learned)
        assert isinstance(learned.fields["psl_network/model"].network, xr.DataArray)

        saved = {"file": "learned/networks/psl.model.safetensors"}
        again = self.run(saved, "again")
        assert row(again, "rms_xyt").value == row(learned, "rms_xyt").value
        assert not [w for w in work(again, "done", "prepare") if " on " in w["name"]]
        finer = self.surface("F", False, lat=np.arange(-87.5, 90, 5))
        with pytest.raises(earthmark.EarthmarkError, match="trained at another resolution"):
            self.run(saved, "finer", finer)

    def test_the_psl_that_is_exported_is_the_corrected_one(self, command):
        datasets = {"model": self.surface("M", False), "truth": self.surface("T", True)}
        errors = []
        for name, network in {"plain": False, "learned": {"steps": 150}}.items():
            Path("study.yaml").write_text(
                json.dumps({"datasets": datasets, "psl_network": network})
            )
            assert not command(
                "export", "study.yaml", "model", "--variables", "psl", "--out", name
            )[0]
            with xr.open_dataset(next(Path(name).glob("psl_*"))) as exported:
                errors.append(np.std(exported.psl.values - mini.truth("psl", self.MONTHS)))
        assert errors[1] < 0.3 * errors[0]

    def test_it_needs_a_reference_with_the_whole_surface(self):
        bare = {
            "role": "reference",
            "path": write(mini.cmor("psl", self.MONTHS, "T", "", "", "mon"), "t.nc"),
        }
        with pytest.raises(
            StudyError, match="no reference has two years of psl, ps and tas, and orog"
        ):
            earthmark.run(
                {
                    "datasets": {"model": self.surface("M", False), "truth": bare},
                    "psl_network": True,
                }
            )


def test_a_steps_global_mean_is_the_same_in_any_batch():
    maps = (5600 + 40 * np.random.default_rng(0).normal(size=(13, 72, 144))).astype("f4")
    maps[7, :9] = np.nan
    alone = [Moments.of(one[None], COMMON_GRID).mean.item() for one in maps]
    assert Moments.of(maps, COMMON_GRID).mean.tolist() == alone
    assert alone[0] == pytest.approx(np.sum(maps[0] * COMMON_GRID.areas), rel=1e-6)
