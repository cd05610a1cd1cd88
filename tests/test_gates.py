"""Limits fail closed, and no setting or name is dropped in silence."""

import json
import warnings
from pathlib import Path

import numpy as np
import pytest
import xarray as xr
from builders import LAT, changed, climate, notes, row, score, write

import earthmark
from earthmark.errors import LimitBreached, StudyError

TRUTH = climate(years=range(2000, 2012))
RMS = {"diagnostic": "mean_climate", "statistic": "rms_xy", "at_most": 1.5}
STABLE = {"diagnostic": "stability", "statistic": "stable", "at_least": 1}
pytestmark = pytest.mark.filterwarnings("ignore::earthmark.errors.Outcome")


def run(*members, truth=TRUTH, **study):
    for number, member in enumerate(members, 1):
        write(member.assign_attrs(variant_label=f"r{number}"), f"run/{number}.nc")
    datasets = {
        "model": {"role": "model", "path": "run"} | study.pop("settings", {}),
        "truth": {"role": "reference", "path": write(truth, "truth.nc")},
    }
    study = {"datasets": datasets, "diagnostics": ["mean_climate", "stability"]} | study
    return earthmark.run(study, out="out", report=False)


def months(start, stop=None):
    return TRUTH.isel(time=slice(start, stop))


def blank(dataset, where, name="tas"):
    return changed(dataset, name, np.where(where, np.nan, dataset[name]))


def test_a_whole_and_sound_run_passes():
    regions = RMS | {"region": ["NHEX", "ocean"]}
    assert not run(TRUTH, TRUTH, period="2001-2010", require=[RMS, STABLE, regions]).breaches


def test_a_reference_that_ends_early_is_not_the_models_fault():
    assert not run(TRUTH, truth=months(0, 60), period="2001-2010", require=[RMS]).breaches


@pytest.mark.parametrize("limit", [RMS, STABLE], ids=["rms", "stable"])
@pytest.mark.parametrize(
    ("part", "lacks"),
    [
        (months(0, 26), "2002-03 to 2010-12"),
        (months(0, 17), "2001-06 to 2010-12"),
        (months(0, 12), "2001-01 to 2010-12"),
        (months(24), "2001-01 to 2001-12"),
        (TRUTH.drop_isel(time=range(48, 60)), "2004-01 to 2004-12"),
        (blank(TRUTH, np.arange(144)[:, None, None] < 100), "2001-01 to 2008-04"),
    ],
    ids=[
        "ends early",
        "ends in its first year",
        "ends before",
        "starts late",
        "has a gap",
        "is blank",
    ],
)
def test_a_run_must_last_through_the_period(part, lacks, limit):
    assert lacks in run(part, period="2001-2010", require=[limit]).breaches[0]


@pytest.mark.parametrize(("steps", "said"), [(slice(6, None), "before"), (slice(-5), "after")])
def test_and_through_its_first_and_last_days(steps, said):
    daily = climate(years=[2001], frequency="day")
    (breach,) = run(daily.isel(time=steps), truth=daily, period="2001", require=[RMS]).breaches
    assert f"lacks tas {said} 2001-" in breach


def test_partial_accepts_a_short_run():
    assert not run(months(0, 26), period="2001-2010", require=[RMS | {"partial": True}]).breaches


def test_a_variable_that_ends_early_is_not_passed_over():
    truth = TRUTH.assign(psl=climate("psl", range(2000, 2012)).psl)
    write(truth[["psl", "time_bnds"]].isel(time=slice(7)), "run/psl.nc")
    (breach,) = run(TRUTH, truth=truth, require=[RMS]).breaches
    assert "lacks psl" in breach
    assert not run(TRUTH, truth=truth, require=[RMS | {"variable": "tas"}]).breaches


def test_a_short_member_is_a_breach_and_does_not_cut_the_mean():
    drifting = changed(TRUTH, "tas", TRUTH.tas + np.linspace(0, 4, 144)[:, None, None])
    limits = [RMS | {"at_most": 9}, STABLE]
    results = run(drifting, drifting, drifting.isel(time=slice(12)), require=limits)
    mean = row(results, "bias_xy", member="mean")
    assert (mean.value, mean.start, mean.end) == (pytest.approx(2, abs=0.01), 2000, 2011)
    assert row(results, "bias_xy", member="r3").value == pytest.approx(0.154, abs=0.01)
    assert results.breaches == ["model r3 lacks tas for 2001-01 to 2011-12, of 2001-2011."]


