"""Learned models as they write their output, and all that must be derived from it."""

from pathlib import Path

import miniatures as mini
import netCDF4
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from builders import notes, row, work, write
from miniatures import truth
from test_sources import assert_true

import earthmark
from earthmark.errors import SourceError
from earthmark.recipes import formulas
from earthmark.recipes.catalog import read_catalog
from earthmark.study import Input

SIX_HOURS = pd.Timedelta(hours=6)


def steps(first, count):
    return pd.date_range(first, periods=count, freq="6h")


def test_ace2_members_have_their_own_dates_and_fluxes_end_at_their_stamps():
    write(mini.ace2(["2000-01-01", "2000-01-03"], 12), "run/autoregressive_predictions.nc")
    for beside in ("autoregressive_target.nc", "restart.nc", "initial_condition.nc"):
        write(mini.ace2(["2000-01-01"], 2).assign(TMP2m=lambda d: d.TMP2m + 5), f"run/{beside}")
    write(mini.ace2_forcing(), "run/forcing_data/forcing_2000.nc")
    for member, start in (("sample0", "2000-01-01"), ("sample1", "2000-01-03")):
        opened = earthmark.open("run", member=member)
        assert_true(opened, "tas", steps(start, 12) + SIX_HOURS)
        assert_true(opened, "pr", steps(start, 12))
        assert "ts" not in opened  # which only the forcing has


def test_the_unwritten_end_of_an_ace2_store_is_no_part_of_the_run():
    run = mini.ace2(["2000-01-01"], 40)
    for number, name in enumerate(run.data_vars):  # it was killed between two variables
        if "lat" in run[name].dims:
            run[name][:, 24 + 4 * (number % 2) :] = 0
    run.to_zarr("run/autoregressive_predictions.zarr", consolidated=False)
    assert_true(earthmark.open("run", variables="pr"), "pr", steps("2000", 24))


def test_ace2_months_that_were_not_reached_or_not_finished_are_absent():
    months = mini.months("2000-01", "2000-04")
    clock = mini.clock(months + pd.Timedelta(days=14), "days since 1970-01-01")
    values = truth("tas", months)[None] * np.array([1, 1, 1, 0])[:, None, None]
    means = xr.Dataset(
        {"TMP2m": (("sample", "time", "lat", "lon"), values, {"units": "K"})},
        {
            "time": ("time", np.arange(4), {"units": "months"}),
            "valid_time": (("sample", "time"), clock[1][None], clock[2]),
            "counts": (("sample", "time"), [[123, 116, 1, 0]]),
            "lat": mini.LAT,
            "lon": mini.LON,
        },
    )
    assert_true(earthmark.open(write(means, "monthly_mean_predictions.nc")), "tas", months[:2])


def atmosphere(times, pascals):
    """Linear in ln p, which interpolation must give back exactly."""
    return truth("ta", times) + 30 * np.log(pascals / 5e4)


@pytest.mark.parametrize("hpa", [1000, 925, 850, 700, 500, 200, 50])
def test_interpolation_recovers_an_analytic_atmosphere_over_mountains(hpa):
    write(mini.ace2(["2000"], 4, {"air_temperature": atmosphere}), "run/predictions.nc")
    times = steps("2000", 4) + SIX_HOURS
    found, ps = earthmark.open("run")[f"ta-{hpa}"].values[1:], mini.surface_pressure(times)
    expected = np.where(ps.astype("f4") < 100 * hpa, np.nan, atmosphere(times, 100 * hpa))
    np.testing.assert_allclose(found, expected, 0, 2e-3)
    assert np.isnan(expected).any() == (hpa >= 850)


def test_a_forcing_files_layers_come_before_the_usual_ones():
    path = write(mini.ace2(["2000"], 4, {"air_temperature": atmosphere}), "run/predictions.nc")
    usual = earthmark.open(path)
    assert "the usual layers of ace2 are assumed" in usual.comment
    write(mini.ace2_forcing(ak=mini.AK * 1.1), "run/forcing_2000.nc")
    stated = earthmark.open("run")
    assert "usual layers" not in stated.comment
    assert (usual["ta-200"] - stated["ta-200"]).min() > 2  # as its layers lie 8 % lower


