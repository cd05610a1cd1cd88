"""Files as archives publish them, against the plainest possible reading of the same files."""

import netCDF4
import numpy as np
import pytest

import earthmark


def plain_mean(path, name, level=None):
    with netCDF4.Dataset(path) as file:
        values = file[name][:] if level is None else file[name][:, level]
        return np.average(
            values.mean((0, 2), dtype=float), weights=np.cos(np.radians(file["lat"][:]))
        )


@pytest.mark.parametrize(
    ("model", "reference", "variable", "name", "level", "factor"),
    [
        ("monthly/tas_mon_NorESM1-M*", "monthly/tas_mon_NCEP1*", "tas", "tas", None, 1),
        ("climatology/tas_GFDL*", "climatology/tas_pcmdi*", "tas", "tas_ac", None, 1),
        ("climatology/ta_GISS*", "climatology/ta_ERA40*", "ta-500", "ta", 1, 1),
        ("climatology/pr_NorESM1*", "climatology/pr_GPCP*", "pr", "pr", None, 86400),
    ],
)
def test_real_pairs_need_no_options(shared, model, reference, variable, name, level, factor):
    (model,), (reference,) = ((shared / "data").glob(pattern) for pattern in (model, reference))
    results = earthmark.evaluate(model, against=reference, report=False)
    rows = results.select("mean_climate", variable=variable, region="global", season="ann")
    scores = rows.set_index("statistic").value
    assert scores["mean_xy"] == pytest.approx(factor * plain_mean(model, name, level), abs=0.02)
    assert scores["cor_xy"] > 0.8
    assumed = any("CMOR's units" in note["note"] for note in results.run["notes"])
    assert assumed == (name in ("tas_ac", "ta"))


def test_hadgem_files_that_share_a_december(shared):
    opened = earthmark.open(shared / "data/formats/tas_Amon_HadGEM2-ES*.nc")
    assert opened.time.size == 12 * (2124 - 2055)
    assert opened.tas.notnull().all()