def test_members_that_start_a_month_apart_all_count():
    warm = changed(TRUTH, "tas", TRUTH.tas + 1)
    results = run(TRUTH, warm.isel(time=slice(1, None)), require=[RMS, STABLE])
    mean = row(results, "bias_xy", member="mean")
    assert (mean.value, mean.start) == (pytest.approx(0.5, abs=1e-4), 2001)
    assert not results.breaches


@pytest.mark.parametrize("limit", [RMS, STABLE], ids=["rms", "stable"])
def test_a_member_that_stable_until_drops_is_a_breach(limit):
    results = run(TRUTH, months(0, 60), stable_until="2009", period="2000-2003", require=[limit])
    (breach,) = results.breaches
    assert "r2 is stable only before 2005-01-01" in breach


@pytest.mark.parametrize(
    ("gap", "limit", "said"),
    [
        ((LAT > 50)[:, None], {"region": "NHEX"}, "only 41% of what the reference has of NHEX"),
        ((LAT > 50)[:, None], {"region": "SHEX"}, ""),
        ((LAT > 50)[:, None], {}, ""),
        (np.outer(np.arange(144) % 12 == 6, LAT > 50)[..., None], {"region": "NHEX"}, "only 41%"),
        (np.outer(abs(np.arange(144) - 50) < 24, LAT > 50)[..., None], {"region": "NHEX"}, "41%"),
    ],
    ids=["that region", "another", "the globe", "in July", "in four years"],
)
def test_a_region_that_is_mostly_missing_is_a_breach(gap, limit, said):
    """sin 45° − sin 30° is 41 % of 1 − sin 30°."""
    breaches = run(blank(TRUTH, gap), require=[RMS | limit]).breaches
    assert [said in breach for breach in breaches] == [True] * bool(said)


def test_so_is_a_named_region_that_the_reference_mostly_lacks():
    limit = RMS | {"region": "NHEX"}
    (breach,) = run(TRUTH, truth=blank(TRUTH, (LAT > 50)[:, None]), require=[limit]).breaches
    assert "only the 41% of NHEX" in breach


def test_a_mode_that_is_skipped_for_gaps_is_a_breach():
    truth = climate("psl", range(2000, 2006))
    limit = {"diagnostic": "modes", "statistic": "stdv_pc_ratio_to_obs", "at_least": 0.5}
    options = {"truth": truth, "diagnostics": ["modes"]}
    model = blank(truth, (LAT < -50)[:, None], "psl")
    (breach,) = run(model, require=[limit], **options).breaches
    assert "not scored in SAM" in breach
    assert not run(model, require=[limit | {"region": "NAM"}], **options).breaches


@pytest.mark.parametrize("value", [np.nan, np.inf, 5000, 1e10])
@pytest.mark.parametrize(("step", "date"), [(0, "2000-01"), (1, "2000-02"), (14, "2001-03")])
@pytest.mark.parametrize("limits", [[RMS], []], ids=["limit", "none"])
def test_a_blow_up_never_ends_a_training_loop(value, step, date, limits):
    rollout = xr.decode_cf(months(0, 24)).copy(deep=True)
    rollout.tas[step:] = value
    options = {"only": "mean_climate", "require": limits, "report": False}
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        results = earthmark.evaluate({"Mine": rollout}, write(TRUTH, "truth.nc"), **options)
    assert np.isnan(results.scorecard.value.item()) == (step < 12)
    assert len(results.select("mean_climate", statistic="rms_xy", season="ann")) == 12 * (step > 11)
    if limits or step < 12:
        assert f"blew up, and is stable only before {date}" in results.breaches[0]
        assert LimitBreached in [warning.category for warning in caught]


