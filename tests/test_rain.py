"""The diagnostics of daily rain, on planted signals."""

import numpy as np
import pytest
import xarray as xr
from builders import changed, climate, notes, row, score, write
from scipy import signal

import earthmark
from earthmark.grids import Grid
from earthmark.pipelines.diagnostics import mjo, monsoon_domain, monsoon_onset, precip_variability
from earthmark.pipelines.diagnostics.monsoon_onset import pentad_means
from earthmark.pipelines.diagnostics.precip_variability import GRID
from earthmark.pipelines.time_spectra import power_at, welch
from earthmark.regions import Box, is_land

COARSE = Grid.regular(5)


def rain(signal, years=range(2001, 2005), grid=COARSE, **options):
    """`signal(days, dates)` in mm/day, for days (time, 1, 1) since the start."""
    options = {"frequency": "day", "lat": grid.lat, "lon": grid.lon} | options
    dataset = climate("pr", years, **options)
    days = (dataset.time.values - dataset.time_bnds.values[0, 0])[:, None, None]
    return changed(dataset, "pr", signal(days, xr.decode_cf(dataset).time.dt) / 86400)


def wave(east, west):
    def travelling(days, _):
        phase = 2 * np.pi * days / 47
        return (
            5
            + east * np.cos(2 * np.radians(COARSE.lon) - phase)
            + west * np.cos(2 * np.radians(COARSE.lon) + phase)
        )

    return travelling


def test_mjo_powers_go_with_the_squared_amplitudes():
    model = rain(wave(2, 1), calendar="360_day")
    model.pr[400] = np.nan
    results = score(model, rain(wave(1, 1), calendar="360_day"), only="mjo")
    for season in ("ndjfma", "mjjaso"):
        assert row(results, "east_west_power_ratio", "tropics", season).value == pytest.approx(
            4, rel=0.01
        )
        assert row(
            results, "east_power_normalized_by_observation", "tropics", season
        ).value == pytest.approx(4, rel=0.01)
        assert row(
            results, "east_west_power_ratio", "tropics", season, dataset="truth"
        ).value == pytest.approx(1)
    assert "gaps on 1 days are filled" in notes(results)


@pytest.mark.parametrize(("first_month", "leap_pentad"), [(1, 11), (7, 48)])
def test_the_pentad_of_29_february_has_six_days(first_month, leap_pentad):
    dates = xr.date_range("2003-01-01", "2005-12-31", use_cftime=True)
    series = xr.DataArray(
        6.0 * (dates.strftime("%m-%d") == "02-29") + (dates.strftime("%m-%d") == "03-03") * 5,
        {"time": dates},
    )
    pentads = pentad_means(series, first_month)
    assert pentads.shape == (3 - (first_month > 1), 73)
    assert pentads[:, leap_pentad].sum() == 1
    np.testing.assert_array_equal(pentads[:, leap_pentad + 1], 1)


@pytest.mark.parametrize("calendar", ["standard", "360_day"])
def test_a_wet_season_has_its_onset_and_decay(calendar):
    def summer(first):
        return lambda _, dates: (
            0.001 + 10 * np.isin(dates.month, range(first, first + 4))[:, None, None]
        )

    results = score(rain(summer(7), calendar=calendar), rain(summer(6)), only="monsoon_onset")
    # A fifth of 1 June to 30 September has passed on 25 June, which is in pentad 35.
    assert row(results, "onset_index", "AIR", dataset="truth").value == 35
    assert row(results, "onset_index", "AIR").value == pytest.approx(41, abs=1)
    assert row(results, "slope", "Sahel").value == pytest.approx(5 / 123, rel=0.03)


def test_land_regions_weigh_cells_by_the_datasets_own_land_fraction():
    west = COARSE.lon < 75
    series = rain(
        lambda _, dates: 0.5 + 10.0 * (dates.month.values[:, None, None] == np.where(west, 3, 9))
    )
    onsets = []
    for land in (west, ~west):
        fraction = (
            ("lat", "lon"),
            np.broadcast_to(np.where(land, 100.0, 2), COARSE.shape),
            {"units": "%"},
        )
        results = score(series.assign(sftlf=fraction), series, only="monsoon_onset")
        onsets.append(row(results, "onset_index", "AIR").value)
    assert onsets[0] < 18 < 35 < onsets[1]


def test_monsoon_domains_count_hits_misses_and_false_alarms():
    def monsoon(west):
        cells = np.outer(abs(COARSE.lat - 15) < 10, (COARSE.lon > west) & (COARSE.lon < west + 40))
        return rain(
            lambda _, dates: 1 + 6 * cells * np.isin(dates.month, range(5, 10))[:, None, None],
            frequency="mon",
        )

    results = score(monsoon(80), monsoon(70), only="monsoon_domain")
    assert row(results, "threat_score", "ASM").value == pytest.approx(30 / 50)


