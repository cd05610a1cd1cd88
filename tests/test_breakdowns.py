"""What a modeller would call broken is unstable, what is sound is not, and no mean holds either."""

import json
from pathlib import Path

import numpy as np
import pytest
import xarray as xr
from builders import LAT, LON, changed, climate, row, score, work, write
from hypothesis import given
from hypothesis import strategies as st

import earthmark
from earthmark.calendars import Timeline
from earthmark.grids import Grid
from earthmark.recipes.failures import first_failure
from earthmark.recipes.moments import Moments
from earthmark.recipes.records import Record
from earthmark.recipes.survey import Survey
from earthmark.recipes.vitals import VitalsMeter

GRID = Grid.regular(15)
SIN = np.sin(np.radians(LAT))[:, None]
ROW, COLUMN = np.ogrid[: LAT.size, : LON.size]
PER_YEAR = {"mon": 12, "day": 365, "6hr": 1460}
pytestmark = pytest.mark.filterwarnings("ignore::earthmark.errors.Outcome")


def seasons(years):
    return 300 - 45 * SIN**2 - 15 * SIN * np.cos(2 * np.pi * years) + np.cos(np.radians(2 * LON))


def planet(fault, length, onset, frequency="mon", seed=0):
    """Temperatures of `length` years, with a fault that grows over two months from `onset` on."""
    years = (np.arange(length * PER_YEAR[frequency])[:, None, None] + 0.5) / PER_YEAR[frequency]
    age = (years - onset).clip(0)
    grown, climate = 1 - np.exp(-6 * age), seasons(years)
    weather = np.random.default_rng(seed).normal(0, 0.5, climate.shape)
    return FAULTS[fault](climate, weather, age, grown, years)


FAULTS = {
    "none": lambda c, w, *_: c + w,
    "warms": lambda c, w, age, *_: c + w + 30 * age / age.max(),
    "cools": lambda c, w, age, *_: c + w - 15 * age / age.max(),
    "one pole warms": lambda c, w, _, grown, __: c + w + 80 * grown * (SIN > 0.9),
    "checkerboard": lambda c, w, _, grown, __: c + w + 3 * grown * (-1) ** (ROW + COLUMN),
    "zonal stripes": lambda c, w, _, grown, __: c + w + 5 * grown * (-1) ** ROW,
    "wide stripes": lambda c, w, _, grown, __: c + w + 15 * grown * np.cos(COLUMN * np.pi / 4),
    "collapses": lambda c, w, _, grown, __: (1 - grown) * (c + w) + 288 * grown + w / 50,
    "weather fades": lambda c, w, _, grown, __: c + w * (1 - 0.9 * grown),
    "seasons fade": lambda c, w, _, grown, __: (1 - grown) * c + grown * seasons(0.25) + w,
    "seasons stick": lambda _, w, age, __, years: seasons(years - age) + w,
}


def failure(maps, variable="tas", frequency="mon", grid=GRID):
    """When the maps of a run go wrong, in years from its start, or None."""
    timeline, maps = Timeline("noleap", frequency), maps.astype("f4")
    slots = timeline.span(2001, 2001)[0] + np.arange(len(maps))
    meter = VitalsMeter(timeline, slots, grid)
    meter.add(slots, maps)
    survey = Survey(slots, Moments.of(maps, grid), meter.result())
    found = first_failure(Record(variable, "r1", timeline, grid, ()), survey, breaks=False)
    return found and (found[0] - slots[0]) / PER_YEAR[frequency]


@pytest.mark.parametrize("fault", list(FAULTS)[1:])
@pytest.mark.parametrize(
    ("frequency", "length", "onset"),
    [("mon", 12, 2), ("mon", 2, 1), ("mon", 2, 0.4), ("day", 2, 1), ("6hr", 2, 0.4)],
)
def test_each_fault_is_found_and_dated(fault, frequency, length, onset):
    found = failure(planet(fault, length, onset, frequency), frequency=frequency)
    assert onset - 0.15 < found < onset + 0.45


@pytest.mark.parametrize(
    ("variable", "scale", "offset", "slope"),
    [
        ("psl", 50, 87000, 400),
        ("zg-500", 20, 0, 100),
        ("ua-200", 1, -270, 5),
        ("hus-850", 2e-4, -0.04, 0.002),
    ],
)
def test_other_variables_drift_stick_and_freeze_too(variable, scale, offset, slope):
    sound = offset + scale * planet("none", 12, 2)
    age = (np.arange(144) / 12 - 2).clip(0)[:, None, None]
    assert failure(sound, variable) is None
    assert 2 <= failure(sound + 3 * slope * age, variable) < 2.5
    assert 2 <= failure(offset + scale * planet("seasons stick", 12, 2), variable) < 2.5
    assert failure(sound[np.arange(144).clip(0, 29)], variable) == 2.5


def test_a_variable_with_no_other_test_still_freezes():
    assert failure(planet("none", 3, 9)[np.arange(36).clip(0, 29)], "rlut") == 2.5


