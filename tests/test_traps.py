"""The faults that real files have, and the right behaviour for each."""

import tracemalloc
from pathlib import Path

import numpy as np
import pytest
import xarray as xr
from builders import changed, climate, notes, row, score, without_bounds, work, write

import earthmark
from earthmark.errors import EarthmarkError, PartialResults, StudyError

TRUTH = climate(years=range(2000, 2006))


def assert_perfect(results, **where):
    assert row(results, "rms_xyt", **where).value < 2e-3


def years(results, **where):
    found = row(results, "rms_xy", **where)
    return found.start, found.end


def test_levels_in_pa_meet_levels_in_hpa():
    pascals = climate("ta", levels=[850, 500, 200])
    hectopascals = pascals.assign_coords(plev=("plev", [849.99, 500, 200], {"units": "hPa"}))
    results = score(hectopascals.isel(plev=[2, 0]), pascals)
    assert set(results.metrics.variable) == {"ta-200", "ta-850"}
    assert_perfect(results, variable="ta-850")


def test_levels_converted_twice_are_refused():
    pascals = climate("ta", levels=[850, 200])
    with pytest.raises(EarthmarkError, match="levels reach 85000 hPa"):
        score(changed(pascals, "plev", pascals.plev, units="hPa"), pascals)


def test_an_absent_level_lists_those_present():
    path = write(climate("ta", levels=[850, 250]), "a.nc")
    datasets = {role: {"role": role, "path": path} for role in ("model", "reference")}
    with pytest.raises(StudyError, match=r"ta-200.*model has ta-250, ta-850"):
        earthmark.run(
            {"datasets": datasets, "diagnostics": [{"mean_climate": {"variables": "ta-200"}}]}
        )


@pytest.mark.parametrize(
    ("name", "factor", "label", "truly"),
    [
        ("clt", 0.01, "%", "1"),
        ("tas", 1, "degC", "K"),
        ("pr", 1e-3, "kg m-2 s-1", "m/s"),
        ("pr", 86400, "kg m-2 s-1", "mm/day"),
        ("psl", 0.01, "Pa", "hPa"),
        ("zg", 9.80665, "m", "m2 s-2"),
    ],
)
def test_units_that_the_values_contradict(name, factor, label, truly):
    truth = climate(name, levels=[500] if name == "zg" else None)
    path = write(changed(truth, name, truth[name] * factor, units=label), "wrong.nc")
    with pytest.raises(EarthmarkError, match=rf"wrong.nc.*as in `units: {{{name}: {truly}}}`"):
        score(path, truth)
    results = score({"path": path, "units": {name: truly}}, truth)
    assert_perfect(results)
    assert f"as the study says; the file says {label}" in notes(results)


def test_absent_units_are_assumed_only_for_a_cmor_name_whose_values_fit():
    bare = TRUTH.assign(tas=TRUTH.tas.drop_attrs(deep=False))
    assert "CMOR's units (K) are assumed" in notes(score(bare, TRUTH))
    with pytest.raises(EarthmarkError, match="would fit degC"):
        score(changed(bare, "tas", bare.tas - 273.15), TRUTH)
    with pytest.raises(EarthmarkError, match="has no units"):
        score(bare.rename(tas="T2MMEAN"), TRUTH)


def test_equal_overlapping_steps_are_kept_once():
    write(TRUTH.isel(time=slice(40)), "run/b.nc")
    write(TRUTH.isel(time=slice(30, None)), "run/a.nc")
    results = score("run", TRUTH)
    assert_perfect(results)
    assert "2002-07 to 2003-04 is given more than once" in notes(results)


def test_overlapping_steps_that_differ_are_an_error():
    write(TRUTH.isel(time=slice(40)), "run/a.nc")
    write(climate(years=range(2003, 2006), seed=1), "run/b.nc")
    with pytest.raises(EarthmarkError, match=r"a.nc and .*b.nc both hold tas for 2003-01"):
        score("run", TRUTH)


def test_one_month_at_the_seam_of_two_files_is_the_first_files():
    later = TRUTH.isel(time=slice(35, None)).copy(deep=True)
    later.tas[0] += 5
    write(TRUTH.isel(time=slice(36)), "run/a.nc")
    write(later, "run/b.nc")
    results = score("run", TRUTH)
    assert_perfect(results)
    assert "2002-12 ends one file and begins the next" in notes(results)


def test_a_scenario_follows_its_historical_run():
    scenario = TRUTH.isel(time=slice(24, None)).copy(deep=True)
    scenario.tas[:12] += 5
    write(TRUTH.isel(time=slice(36)).assign_attrs(experiment_id="historical"), "run/b.nc")
    write(scenario.assign_attrs(experiment_id="ssp585"), "run/a.nc")
    results = score({"path": "run", "experiment": ["historical", "ssp585"]}, TRUTH)
    assert_perfect(results)
    assert years(results) == (2000, 2005)