@pytest.mark.parametrize("length", [200, 365])
def test_welch_over_several_segments_is_scipys(length):
    series = np.random.default_rng(0).exponential(size=(1000, 3))
    _, expected = signal.welch(series, nperseg=length, scaling="spectrum", axis=0)
    np.testing.assert_allclose(welch(series, length), expected)
    np.testing.assert_allclose(power_at(series, length, 7), expected[7])


def test_an_annual_cycle_over_land_in_a_record_of_three_segments():
    tropics = GRID.take_rows(abs(GRID.lat) < 30)

    def cycle(amplitude):
        return rain(
            lambda days, _: 5 + amplitude * np.cos(2 * np.pi * days / 365),
            range(1981, 2001),
            tropics,
            calendar="noleap",
        )

    results = score(cycle(np.where(is_land(tropics), 4, 1)), cycle(2), only="precip_variability")
    assert row(results, "forced_annual_power", "Land_30S30N").value == pytest.approx(
        4**2 / 2, rel=1e-4
    )
    assert row(results, "forced_annual_ratio", "Ocean_30S30N").value == pytest.approx(
        1 / 4, rel=1e-4
    )
    assert row(results, "unforced_interannual_power", "Total_30S30N").value < 1e-9
    assert "Total_50S50N" not in set(results.metrics.region)


def test_short_records_share_one_segment_length_and_three_hourly_rain_has_a_diurnal_cycle():
    def diurnal(name, amplitude, calendar):
        cycle = rain(
            lambda days, _: 5 + amplitude * np.cos(2 * np.pi * days),
            range(2001, 2004),
            Grid.regular(30),
            frequency="3hr",
            calendar=calendar,
        )
        return write(cycle, f"{name}.nc")

    datasets = {
        "model": {"role": "model", "path": diurnal("model", 3, "360_day")},
        "truth": {"role": "reference", "path": diurnal("truth", 1, "standard")},
    }
    results = earthmark.run(
        {"datasets": datasets, "diagnostics": [{"precip_variability": {"frequency": "3hr"}}]},
        report=False,
    )
    assert row(results, "forced_diurnal_ratio", "Total_90S90N").value == pytest.approx(9, rel=1e-4)
    assert "segments of 1080 days" in notes(results)


def test_a_missing_day_is_filled_and_not_closed_up():
    whole = rain(
        lambda days, _: 5 + np.cos(2 * np.pi * days / 50) + np.cos(2 * np.pi * days / 365.25),
        grid=Grid.regular(30),
    )
    results = score(whole.drop_isel(time=[0, 500, 501]), whole, only="precip_variability")
    for band in ("forced_annual", "unforced_sub-seasonal"):
        assert row(results, f"{band}_ratio", "Total_50S50N").value == pytest.approx(1, abs=0.01)


@pytest.mark.parametrize("diagnostic", ["mjo", "precip_variability"])
@pytest.mark.parametrize("days", [slice(300, 320), slice(None, None, 7)])
def test_long_or_many_gaps_are_not_filled(diagnostic, days):
    whole = rain(wave(1, 1))
    holed = whole.copy(deep=True)
    holed.pr[days, abs(COARSE.lat) < 30] = np.nan
    try:
        regions = set(score(holed, whole, only=diagnostic).metrics.region)
    except earthmark.EarthmarkError:
        regions = set()
    assert not regions & {"tropics", "Total_30S30N", "Total_50S50N"}
    assert ("Total_30N50N" in regions) == (diagnostic == "precip_variability")


def test_a_sliver_does_not_stand_for_a_region():
    whole = rain(wave(1, 1))
    results = score(whole, whole.assign(pr=whole.pr.where(whole.lat < 10)), only="monsoon_onset")
    assert set(results.metrics.region) == {"AUS", "GoG", "SAmo"}
    with pytest.raises(earthmark.EarthmarkError, match="all around 10°S-10°N"):
        score(whole.sel(lat=slice(0, 90)), whole, only="mjo")
    with pytest.raises(earthmark.EarthmarkError, match="in every monsoon region"):
        score(whole.sel(lat=slice(50, 90)), whole, only="monsoon_onset")


def called(module, model, reference):
    """The model's numbers and the reference's own, by region, season and statistic."""
    sides = (earthmark.open(write(x, f"{n}.nc")) for n, x in enumerate((model, reference)))
    metrics = module.DIAGNOSTIC(*sides, "pr").metrics
    return [{m[:3]: m.value for m in metrics if m.of_reference == own} for own in (False, True)]


def showers(years, grid, seed=0, **options):
    dataset = rain(lambda *_: 0, range(2001, 2001 + years), grid, **options)
    values = np.random.default_rng(seed).exponential(4 / 86400, dataset.pr.shape)
    return changed(dataset, "pr", values)


def blank(dataset, south, north, west=0, east=360):
    inside = Box(south, north, west, east).mask(Grid.of(dataset))
    return changed(dataset, "pr", np.where(inside, np.nan, dataset.pr))