def test_levels_are_not_made_across_layers_that_were_not_saved():
    rollout = mini.ace2(["2000"], 4, {"air_temperature": atmosphere})
    opened = earthmark.open(write(rollout.drop_vars("air_temperature_4"), "a.nc"))
    assert "ta-200" in opened
    assert "ta-500" not in opened


def test_a_level_is_masked_before_the_monthly_mean_is_taken():
    """Under the ground on the days when it is hot, and above it when it is cold."""
    times = steps("2000", 4 * 366) + SIX_HOURS
    buried = np.asarray(times.day % 10 == 0)[:, None, None] & (mini.LAT > 0)[:, None]
    rollout = mini.ace2(
        ["2000"], times.size, {"air_temperature": lambda _, p: 260 + 50 * buried + 0 * p}
    )
    rollout["PRESsfc"][:] = np.where(buried, 8e4, 1e5)
    reference = mini.cmor("ta", mini.months("2000", "2000-12"), "T", "", "", "mon")
    reference = reference.assign(ta850=(0 * reference.ta + 260).assign_attrs(units="K")).drop_vars(
        "ta"
    )
    results = earthmark.evaluate(
        {"model": write(rollout, "a.nc")},
        write(reference, "b.nc"),
        only="mean_climate",
        report=False,
    )
    assert row(results, "rms_xyt").value < 1e-3
    assert "interpolated from model layers in ln p" in notes(results)


@pytest.mark.parametrize(
    ("ps", "height", "temperature", "expected"),
    [
        (89875, 1000, 281.65, 101326.1),
        (85000, 1500, 285, 101570.5),
        (90000, 1000, 300, 101040.8),
        (68000, 3000, 235, 101706.0),
        (101000, 0, 300, 101000),
    ],
)
def test_the_check_values_of_the_hydrostatic_reduction(ps, height, temperature, expected):
    found = formulas.sea_level_pressure(*np.array([ps, temperature, height], float))
    assert found == pytest.approx(expected, abs=0.05)


def standard_atmosphere(pascals):
    temperature = 288.15 * (pascals / 101325) ** (0.0065 * 287.04 / mini.GRAVITY)
    return temperature, (288.15 - temperature) / 0.0065


def test_psl_of_the_standard_atmosphere_from_layers_or_from_pressure_levels():
    ps = 101325 * (1 - 0.0065 * mini.mountain(mini.LAT, mini.LON) / 288.15) ** (
        mini.GRAVITY / 0.0065 / 287.04
    )
    ace = mini.ace2(["2000"], 4, {"air_temperature": atmosphere})
    ace["PRESsfc"][:] = ps
    ace["air_temperature_7"][:] = standard_atmosphere(mini.AK[7] / 2 + mini.BK[7:].mean() * ps)[0]
    path = write(ace, "ace/predictions.nc")
    assert "the model's own orography" in read_catalog(Input(path=(path,))).left_out["psl"]
    write(mini.ace2_forcing(), "ace/forcing_2000.nc")
    np.testing.assert_allclose(earthmark.open("ace").psl[1:], 101325, 0, 3)

    gcm = mini.neuralgcm(steps("2000", 4), with_ps=True)
    temperature, height = standard_atmosphere(100.0 * gcm.level)
    gcm["temperature"][:], gcm["geopotential"][:] = temperature, mini.GRAVITY * height
    gcm["surface_pressure"][:] = ps.T
    np.testing.assert_allclose(earthmark.open(write(gcm, "gcm.nc"), start="2000").psl, 101325, 0, 3)


def test_specific_humidity_from_the_dew_point():
    """Saturated air at 20 °C and 1000 hPa holds 14.7 g/kg."""
    assert formulas.HumidityFromDewPoint()(np.array(293.15), 1e5) == pytest.approx(
        0.01467, abs=5e-5
    )


@pytest.mark.parametrize("water", ["precip", "evap"])
def test_neuralgcm_needs_only_a_start_and_its_accumulations_become_rain(water):
    times = steps("2000-03-01", 13)
    path = write(mini.neuralgcm(times, water), "run.nc")
    with pytest.raises(SourceError, match="Set `start:`"):
        earthmark.open(path)
    opened = earthmark.open(path, start="2000-03-01")
    assert_true(opened, "zg", times, "zg-500", tolerance=1e-4)
    assert_true(opened, "pr", times[:-1])