@pytest.mark.parametrize("frequency", ["mon", "day"])
def test_faults_that_saturate_within_weeks_are_found(frequency):
    sound = planet("none", 2, 9, frequency)
    grown = 1 - np.exp(-12 * np.arange(len(sound)) / PER_YEAR[frequency])[:, None, None]
    for fault in (15, -15, 10 * np.cos(COLUMN * np.pi / 2)):
        assert failure(sound + grown * fault, frequency=frequency) < 0.1


def test_the_last_days_count_before_any_month_shows_them():
    maps = planet("none", 2, 9, "day")
    maps[-3:] += 40
    assert failure(maps, frequency="day") == 727 / 365


def test_a_run_that_stalls_or_alternates_has_failed():
    maps, step = planet("none", 2, 9, "day"), np.arange(730)
    assert failure(maps[np.where(abs(step - 420) < 21, 400, step)], frequency="day") == 401 / 365
    assert failure(maps[np.where(step < 700, step, 700 + step % 2)], frequency="day") == 702 / 365


def test_a_drift_that_returns_is_dated_to_its_start():
    excursion = 25 * np.sin(np.pi * (np.arange(-24, 96) / 72).clip(0, 1))[:, None, None]
    assert 2 <= failure(planet("none", 10, 99) + excursion) < 2.2


def test_a_masked_level_fails_when_its_gaps_spread():
    maps = planet("none", 10, 99)
    maps[:, 7:9, 5:8] = np.nan
    assert failure(maps, "ta-850") is None
    maps[72:, :, :9] = np.nan
    assert failure(maps, "ta-850") == 6


def test_a_fault_that_lasts_a_year_counts_though_the_run_recovers():
    maps = planet("none", 12, 99)
    maps[36:60] += 5 * (-1) ** (ROW + COLUMN)
    assert failure(maps) == 3


@given(st.integers(0, 999), st.integers(2, 400), st.integers(0, 11))
def test_a_sound_run_is_stable_wherever_it_starts_and_ends(seed, length, start):
    assert failure(planet("none", 35, 99, seed=seed)[start : start + length]) is None


@given(st.integers(0, 999), st.sampled_from([12, 14, 24, 60, 600]))
def test_weather_of_one_degree_of_freedom_is_stable(seed, length):
    index = np.convolve(
        np.random.default_rng(seed).normal(size=length + 23), np.hanning(24), "valid"
    )
    pacific = np.exp(-((LAT[:, None] / 12) ** 2) - ((LON - 230) / 50) ** 2)
    years = np.arange(length)[:, None, None] / 12
    assert failure(seasons(years) + index[:, None, None] / 3 * pacific) is None


@pytest.mark.parametrize("length", [10, 12, 22, 120])
def test_waves_that_are_25_times_as_strong_in_spring_are_stable(length):
    south = GRID.take_rows(LAT < -15)
    size = np.resize([0.3, 0.3, 0.6, 1.5, 2.5, 3.5, 4, 6, 8, 8, 5, 1], length)[:, None, None]
    phase = np.random.default_rng(0).normal(0, 0.3, (length, 1, 1))
    waves = 2 * size * np.sin(np.radians(2 * south.lat))[:, None] * np.cos(np.radians(LON) + phase)
    assert failure(waves, "va-10", grid=south) is None


def test_a_run_that_starts_from_rest_is_stable():
    spun_up = 1 - np.exp(-np.arange(0.5, 36))[:, None, None]
    assert failure(spun_up * (planet("none", 3, 9) - 270), "ua-200") is None


def test_the_strongest_forced_warming_is_stable():
    years = np.arange(1800)[:, None, None] / 12
    warming = 5 * (1 - np.exp(-years / 3)) + 8 * (1 - np.exp(-years / 150))
    assert failure(planet("none", 150, 999) + warming * (0.5 + 1.5 * SIN**2)) is None


@pytest.mark.parametrize(
    "pattern",
    ["data/experiments/tas_*", "data/monthly/*abrupt*", "speedy/*a1_*", "speedy/*truth1_*"],
)
def test_real_runs_are_stable(shared, pattern):
    paths = sorted(shared.glob(pattern))
    datasets = {path.stem: {"role": "model", "path": str(path)} for path in paths}
    results = earthmark.run({"datasets": datasets}, only="stability", report=False)
    assert results.select("stability", statistic="stable").value.tolist() == [1] * len(paths)


def stability(dataset, settings=None, **study):
    model = {"role": "model", "path": write(dataset, "run.nc")} | (settings or {})
    study = {"datasets": {"model": model}, "diagnostics": ["stability"]} | study
    return earthmark.run(study, out="out", report=False)


TWELVE = climate(years=range(2001, 2013), calendar="noleap")