def test_mjo_power_does_not_depend_on_the_length_of_the_record():
    """Waves that change sign each year have no mean over the years, and so keep all their power.

    Two years of weather would keep half of it, and four three quarters, which EOR makes good.
    """

    def alternating(years):
        def waves(days, _):
            return 5 + (-1) ** (days // 365) * (wave(1, 0)(days % 365, _) - 5)

        return rain(waves, range(2001, 2001 + years), calendar="noleap")

    ours, theirs = called(mjo, alternating(2), alternating(4))
    assert ours["tropics", "mjjaso", "east_power"] == pytest.approx(
        theirs["tropics", "mjjaso", "east_power"], rel=1e-4
    )
    assert ours["tropics", "mjjaso", mjo.EOR] == pytest.approx((3 / 4) / (1 / 2), rel=1e-4)


def test_unforced_power_does_not_depend_on_the_length_of_the_record():
    belt = GRID.take_rows(abs(GRID.lat - 40) < 10)
    ours, _ = called(precip_variability, showers(3, belt), showers(6, belt, seed=1))
    for band in ("interannual", "seasonal-annual", "sub-seasonal", "synoptic"):
        found = ours["Total_30N50N", "ann", f"unforced_{band}_ratio"]
        assert found == pytest.approx(1, abs=0.04), band


def test_a_year_of_360_days_has_the_same_annual_and_semi_annual_power():
    def seasons(calendar, year):
        def cycle(days, _):
            return 5 + 2 * np.cos(2 * np.pi * days / year) + np.cos(4 * np.pi * days / year)

        belt = Grid.regular(10).take_rows(abs(Grid.regular(10).lat - 40) < 10)
        return rain(cycle, range(2001, 2007), belt, calendar=calendar)

    ours, _ = called(precip_variability, seasons("360_day", 360), seasons("noleap", 365))
    for band, power in (("annual", 2), ("semi-annual", 0.5)):
        # In six years each harmonic still leaks 0.2 % into the other.
        assert ours["Total_30N50N", "ann", f"forced_{band}_ratio"] == pytest.approx(1, abs=3e-3)
        assert ours["Total_30N50N", "ann", f"forced_{band}_power"] == pytest.approx(power, rel=1e-3)


def test_a_blank_where_it_rains_most_does_not_move_the_ratios_of_power():
    whole = showers(3, COARSE.take_rows(abs(COARSE.lat - 40) < 10))
    whole.pr[..., :4] *= 5
    ours, _ = called(precip_variability, whole, blank(whole, 30, 50, 0, 20))
    for band in ("forced_annual", "unforced_synoptic"):
        assert ours["Total_30N50N", "ann", f"{band}_ratio"] == pytest.approx(1, rel=1e-5)


def test_a_blank_row_does_not_move_the_power_of_the_mjo():
    whole = showers(2, mjo.BELT)
    holed = blank(whole, 0, 2.5, 60, 300)
    ours, theirs = called(mjo, whole, holed)
    assert ours.pop(("tropics", "mjjaso", mjo.EOR)) == pytest.approx(1)
    assert {place: ours[place] for place in theirs} == pytest.approx(theirs)
    ours, theirs = called(mjo, holed, whole)
    assert ours == pytest.approx({("tropics", season, mjo.EOR): 1 for season in mjo.FIRST_MONTHS})
    assert not theirs


@pytest.mark.parametrize("east", [65, 120])
def test_a_few_blank_cells_keep_the_mjo_ratio_and_more_keep_its_power(east):
    model = blank(rain(wave(2, 1), range(2001, 2004)), 0, 5, 60, east)
    ours, theirs = called(mjo, model, rain(wave(1, 1), range(2001, 2004)))
    assert ours["tropics", "ndjfma", mjo.EOR] == pytest.approx(4, rel=0.01)
    ratio = "tropics", "ndjfma", "east_west_power_ratio"
    if east == 65:
        assert (ours[ratio], theirs[ratio]) == pytest.approx((4, 1), rel=0.01)
    else:
        assert ratio not in ours


def test_a_blank_does_not_move_a_monsoon():
    """The east of India has its rain in March, and the rest in September."""
    whole = rain(
        lambda _, dates: (
            0.5
            + np.where(COARSE.lon > 80, 100.0, 10)
            * (dates.month.values[:, None, None] == np.where(COARSE.lon > 80, 3, 9))
        ),
        range(2001, 2003),
    )
    holed = blank(whole, 20, 25, 80, 85)
    ours, theirs = called(monsoon_onset, whole, holed)
    assert ours == pytest.approx(theirs)
    assert np.isfinite(ours["AIR", "ann", "slope"])
    ours, _ = called(monsoon_onset, holed, whole)
    assert {region for region, *_ in ours} == set(monsoon_onset.MONSOONS) - {"AIR"}


def test_a_blank_does_not_move_a_monsoon_domain():
    whole = showers(1, COARSE, frequency="mon")
    ours, _ = called(monsoon_domain, whole, blank(whole, 0, 30, 60, 120))
    assert (ours["ASM", "ann", "threat_score"], ours["ASM", "ann", "rmsn"]) == (1, 0)