def test_neuralgcms_own_clock_tells_the_unit_of_an_index():
    times = pd.date_range("2000", periods=5, freq="12h")
    path = write(mini.neuralgcm(times).assign_coords(time=np.arange(5)), "run.nc")
    assert_true(earthmark.open(path, start="2000-01-01"), "ta", times, "ta-500")


def test_p_minus_e_alone_is_no_precipitation():
    path = write(mini.neuralgcm(steps("2000", 5), "evap").drop_vars("evaporation"), "run.nc")
    catalog = read_catalog(Input(path=(path,), start="2000"))
    assert "P − E is not precipitation" in str(catalog.lacks("pr"))


def test_a_restart_resets_the_accumulation_and_parts_of_a_run_are_no_members():
    times = steps("2000", 17)
    for number, part in enumerate((times[:9], times[8:])):
        dated = mini.neuralgcm(part, "precip").assign_coords(
            time=mini.clock(part, "hours since 2000-01-01")
        )
        write(dated, f"gcm/run_{number}.nc")
    assert_true(earthmark.open("gcm"), "pr", times[:-1])


@pytest.mark.parametrize("signed", [False, True])
@pytest.mark.parametrize("every", [1, 2, 5])
def test_restarts_are_found_however_close_they_are(every, signed):
    rates = np.random.default_rng(0).gamma(0.5, size=(20, 12, 24)) - 0.5 * signed
    totals = rates.reshape(-1, every, 12, 24).cumsum(1).reshape(rates.shape)
    np.testing.assert_allclose(
        formulas.Rate(1, signed)(totals[:-1], totals[1:]), rates[1:], 0, 1e-9
    )


@pytest.mark.parametrize("stamps", [None, "end"])
def test_a_running_total_is_of_its_instant_whatever_stamps_says(stamps):
    times = mini.days("2000-01-02", "2001-01-01")
    run = mini.neuralgcm(times, "precip").assign_coords(time=times)
    opened = earthmark.open(write(run, "run.nc"), variables="pr", stamps=stamps)
    assert_true(opened, "pr", times[:-1])


def test_a_rollout_with_no_dates_is_not_also_told_that_it_lacks_what_it_has():
    run = mini.neuralgcm(steps("2000", 8))
    run["surface_pressure"] = 1e5 + 0 * run.temperature.isel(level=0, drop=True)
    with pytest.raises(SourceError, match="has no dates") as refusal:
        earthmark.open(write(run, "run.nc"))
    assert "no surface pressure" not in str(refusal.value)


def test_parts_of_a_run_that_each_count_from_zero_are_not_taken_for_members():
    run = mini.neuralgcm(steps("2000", 16))
    for number in range(2):
        part = run.isel(time=slice(8 * number, 8 * number + 8))
        write(part.assign_coords(time=6 * np.arange(8)), f"gcm/run_{number}.nc")
    with pytest.raises(SourceError, match="one `start` cannot date both"):
        earthmark.open("gcm", start="2000")


def test_a_days_rain_survives_a_total_of_sixty_metres_in_single_precision():
    times = pd.date_range("2000", periods=8 * 5 + 1, freq="3h")
    run = mini.neuralgcm(times, "precip")
    run["precipitation_cumulative_mean"] = (run.precipitation_cumulative_mean + 60).astype("f4")
    daily = earthmark.open(write(run, "run.nc"), start="2000").pr[:-1].coarsen(time=8).mean()
    np.testing.assert_allclose(daily * 86400, truth("pr", times[:-1:8]) * 86400, 0, 0.004)


def test_published_neuralgcm_runs_have_a_member_for_each_start():
    starts, lead = (
        pd.to_datetime(["2000-01-01", "2000-01-11"]),
        pd.to_timedelta(6 * np.arange(9), "h"),
    )
    runs = [
        mini.neuralgcm(start + lead, "precip").drop_vars(["sim_time", "time"]) for start in starts
    ]
    joined = xr.concat([run.rename(time="prediction_timedelta") for run in runs], "time")
    path = write(joined.assign_coords(time=starts, prediction_timedelta=lead), "runs.zarr")
    opened = earthmark.open(path, member="s20000111")
    assert_true(opened, "ta", starts[1] + lead, "ta-500")
    assert_true(opened, "pr", starts[1] + lead[:-1])


