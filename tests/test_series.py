"""Thousands of small files, of which only a few are opened before they are read."""

from pathlib import Path

import miniatures as mini
import numpy as np
import pandas as pd
import pytest
from builders import write

import earthmark
from earthmark.errors import EarthmarkError
from earthmark.pipelines import api
from earthmark.pipelines.cluster import Cluster
from earthmark.pipelines.runner import ingest_plan
from earthmark.recipes import series

DATES = mini.days("2000-01-15", "2000-02-13")
ODD = DATES[7]


def one_day(date, **changes):
    dataset = mini.cmor("tas", pd.DatetimeIndex([date]), "M", "amip", "", "day")
    return dataset.assign_attrs(changes)


def write_days(odd_one=None, **options):
    for date in DATES:
        dataset = odd_one if date == ODD and odd_one is not None else one_day(date)
        spread = {
            "dtype": "i2",
            "scale_factor": 1e-3,
            "add_offset": 280.0 + date.day / 10,
            "_FillValue": -1 << 15,
        }
        write(
            dataset,
            f"run/{date:%Y/%m}/t_{date:%Y%m%d}.nc",
            encoding={"tas": spread} if dataset.tas.units == "K" else {},
            **options,
        )


def ingested():
    """The global means that ingest noted, by day."""
    study = {"datasets": {"M": {"role": "model", "path": "run"}}, "diagnostics": ["stability"]}
    with api.planning(study) as (plan, store), Cluster() as cluster:
        store.prepare()
        holdings = ingest_plan(plan, store, cluster)
    for reason in holdings.failures.values():
        raise EarthmarkError(reason)
    (survey,) = holdings.surveys.values()
    return survey.moments.highest


@pytest.mark.parametrize("form", ["NETCDF4", "NETCDF3_CLASSIC"])
def test_three_files_are_scanned_and_each_is_unpacked_in_its_own_way(form, monkeypatch):
    write_days(format=form)
    scanned, scan = [], series.scan
    monkeypatch.setattr(
        series, "scan", lambda file, *rest: scanned.append(file) or scan(file, *rest)
    )
    np.testing.assert_allclose(ingested(), mini.truth("tas", DATES).max((1, 2)), 0, 1e-3)
    assert len(scanned) == 3


def test_a_file_in_other_units_or_another_order_is_read_as_it_is():
    odd = one_day(ODD)
    odd["tas"] = (odd.tas - 273.15).assign_attrs(units="degC")
    write_days(odd.sortby("lat", ascending=False))
    np.testing.assert_allclose(ingested(), mini.truth("tas", DATES).max((1, 2)), 0, 1e-3)
    np.testing.assert_allclose(earthmark.open("run").tas, mini.truth("tas", DATES), 0, 1e-3)


@pytest.mark.parametrize(
    "odd_one",
    [
        one_day(DATES[3]),
        one_day(ODD).assign_coords(lon=mini.LON + 1),
        one_day(ODD, variant_label="r2"),
        one_day(ODD, experiment_id="historical"),
    ],
    ids=["date", "grid", "member", "experiment"],
)
def test_a_file_that_is_not_what_its_name_says_is_refused_by_name(odd_one):
    write_days(odd_one)
    with pytest.raises(
        EarthmarkError, match=rf"t_{ODD:%Y%m%d}.nc: it is named like the files around it"
    ):
        ingested()


def test_a_truncated_file_is_named():
    write_days()
    (path,) = Path("run").rglob(f"t_{ODD:%Y%m%d}.nc")
    path.write_bytes(path.read_bytes()[:3000])
    with pytest.raises(EarthmarkError, match=rf"{path.name}: cannot be read"):
        ingested()


def test_names_that_are_no_dates_are_not_trusted():
    for date, name in zip(DATES, DATES[::-1], strict=True):
        write(one_day(date), f"run/t_{name:%Y%m%d}.nc")
    np.testing.assert_allclose(earthmark.open("run").tas, mini.truth("tas", DATES), 1e-6)


def test_days_in_files_of_a_month_each():
    dates = mini.days("2001", "2002-12-31")
    for month, some in pd.Series(dates, dates).groupby(dates.to_period("M")):
        write(
            mini.cmor("tas", some.index, "M", "amip", "", "day"),
            f"run/t_{month.strftime('%Y%m')}.nc",
        )
    np.testing.assert_allclose(ingested(), mini.truth("tas", dates).max((1, 2)), 1e-6)