def test_missing_years_are_named_and_left_out_of_both_sides():
    results = score(TRUTH.drop_isel(time=range(24, 48)), TRUTH)
    assert_perfect(results)
    assert "no file holds 2002-01 to 2003-12" in notes(results)
    assert earthmark.open("model.nc").tas[24:48].isnull().all()


def test_dates_with_no_values_do_not_count():
    padded = TRUTH.copy(deep=True)
    padded.tas[:13] = padded.tas[-12:] = np.nan
    results = score(TRUTH, padded)
    assert_perfect(results)
    assert years(results) == (2002, 2004)


def test_a_missing_step_drops_out_of_the_sum_and_the_weights():
    flat = changed(TRUTH, "tas", 280)
    holed = changed(TRUTH, "tas", 281)
    holed.tas[14] = holed.tas[20:30, :3] = np.nan
    assert row(score(holed, flat), "bias_xy", season="mar").value == pytest.approx(1)


def test_a_few_years_do_not_stand_for_many():
    with pytest.raises(StudyError, match="Mar in only 2 of the years"):
        score(TRUTH.drop_isel(time=[14, 26, 38, 50]), TRUTH)


def test_a_few_days_do_not_stand_for_a_month():
    daily = changed(climate(frequency="day"), "tas", 280)
    daily.tas[366:376] = 300
    daily.tas[376:397] = np.nan
    assert_perfect(score(daily, changed(TRUTH, "tas", 280)))


def test_true_bounds_overrule_the_stamps():
    assert_perfect(score(changed(TRUTH, "time", TRUTH.time_bnds[:, 1]), TRUTH))


def test_guessed_bounds_do_not():
    starts = TRUTH.time_bnds.values[:, :1]
    assert_perfect(
        score(
            changed(changed(TRUTH, "time", starts[:, 0]), "time_bnds", np.add(starts, [-15.5, 15])),
            TRUTH,
        )
    )


def test_end_stamps_without_bounds_need_the_convention():
    path = write(without_bounds(TRUTH, stamp=1), "ends.nc")
    with pytest.raises(EarthmarkError, match=r"2000-02 to 2006-01.*`stamps: end`"):
        score(path, TRUTH)
    assert_perfect(score({"path": path, "stamps": "end"}, TRUTH))


@pytest.mark.parametrize(
    ("calendar", "frequency"), [("360_day", "mon"), ("noleap", "mon"), ("noleap", "day")]
)
def test_an_absent_calendar_label_is_noticed(calendar, frequency):
    truth = climate(calendar=calendar, frequency=frequency)
    unlabelled = truth.copy(deep=True)
    del unlabelled.time.attrs["calendar"]
    path = write(unlabelled, "tas_20000101-20021231.nc" if frequency == "day" else "tas.nc")
    with pytest.raises(EarthmarkError, match=f"set `calendar: {calendar}`"):
        score(path, truth)
    assert_perfect(score({"path": path, "calendar": calendar}, truth))


def test_days_are_averaged_on_their_own_calendars():
    def month_numbers(calendar, frequency):
        dataset = climate(calendar=calendar, frequency=frequency)
        return changed(
            dataset, "tas", 270 + xr.decode_cf(dataset).time.dt.month.values[:, None, None]
        )

    assert_perfect(score(month_numbers("360_day", "day"), month_numbers("standard", "6hr")))


def test_latitude_from_north_to_south():
    assert_perfect(score(TRUTH.isel(lat=slice(None, None, -1)), TRUTH))


def test_a_mask_neither_spreads_nor_shrinks_and_is_shared():
    masked = TRUTH.copy(deep=True)
    masked.tas[:, 4:8, :6] = np.nan
    results = score(masked, TRUTH)
    assert_perfect(results)
    assert row(results, "mean_xy").value == pytest.approx(row(results, "mean-obs_xy").value)
    (fields,) = results.datasets("mean_climate")
    assert fields.model.sel(season="ann").isnull().sum() == (4 * 6) * (6 * 6)


def test_extra_dimensions():
    assert_perfect(score(TRUTH.assign(tas=TRUTH.tas.expand_dims(height=[2.0], axis=1)), TRUTH))
    with pytest.raises(EarthmarkError, match="dimension 'tile', of length 2"):
        score(TRUTH.assign(tas=TRUTH.tas.expand_dims(tile=2)), TRUTH)


def test_final_data_overrule_preliminary_ones():
    streams = TRUTH.tas.expand_dims(expver=[5, 1], axis=1).copy()
    streams[:60, 0] += 5
    streams[60:, 1] = np.nan
    assert_perfect(score(TRUTH.drop_vars("tas").assign(t2m=streams), TRUTH))


def test_packing_and_time_units_that_differ_between_files():
    for number, (offset, units) in enumerate(
        [(280, "hours since 1900-01-01"), (0, "days since 2003-01-01")]
    ):
        part = xr.decode_cf(TRUTH).isel(time=slice(36 * number, 36 * number + 36)).drop_encoding()
        packing = {
            "dtype": "int16",
            "add_offset": offset,
            "scale_factor": 0.01,
            "_FillValue": -32767,
        }
        write(
            part,
            f"run/{number}.nc",
            encoding={"tas": packing, "time": {"units": units, "dtype": "f8"}},
        )
    results = score("run", TRUTH)
    assert row(results, "rms_xyt").value < 0.005
    assert years(results) == (2000, 2005)