@pytest.mark.parametrize("period", ["2001-2002", "2003-2008", "2009-2012", "2020"])
def test_the_verdict_is_the_same_whatever_the_period(period):
    results = stability(changed(TWELVE, "tas", planet("checkerboard", 12, 4)), period=period)
    assert row(results, "stable").value == 0
    assert row(results, "unstable_from").value == pytest.approx(2005, abs=0.1)


def test_a_scored_variable_that_is_not_watched_is_set_against_its_first_year():
    sound = TWELVE.assign(va200=(TWELVE.tas - 280).assign_attrs(units="m s-1"))
    broken = changed(sound, "va200", planet("checkerboard", 12, 4) - 280)
    results = score(broken, sound, only=["mean_climate", "stability"], period="2008-2009")
    assert row(results, "stable").value == 0
    assert row(results, "unstable_from").value == 2003  # until when it is known to be sound


@pytest.mark.parametrize(
    ("start", "value"), [(0, 1e10), (60, 1e10), (60, np.inf), (60, 500), (0, 700)]
)
def test_unchecked_values_are_not_stable_for_that(start, value):
    tas = planet("none", 12, 99)
    tas[start:] += value
    results = stability(changed(TWELVE, "tas", tas), {"check_values": False})
    assert row(results, "stable").value == 0


def test_unchecked_values_are_scored_even_where_they_are_unstable():
    truth = changed(TWELVE, "tas", planet("none", 12, 99))
    hot = changed(truth, "tas", truth.tas + 200 * (np.arange(144) >= 72)[:, None, None])
    model = {"path": write(hot, "hot.nc"), "check_values": False}
    results = score(model, truth, only=["mean_climate", "stability"])
    assert row(results, "bias_xy").value == pytest.approx(100, abs=0.1)
    assert row(results, "stable").value == 0


def test_a_run_that_only_repeats_its_first_map_is_not_stable():
    assert row(stability(changed(TWELVE, "tas", seasons(0))), "stable").value == 0


DAILY = climate(years=range(2001, 2004), calendar="noleap", frequency="day")


@pytest.mark.parametrize("side", ["model", "truth"])
@pytest.mark.parametrize("bad_steps", [1, 4, 6])
def test_no_monthly_mean_holds_a_step_from_after_a_blow_up(side, bad_steps):
    blown = DAILY.copy(deep=True)
    blown.tas[-bad_steps:] = 5000
    results = score(*((blown, DAILY) if side == "model" else (DAILY, blown)))
    assert row(results, "rms_xyt").value == 0
    assert row(results, "rms_xyt").end == 2002


def test_nor_a_step_of_another_variable():
    truth = DAILY.assign(psl=climate("psl", range(2001, 2004), "noleap", "day").psl)
    blown = truth.copy(deep=True)
    blown.psl[-4:] = np.nan
    blown.tas[-4:] += 3
    assert row(score(blown, truth), "rms_xyt", variable="tas").value == 0


def test_a_month_whose_last_days_are_only_missing_is_kept():
    cut = DAILY.copy(deep=True)
    cut.tas[-2:] = np.nan
    assert row(score(cut, DAILY), "rms_xyt").end == 2003


@pytest.mark.parametrize(
    ("frequency", "steps", "last"), [("mon", 8 * 177, "200105"), ("day", 8 * 40 + 7, "20010209")]
)
def test_export_ends_before_a_blow_up_of_any_variable(command, frequency, steps, last):
    run = climate(years=[2001], calendar="noleap", frequency="3hr")
    run["psl"] = climate("psl", [2001], "noleap", "3hr").psl
    run.tas[steps:] = 5000
    for name in ("tas", "psl"):
        options = "--frequency", frequency, "--variables", name, "--out", name
        assert command("export", write(run, "run.nc"), *options)[0] == 0
        (path,) = Path(name).glob("*.nc")
        assert path.stem.endswith(last)
        with xr.open_dataset(path) as exported:
            assert exported[name].max() < run[name][:steps].max() + 1


@pytest.mark.parametrize("frequency", ["mon", "day"])
def test_a_store_without_vital_signs_keeps_its_maps_and_gains_them(frequency):
    run = climate(years=range(2001, 2004), calendar="noleap", frequency=frequency)
    before = stability(changed(run, "tas", planet("weather fades", 3, 1, frequency)))
    marks = {path: path.read_text() for path in Path("out/store/blocks").glob("*.json")}
    chunks = {p: p.stat().st_mtime_ns for p in Path("out/store/blocks").glob("*.zarr/**/0")}
    for path, text in marks.items():
        path.write_text(json.dumps({"moments": json.loads(text)["moments"]}))
    study = {"datasets": {"model": {"role": "model", "path": "run.nc"}}}
    after = earthmark.run(study, only="stability", out="out", report=False)
    assert row(after, "stable").value == 0
    assert after.metrics.equals(before.metrics)
    assert not work(after, "done", "ingest")
    assert chunks == {path: path.stat().st_mtime_ns for path in chunks}
    assert marks == {path: path.read_text() for path in marks}