def test_members_in_files_of_their_own_are_named_by_their_paths():
    run = mini.neuralgcm(steps("2000", 5))
    for name in ("a", "b"):
        write(run.assign(temperature=run.temperature + (name == "b")), f"odd/try-{name}/out.nc")
        write(run, f"usual/seed_{ord(name)}/out.nc")
    folder = Path.cwd()
    assert read_catalog(Input(path=(f"{folder}/usual",), start="2000")).members == [
        "seed_97",
        "seed_98",
    ]
    with pytest.raises(SourceError, match="set `member_pattern:`"):
        earthmark.open("odd", start="2000")["ta-500"].load()
    second = earthmark.open("odd", start="2000", member_pattern="try-{member}/", member="b")
    assert_true(second, "ta", steps("2000", 5), "ta-500", offset=1)


class TestGrowth:
    YEAR = 4 * 365

    @pytest.fixture
    def rollout(self):
        lat, lon = mini.LAT[::3], mini.LON[::3]
        return mini.ace2(["2000-12-31 18:00"], 3 * self.YEAR + 1, lat=lat, lon=lon)

    def ingested(self, path):
        datasets = {"model": {"role": "model", "path": path}}
        study = {
            "datasets": datasets,
            "diagnostics": {"stability": {"variables": ["tas", "ta-850"]}},
        }
        self.results = earthmark.run(study, out="out", report=False)
        # A year's last rain is stamped in the next, so that year ends a step later.
        names = (w["name"].split() for w in work(self.results, "done", "ingest"))
        return sorted({name[-1] for name in names if "pr" not in name})

    def test_a_netcdf_file_that_has_grown_costs_only_its_new_years(self, rollout):
        path = write(rollout.isel(time=slice(self.YEAR + 100)), "a.nc")
        assert self.ingested(path) == ["2001", "2002"]
        write(rollout.isel(time=slice(3 * self.YEAR)), path)
        assert self.ingested(path) == ["2002", "2003"]
        grown = self.results.metrics
        assert self.ingested(path) == []
        assert self.ingested(write(rollout.isel(time=slice(3 * self.YEAR)), "b.nc")) == [
            "2001",
            "2002",
            "2003",
        ]
        assert self.results.metrics.equals(grown)

    def test_one_that_was_edited_or_run_anew_is_ingested_anew(self, rollout):
        path = write(rollout.isel(time=slice(self.YEAR)), "a.nc")
        self.ingested(path)
        with netCDF4.Dataset(path, "a") as file:
            file["TMP2m"][0, 17] += 1
        assert self.ingested(path) == ["2001"]
        write(rollout.isel(time=slice(2 * self.YEAR)).assign(TMP2m=lambda d: d.TMP2m + 0.01), path)
        assert self.ingested(path) == ["2001", "2002"]

    @pytest.mark.parametrize("step", [0, 17, YEAR - 2])
    def test_one_cell_that_was_corrected_before_the_file_grew_is_seen(self, rollout, step):
        path = write(rollout.isel(time=slice(2 * self.YEAR)), "a.nc")
        self.ingested(path)
        rollout["TMP2m"][0, step, 1, 1] += 0.01
        write(rollout.isel(time=slice(3 * self.YEAR)), path)
        assert self.ingested(path) == ["2001", "2003"]
        done = [w["name"] for w in work(self.results, "done", "ingest") if "2001" in w["name"]]
        assert [name.split()[2] for name in done] == ["tas"]

    def test_of_a_zarr_store_only_years_whose_chunks_changed_are_ingested(self, rollout):
        chunked = rollout.chunk(time=self.YEAR // 2)
        path = write(chunked.isel(time=slice(2 * self.YEAR)), "a.zarr")
        assert self.ingested(path) == ["2001", "2002"]
        chunked.isel(time=slice(2 * self.YEAR, 3 * self.YEAR)).drop_vars("init_time").to_zarr(
            path, append_dim="time", consolidated=False
        )
        assert self.ingested(path) == ["2003"]
        Path(path, "TMP2m/c/0/2/0/0").touch()
        assert self.ingested(path) == ["2002"]
        assert len(work(self.results, "done", "ingest")) == 1