@pytest.mark.parametrize("fate", [np.nan, np.inf, 1e6])
def test_a_member_is_scored_only_until_any_of_its_variables_fails(fate):
    truth = TRUTH.assign(ua=climate("ua", range(2000, 2006), levels=[200]).ua)
    unstable = truth.copy(deep=True)
    unstable.ua[41:] = fate
    unstable.tas[41:] += 20  # wrong, but not impossible
    write(truth.assign_attrs(variant_label="r1"), "run/a.nc")
    write(unstable.assign_attrs(variant_label="r2"), "run/b.nc")
    results = score("run", truth)
    for member, last in (("r1", 2005), ("r2", 2002), ("mean", 2005)):
        assert_perfect(results, member=member, variable="tas")
        assert years(results, member=member, variable="tas") == (2000, last)
    assert "stable only before 2003-06" in notes(results)


def test_one_wild_step_in_a_sound_record_is_an_error_and_no_mean_hides_it():
    daily = climate(frequency="day")
    daily.tas[400, 0, 0] = -999
    with pytest.raises(EarthmarkError, match=r"2001-02-04 run from -999.*`missing_value:`"):
        score(daily, TRUTH)


def test_slightly_negative_rain_is_counted_and_kept():
    truth = climate("pr")
    rain = truth.copy(deep=True)
    rain.pr[:7, 0, 0] = -1e-7
    results = score(rain, truth)
    assert "7 values are negative" in notes(results)
    assert row(results, "bias_xy").value < 0


def test_a_rerun_does_only_what_is_new_or_stale():
    paths = {
        name: write(climate(seed=seed), f"{name}.nc")
        for seed, name in enumerate(["a", "b", "truth"])
    }

    def done(*models):
        results = earthmark.evaluate(
            [paths[m] for m in models], paths["truth"], only="mean_climate", out="out", report=False
        )
        return {
            (w["stage"], w["name"].replace("mean_climate tas ", "").split(" r1")[0].split()[-1])
            for w in work(results, "done")
        }

    assert {name for _, name in done("a")} == {"a", "truth"}
    assert done("a") == set()
    assert done("a", "b") == {("ingest", "b"), ("reduce", "b"), ("score", "b")}
    write(climate(seed=9), "a.nc")
    assert done("a", "b") == {("ingest", "a"), ("reduce", "a"), ("score", "a")}


def test_a_longer_period_adds_only_new_blocks():
    path = write(climate(frequency="day", years=range(2000, 2010)), "a.nc")
    score(path, path, period="2000-2004")
    ingested = work(score(path, path, period="2000-2009"), "done", "ingest")
    assert {w["name"].split()[-1] for w in ingested} == {"2005-2009"}


def test_a_failed_write_is_no_success_and_is_tried_again():
    sides = write(TRUTH.assign(psl=climate("psl", range(2000, 2006)).psl), "a.nc"), "a.nc"
    expected = score(*sides, out="first").metrics
    (block,) = Path("first/store/blocks").glob("psl*.zarr")
    obstacle = Path("out/store/blocks", block.name)
    obstacle.parent.mkdir(parents=True)
    obstacle.write_text("a file where the block's folder must go")
    with pytest.warns(PartialResults):
        results = score(*sides)
    assert set(results.metrics.variable) == {"tas"}
    assert not obstacle.with_suffix(".json").exists()
    obstacle.unlink()
    assert score(*sides).metrics.equals(expected)


@pytest.mark.parametrize(
    "damage", [Path.unlink, lambda chunk: chunk.write_bytes(chunk.read_bytes()[::-1])]
)
def test_a_damaged_chunk_is_rebuilt_and_never_read_as_missing_values(damage):
    path = write(TRUTH, "a.nc")
    expected = score(path, path, out="first").metrics
    score(path, path)
    for mark in Path("out/store").glob("s*/*.json"):  # statistics and scores
        mark.unlink()
    damage(next(Path("out/store/blocks").glob("*/tas/c/0/0/0")))
    mended = score(path, path)
    assert mended.metrics.equals(expected)
    assert "is damaged" in notes(mended)
    assert len(work(mended, "done", "ingest")) == 2  # the one block, as each side's


def test_memory_does_not_grow_with_the_record():
    def peak(length):
        fine = {"lat": np.arange(-89.0, 90, 2), "lon": np.arange(1.0, 360, 2)}
        path = write(
            climate(frequency="day", years=range(2000, 2000 + length), **fine), f"{length}.nc"
        )
        tracemalloc.start()
        score(path, path, out=f"out{length}")
        size = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return size

    peak(2)  # pays for the imports
    assert peak(5) < 1.3 * peak(1)
