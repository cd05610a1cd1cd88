"""Inputs that could pass for something that they are not."""

import os
from pathlib import Path

import numpy as np
import pytest
import xarray as xr
from builders import changed, climate, notes, row, score, without_bounds, write

import earthmark
from earthmark.errors import EarthmarkError, LimitBreached, SourceError, StudyError

TRUTH = climate(years=range(2000, 2004))
WARM = changed(TRUTH, "tas", TRUTH.tas + 3)


def test_a_lazy_object_whose_store_was_rewritten():
    write(TRUTH, "a.zarr")

    def bias():
        results = earthmark.evaluate(
            xr.open_zarr("a.zarr", consolidated=False), TRUTH, report=False
        )
        return row(results, "bias_xy").value

    assert bias() == 0
    xr.Dataset({"tas": WARM.tas.variable}).to_zarr("a.zarr", mode="r+", consolidated=False)
    assert bias() == pytest.approx(3)


@pytest.mark.parametrize(
    ("name", "query", "options"),
    [
        ("a.nc", "?SECRET", {"engine": "scipy"}),
        ("a.zarr", "", {"zarr_format": 2, "consolidated": True, "mode": "w"}),
    ],
)
def test_a_file_on_a_server_that_was_rewritten(http_server, name, query, options):
    for dataset, bias in ((TRUTH, 0), (WARM, 3)):
        os.utime(write(dataset, name, **options), (1e9, 1e9 + bias))
        results = score(f"{http_server}/{name}{query}", TRUTH)
        assert row(results, "bias_xy").value == pytest.approx(bias)
    assert "SECRET" not in Path("out/run.json").read_text() + Path("out/study.yaml").read_text()


def test_a_file_that_names_no_model_is_not_taken_for_the_models():
    write(TRUTH.assign_attrs(source_id="Mine"), "run/a.nc")
    write(climate("pr"), "run/b.nc")
    with pytest.raises(StudyError, match=r"\(Mine, unnamed\)"):
        earthmark.open("run")
    assert set(earthmark.open("run", model="Mine")) == {"tas"}
    assert set(earthmark.open("run", model=["Mine", "unnamed"])) == {"tas", "pr"}


@pytest.mark.parametrize(
    "kept", [{"lat": [0, 1, 10, 11]}, {"lon": [0, 1, 2, 9, 10, 11]}, {"lat": [0, 1, 2, 6, 10, 11]}]
)
def test_cells_are_not_stretched_across_holes_in_an_axis(kept):
    results = score(WARM.isel(kept), TRUTH)
    assert row(results, "rms_xyt").value == pytest.approx(3, abs=1e-4)
    assert "scores cover only" in notes(results)


@pytest.mark.parametrize("sign", ["name", "cell_methods", "history", "setting"])
def test_a_climatology_stamped_with_one_year(sign):
    year = without_bounds(TRUTH).isel(time=slice(36, None))
    year = changed(
        year, "tas", year.tas, cell_methods="time: mean over years" * (sign == "cell_methods")
    )
    year.attrs["history"] = "cdo remapcon\ncdo ymonmean" * (sign == "history")
    path = write(year, "tas-clim.nc" if sign == "name" else "tas.nc")
    found = row(score({"path": path, "climatology": sign == "setting" or None}, TRUTH), "bias_xy")
    assert (found.start, found.end) == (2000, 2003)


def test_a_fill_value_that_is_physically_possible():
    truth = climate("ua", levels=[200])
    filled = truth.copy(deep=True)
    filled.ua[..., :2, :] = -99.9
    with pytest.raises(EarthmarkError, match=r"`missing_value: -99\.9`"):
        score(filled, truth)
    assert row(score({"path": "model.nc", "missing_value": -99.9}, truth), "rms_xyt").value == 0


def test_a_step_that_counts_as_missing_is_not_averaged_in():
    flat = changed(TRUTH, "tas", 280)
    torn = flat.copy(deep=True)
    torn.tas[18] = np.where(torn.lat > 45, 320, np.nan)[:, None]
    assert row(score(torn, flat), "rms_xyt").value == 0


def test_rain_per_month_is_per_each_months_own_length():
    truth = climate("pr")
    totals = truth.pr * 86400 * np.diff(truth.time_bnds)[:, None]
    assert row(score(changed(truth, "pr", totals, units="mm/month"), truth), "rms_xyt").value < 1e-5


def test_end_stamps_of_a_run_in_progress():
    with pytest.raises(SourceError, match="`stamps: end`"):
        earthmark.open(write(without_bounds(TRUTH, stamp=1).isel(time=slice(45)), "a.nc"))


@pytest.mark.parametrize(
    ("dataset", "reason"),
    [
        (climate("ta", levels=[500]).isel(plev=0).rename(ta="ta850"), "lies at 500 hPa"),
        (changed(TRUTH, "tas", TRUTH.tas, cell_methods="time: maximum"), "a maximum and no mean"),
        (
            changed(TRUTH, "lat", TRUTH.lat, standard_name="grid_latitude"),
            "does not say where its cells lie",
        ),
        (TRUTH.stack(station=("lat", "lon")).reset_index("station"), "given at stations"),
    ],
)
def test_metadata_that_contradict_the_name(dataset, reason):
    with pytest.raises(SourceError, match=reason):
        earthmark.open(write(dataset, "a.nc"))


def test_members_told_apart_by_a_scalar_coordinate_are_not_spliced():
    for number in (20240101, 20240102):
        write(climate(years=[number % 100]).assign_coords(realization=number), f"run/{number}.nc")
    with pytest.raises(StudyError, match="realization20240101, realization20240102"):
        earthmark.open("run")


def test_linked_folders_and_folders_with_results_are_searched():
    write(TRUTH.isel(time=slice(24)), "run/a.nc")
    write(TRUTH.isel(time=slice(24, None)), "elsewhere/b.nc")
    Path("run/later").symlink_to("../elsewhere")
    Path("run/loop").symlink_to(".")
    for _ in range(2):
        results = score("run", TRUTH, out="run")
        assert row(results, "rms_xy").end == 2003
        assert "more than once" not in notes(results)


def test_a_blow_up_before_the_period_still_counts():
    truth = TRUTH.assign(psl=climate("psl", range(2000, 2004)).psl)
    unstable = truth.copy(deep=True)
    unstable.psl[14:] = np.nan
    with pytest.warns(LimitBreached, match="blew up"):
        assert score(unstable, truth, period="2002-2003").metrics.empty