@pytest.mark.parametrize("diagnostics", [["mean_climate"], ["mean_climate", "stability"]])
def test_a_run_that_blew_up_at_once_has_status_3_and_a_report(command, diagnostics):
    write(changed(TRUTH, "tas", np.inf), "run.nc"), write(TRUTH, "truth.nc")
    datasets = {
        "M": {"role": "model", "path": "run.nc"},
        "R": {"role": "reference", "path": "truth.nc"},
    }
    study = {"datasets": datasets, "diagnostics": diagnostics, "require": [RMS]}
    Path("study.yaml").write_text(json.dumps(study))
    status, printed = command("run", "study.yaml", "--out", "out")
    assert (status, "breach: M r1 blew up" in printed) == (3, True)
    assert "blew up" in Path("out/report/index.html").read_text()
    assert earthmark.Results.open("out").unscored == {"M": ["mean_climate"]}


@pytest.mark.parametrize("only", ["mean_climate", ()])
def test_nor_does_a_rollout_that_was_stopped_when_it_blew_up(only):
    rollout = climate(years=[2001], frequency="day").isel(time=slice(100))
    with pytest.raises(earthmark.EarthmarkError, match="no whole year in common"):
        score(rollout, TRUTH, only=only)
    rollout.tas[0, 3, 3], rollout.tas[1:] = 900, np.nan
    (breach,) = score(rollout, TRUTH, only=only).breaches
    assert "blew up, and is stable only before 2001-01-01" in breach


def test_wrong_units_are_not_called_a_blow_up():
    results = run(changed(TRUTH, "tas", TRUTH.tas - 273.15), require=[RMS])
    assert "would fit degC" in results.breaches[0]
    assert "blew up" not in " ".join([*results.breaches, notes(results)])


def test_a_blow_up_in_a_variable_that_is_not_scored_is_a_breach():
    model = TRUTH.assign(psl=climate("psl", range(2000, 2012)).psl)
    model.psl[100:] = np.nan
    (breach,) = run(model, diagnostics=["mean_climate"], period="2001", require=[RMS]).breaches
    assert "stable only before 2008-05" in breach


def test_a_share_of_stable_members_may_be_asked_for():
    members = TRUTH, blank(TRUTH, np.arange(144)[:, None, None] > 99)
    assert not run(*members, require=[STABLE | {"at_least": 0.5}]).breaches
    drift = {"diagnostic": "stability", "statistic": "drift", "at_most": 9}
    assert "r2 blew up" in run(*members, require=[drift]).breaches[0]


@pytest.mark.parametrize(
    ("settings", "said"),
    [
        ({"units": {"ta": "degC"}}, "`units` has ta, which matches nothing.*They have tas"),
        ({"names": {"Tas": "tas"}}, "`names` has Tas, which matches nothing.*They have tas"),
        ({"variables": ["tas", "pr"]}, "`variables` has pr, which matches nothing"),
        ({"member_dimension": "run"}, "unknown dimension 'run'"),
        ({"healpix": "ring"}, "`healpix` is set, but"),
        ({"step": "6hr"}, "`step` is 6hr, but the files' own dates give mon"),
        ({"grid_label": "gn"}, "unknown grid_label 'gn'"),
    ],
)
def test_a_setting_that_matches_nothing_is_an_error(settings, said):
    with pytest.raises(StudyError, match=said):
        run(TRUTH, settings=settings)
    with pytest.raises(StudyError, match=said):
        earthmark.open("run", **settings)


@pytest.mark.parametrize(
    ("settings", "said"),
    [
        ({"variables": ["tas", "ua-200"]}, "no model has ua-200, only tas"),
        ({"against": "truth"}, "uses no reference"),
        ({"period": "1950-1960"}, "no model has dated steps in the period"),
    ],
)
def test_so_is_one_of_stability(settings, said):
    with pytest.raises(StudyError, match=said):
        run(TRUTH, diagnostics={"stability": settings})


def test_so_is_a_name_in_select():
    results = score(TRUTH, TRUTH)
    assert len(results.select("mean_climate", region="NHEX", statistic="rms_xy", start=2000)) == 17
    for diagnostic, allowed, nearest in (
        ("mean_clim", {}, "mean_climate"),
        ("mean_climate", {"regions": "NHEX"}, "region"),
        ("mean_climate", {"season": ["ann", "DJF"]}, "djf"),
    ):
        with pytest.raises(StudyError, match=f"Did you mean '{nearest}'"):
            results.select(diagnostic, **allowed)
