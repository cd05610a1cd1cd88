"""A planted leak of air, and planted water from nowhere."""

import numpy as np
import pytest
import xarray as xr
from builders import changed, climate, notes, row, write

import earthmark
from earthmark.errors import Unsuitable
from earthmark.pipelines.diagnostics import budgets

YEARS = range(2000, 2006)
DECADES = (np.arange(72) // 12)[:, None, None] / 10


def steady(name, change=0):
    """A map with a seasonal cycle, which is the same in each year but for `change`."""
    dataset = climate(name, YEARS, "noleap")
    return changed(dataset, name, np.tile(dataset[name][:12], (6, 1, 1)) + change)


def budget(variable, *datasets):
    model = earthmark.open(write(xr.merge(datasets, compat="override"), "model.nc"))
    scores = budgets.DIAGNOSTIC(model, None, variable)
    return {metric.statistic: metric.value for metric in scores.metrics}, " ".join(scores.notes)


def test_budgets_are_given_once_though_no_reference_has_their_variables():
    """The air gains 2 kg m-2 of vapour a decade, and loses 30 Pa of itself."""
    write(steady("prw", 2 * DECADES), "model/prw.nc")
    write(steady("ps", (2 * 9.80665 - 30) * DECADES), "model/ps.nc")
    write(rain := steady("pr"), "model/pr.nc")
    write(changed(steady("evspsbl"), "evspsbl", 0.9 * rain.pr), "model/evspsbl.nc")
    references = {name: write(climate("tas"), f"{name}.nc") for name in "AB"}
    with pytest.raises(earthmark.EarthmarkError, match="nothing could be scored"):
        earthmark.evaluate({"model": "model"}, references, out="out")  # budgets compare nothing
    write(steady("tas"), "model/tas.nc")
    results = earthmark.evaluate({"model": "model"}, references, out="out", report=False)
    assert row(results, "dry_air_drift", reference="").value == pytest.approx(-30, abs=0.01)
    assert row(results, "total_air_drift").value == pytest.approx(-10.387, abs=0.01)
    assert row(results, "dry_air_pressure").value == pytest.approx(982.5, abs=0.2)
    assert row(results, "water_imbalance").value == pytest.approx(0.1)
    assert row(results, "p_minus_e").value == pytest.approx(0.1 * 4e-5 * 86400, rel=0.01)
    air = next(fields for fields in results.datasets("budgets") if fields.variable == "ps")
    assert (air.attrs["reference"], air.years) == ("", "2000-2005")
    np.testing.assert_allclose(air.model_dry_air[0], -3 * np.arange(6), atol=0.01)


def test_without_vapour_no_drift_is_called_dry_and_an_ensemble_has_its_own_bounds():
    """The members wobble against each other, so their mean is steadier than either."""
    yearly = np.array([1, -5, 10, -10, 5, -1])  # with no trend and no memory
    wobble = yearly.repeat(12)[:, None, None]
    for member, leak, size in (("r1i1p1f1", -20, 3), ("r2i1p1f1", -60, -1)):
        ps = steady("ps", leak * DECADES + size * wobble).assign_attrs(variant_label=member)
        write(ps, f"model/{member}.nc")
    write(steady("prw").assign_attrs(variant_label="r2i1p1f1"), "model/prw.nc")
    study = {"datasets": {"model": {"role": "model", "path": "model"}}}
    results = earthmark.run(study, only="budgets", out="out", report=False)
    assert set(results.metrics.query("statistic == 'dry_air_drift'").member) == {"r2i1p1f1"}
    assert "the drift is of all the air" in notes(results)
    mean = row(results, "total_air_drift", member="mean")
    reach = 2.7764 * 10 * np.sqrt(yearly @ yearly / 4 / 17.5)
    assert (mean.low, mean.value, mean.high) == pytest.approx(
        (-40 - reach, -40, -40 + reach), abs=0.02
    )


def test_evaporation_is_taken_from_latent_heat():
    rain = steady("pr")
    numbers, said = budget("pr", rain, changed(steady("hfls"), "hfls", 1.05 * 2.501e6 * rain.pr))
    assert numbers["water_imbalance"] == pytest.approx(-0.05, abs=1e-6)
    assert "hfls" in said


def test_part_of_the_globe_has_no_budget():
    with pytest.raises(Unsuitable, match="whole globe"):
        budget("ps", steady("ps").sel(lat=slice(-60, 90)))
    holed = steady("ps")
    holed.ps.values[40, 0, 0] = np.nan
    with pytest.raises(Unsuitable, match="whole globe"):
        budget("ps", holed)
