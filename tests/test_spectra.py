import functools

import numpy as np
import pytest
import xarray as xr
from astropy_healpix import HEALPix
from builders import changed, climate, notes, row, score, write
from scipy import special

import earthmark
from earthmark.errors import Unsuitable
from earthmark.grids import Grid, lat_bounds, lon_bounds, regrid, regrid_values
from earthmark.pipelines import harmonics
from earthmark.pipelines.damping import KM_PER_DEGREE, restore
from earthmark.pipelines.diagnostics.spatial_spectra import DAYS, spatial_power, spatial_spectra

YEAR = xr.date_range("2001", periods=365, calendar="noleap", use_cftime=True)
TIME = YEAR[np.isin(YEAR.day, DAYS)]
REGIONS = "60S60N", "20N60N", "20S20N", "60S20S"
EQUATOR = 40030.2
GRID = Grid.regular(2)


def rows(lat, columns, first_lon=0):
    lon = first_lon + 360 * np.arange(columns) / columns
    return Grid(lat, lon, lat_bounds(lat), lon_bounds(lon))


def gaussian(count):
    return rows(np.degrees(np.arcsin(special.roots_legendre(count)[0])), 2 * count)


def field(values, grid=GRID):
    values = np.broadcast_to(values, (TIME.size, *grid.shape)).astype("f4")
    maps = xr.DataArray(values, {"time": TIME}, ("time", "lat", "lon"), "tas")
    return maps.assign_coords(grid.coords)


@functools.cache
def legendre(grid, last, means=False):
    """SciPy's functions as (order, degree, row), with a mean square of 1 on the sphere."""
    nodes, weights = special.roots_legendre(3 if means else 1)
    table = []
    for lat, bounds in zip(grid.lat, grid.lat_bounds, strict=True):
        at = np.radians(90 - (bounds.mean() + np.ptp(bounds) / 2 * nodes if means else lat + nodes))
        values = special.sph_legendre_p_all(last, last, at)[0, :, : last + 1]
        table.append(np.average(values, -1, weights * np.sin(at) if means else None))
    table = np.sqrt(4 * np.pi) * np.transpose(table)
    return np.where(abs(table) < 1e-12, 0, table).astype("f4")


def synthesise(amplitudes, grid, means=False):
    """Maps from amplitudes of (order, cosine or sine, map, degree)."""
    m = np.arange(len(amplitudes))[:, None]
    waves = np.stack([np.cos(m * np.radians(grid.lon)), np.sin(m * np.radians(grid.lon))], 1)
    waves *= (np.where(m, np.sqrt(2), 1) * np.sinc(means * m / grid.lon.size))[..., None]
    by_row = amplitudes @ legendre(grid, len(m) - 1, means)[:, None]
    return np.tensordot(by_row, waves.astype("f4"), ((0, 1), (0, 1)))


@functools.cache
def draws(seed):
    return np.random.default_rng(seed).standard_normal((128, 2, TIME.size, 128), "f4")


def weather(slope=3, gain=None, grid=GRID, last=89, means=False, seed=0):
    """Variance per degree falls as l^-slope, times `gain` of the wavelength in km."""
    degrees = np.arange(last + 1)
    squares = degrees * (degrees + 1) + 1e-9
    power = 1000 * (1 + squares / 64) ** (-slope / 2) / (2 * degrees + 1) / 64
    power *= gain(EQUATOR / np.sqrt(squares)) if gain else 1
    amplitudes = draws(seed)[: last + 1, ..., : last + 1] * np.sqrt(power).astype("f4")
    return field(280 + synthesise(amplitudes, grid, means), grid)


def band(shortest, longest):
    return lambda km: np.where((km >= shortest) & (km < longest), 0.65, 1)


def blur(km):
    """It halves the power at 800 km."""
    return 0.5 ** ((800 / km) ** 2)


def holed(maps):
    """With a gap that no tile reaches, and that is too large to fill."""
    return maps.where(maps.lat > -60)


@functools.cache
def truth(slope=3):
    """Cell means at 1.25°."""
    return power(weather(slope, grid=Grid.regular(1.25), last=127, means=True))


def power(maps):
    return spatial_power(maps).compute(scheduler="synchronous") if "lat" in maps.dims else maps


def compare(model, reference, region="60S60N"):
    scores = spatial_spectra(power(model), power(reference))
    return {m.statistic: m.value for m in scores.metrics if m.region == region}, scores


@pytest.mark.parametrize(
    "grid",
    [
        Grid.regular(5),
        gaussian(32),
        gaussian(33),
        rows(np.linspace(-90, 90, 37), 72),
        rows(np.linspace(-90, 90, 36), 48, 1.7),
        rows(np.linspace(-85, 85, 35), 75),
        rows(np.linspace(-85, 90, 36), 72),
    ],
    ids=str,
)
def test_the_transform_is_exact_to_the_last_degree(grid):
    assert harmonics.is_global(grid)
    count = harmonics.last_degree(grid) + 1
    amplitudes = draws(0)[:count, :, :3, :count] * np.tri(count, dtype="f4").T[:, None, None]
    amplitudes[0, 1] = 0
    waves = harmonics.zonal_waves(synthesise(amplitudes, grid))
    found = harmonics.variances(waves, grid, [slice(0, 3)], [(0, 90)])
    assert found.by_degree[0] == pytest.approx((amplitudes**2).sum((0, 1, 2)), rel=1e-4)
    assert found.remainder.max() < 1e-6


def test_a_regions_variance_is_that_of_the_band_passed_maps():
    """The weather has a pattern that the two hemispheres do not share."""
    grid, degrees = Grid.regular(5), np.arange(36)
    lopsided = draws(0)[:36, ..., :36] + np.roll(draws(0)[:36, ..., :36], 1, -1)
    sides = lopsided, draws(1)[:36, ..., :36]
    _, scores = compare(*(field(synthesise(side, grid), grid) for side in sides))
    found = {m.region: m.value for m in scores.metrics if m.statistic == "small_scale_ratio"}
    passed = [synthesise(side * (degrees // 12 == 1), grid) for side in sides]
    by_row = [x.reshape(12, 6, *grid.shape).var(1).mean((0, 2)) * grid.areas[:, 0] for x in passed]
    for region, limits in zip(REGIONS, [(-60, 60), (20, 60), (-20, 20), (-60, -20)], strict=True):
        m, o = (x[(grid.lat > limits[0]) & (grid.lat < limits[1])].sum() for x in by_row)
        assert found[region] == pytest.approx(m / o, rel=1e-3)
    assert found["20N60N"] > 2 * found["60S20S"]


@pytest.mark.parametrize("slope", [1, 3, 5])
@pytest.mark.parametrize(
    ("name", "limits"), [("ratio_1000-2000km", (1000, 2000)), ("small_scale_ratio", (667, 1334))]
)
def test_a_planted_band_ratio_is_recovered_in_every_region(name, limits, slope):
    _, scores = compare(weather(slope, band(*limits)), weather(slope))
    found = {m.region: m.value for m in scores.metrics if m.statistic == name}
    assert found == pytest.approx(dict.fromkeys(REGIONS, 0.65), abs=1e-3)


@pytest.mark.parametrize("slope", [1, 5])
@pytest.mark.parametrize("gap", ["cell", "pole row", "cap", "scattered", "moving"])
def test_small_and_polar_gaps_leave_a_planted_band_ratio(gap, slope):
    lat, lon, rng = GRID.lat[:, None], GRID.lon, np.random.default_rng(0)
    blank = {
        "cell": (lat == 85) & (lon == lon[5]),
        "pole row": lat == -89,
        "cap": lat < -72 + 5 * np.sin(np.radians(lon) + rng.normal(0, 0.2, (TIME.size, 1, 1))),
        "scattered": rng.random(GRID.shape) < 0.003,
        "moving": rng.random((TIME.size, *GRID.shape)) < 5e-5,
    }[gap]
    model = weather(slope, band(1000, 2000)).where(field(blank) == 0)
    _, scores = compare(model, weather(slope))
    for name, expected in ("ratio_1000-2000km", 0.65), ("grid_scale_ratio_total", 1):
        found = [m.value for m in scores.metrics if m.statistic == name]
        assert found == pytest.approx([expected] * 4, rel=0.012)


def test_the_curve_is_the_variance_per_unit_of_log_wavelength():
    curve = compare(weather(1), weather(1))[1].fields.model_spectrum.sel(region="60S60N")
    degrees = EQUATOR / curve.wavelength.values
    expected = 1000 / 64 * degrees * (1 + degrees**2 / 64) ** -0.5
    assert curve.values == pytest.approx(expected, rel=0.05)


@pytest.mark.parametrize("slope", [1, 3, 5])
def test_a_planted_blur_is_the_effective_resolution(slope):
    found, _ = compare(weather(slope, blur), weather(slope))
    assert found["effective_resolution"] == pytest.approx(800, rel=0.02)
    assert found["grid_scale_ratio"] < 0.35 < found["small_scale_ratio"]
    assert "ratio_500-1000km" not in found  # which is under three cells
    found, _ = compare(holed(weather(slope, blur)), weather(slope))
    assert found["effective_resolution"] == pytest.approx(800, rel=0.12)


def test_blurring_in_one_zone_shows_in_its_region():
    sharp = weather()
    blurred = sharp.where(sharp.lat < 20, weather(gain=band(0, 3000)))
    _, scores = compare(blurred, sharp)
    found = [m.value for m in scores.metrics if m.statistic == "small_scale_ratio"]
    assert found[1:] == pytest.approx([0.65, 1, 1], abs=0.03)


@pytest.mark.parametrize("slope", [1, 5])
@pytest.mark.parametrize(
    ("grid", "last", "means"),
    [
        (gaussian(96), 63, False),
        (gaussian(64), 63, False),
        (gaussian(48), 30, False),
        (rows(np.linspace(-90, 90, 73), 144), 71, False),
        (Grid.regular(2.5), 127, True),
        (gaussian(64), 127, True),
    ],
    ids=["T63", "TL63", "T30", "points", "means", "Gaussian means"],
)
def test_points_and_means_on_another_grid_read_their_true_ratio(grid, last, means, slope):
    model = weather(slope, grid=grid, last=last, means=means)
    found, scores = compare(model, truth(slope))
    assert found["small_scale_ratio"] == pytest.approx(1, abs=0.015)
    assert f"values are taken as {'cell means' if means else 'point samples'}" in scores.notes[0]
    weak, _ = compare(model.copy(data=model * np.sqrt(0.65)), truth(slope))
    assert weak["small_scale_ratio"] == pytest.approx(0.65, abs=0.01)


def test_points_that_are_not_truncated_are_told_from_means():
    found, scores = compare(weather(grid=Grid.regular(2.5), last=127, seed=1), truth())
    assert found["small_scale_ratio"] == pytest.approx(1, abs=0.03)
    assert "taken as point samples" in scores.notes[0]


@pytest.mark.parametrize(("grid", "means"), [(gaussian(96), False), (GRID, True)], ids=str)
def test_a_blur_on_another_grid_is_not_put_down_to_its_cells(grid, means):
    options = {"grid": grid, "last": 127 if means else 63, "means": means}
    blurred = weather(gain=blur, **options)
    expected = compare(blurred, weather(**options))[0]["small_scale_ratio"]
    assert compare(blurred, truth())[0]["small_scale_ratio"] == pytest.approx(expected, abs=0.01)
    assert expected < 0.65


def test_a_slight_blur_on_the_references_grid_is_not_put_down_to_its_cells():
    points, means = (weather(last=127, means=means) for means in (False, True))
    assert compare(means, points)[0]["small_scale_ratio"] == pytest.approx(0.87, abs=0.02)


@pytest.mark.parametrize("slope", [3, 5])
@pytest.mark.parametrize(("last", "south"), [(42, -90), (63, -90), (42, -66)])
def test_a_rounded_spectral_model_holds_points_on_the_references_grid(last, south, slope):
    means = power(weather(slope, grid=gaussian(64), last=127, means=True))
    model = weather(slope, grid=gaussian(64), last=last)
    model = model.where(model.lat > south)
    for share in 1, 0.87:
        found, _ = compare(model.copy(data=model * np.sqrt(share)).round(2), means)
        assert found["small_scale_ratio"] == pytest.approx(share, abs=0.012)


@pytest.mark.parametrize("last", [42, 127])
def test_means_of_a_steep_spectrum_are_not_taken_for_points(last):
    means = weather(5, grid=gaussian(64), last=last, means=True).round(2)
    found, scores = compare(means, truth(5))
    assert found["small_scale_ratio"] == pytest.approx(1, abs=0.005)
    assert "values are taken as cell means" in scores.notes[0]
    if last == 127:
        points = weather(5, grid=gaussian(64), last=42).round(2)
        assert compare(means, points)[0]["small_scale_ratio"] == pytest.approx(1, abs=0.005)


def test_a_truncation_is_a_fault_only_in_a_model_whose_grid_holds_more():
    truncated = weather(last=42)
    found, scores = compare(truncated, weather())
    assert found["small_scale_ratio"] < 0.75
    assert scores.fields.model_ratio.min() == pytest.approx(0.1)
    found, scores = compare(weather(), truncated)
    assert found["small_scale_ratio"] == pytest.approx(1, abs=1e-3)
    assert "truncated at 942 km" in scores.notes[0]
    found, _ = compare(weather(), truncated.where(truncated.lat > -70))
    assert found["small_scale_ratio"] == pytest.approx(1, abs=0.015)
    assert compare(weather(last=42, seed=1), truncated)[0]["grid_scale_ratio"] == 1


@pytest.mark.parametrize("gaps", [False, True])
@pytest.mark.parametrize("pattern", [(1, 1), (1, 0), (0, 1)], ids=["board", "rows", "columns"])
def test_noise_shows_at_the_grid_scale_alone(pattern, gaps):
    noise = 5 * (-1) ** np.tensordot(pattern, np.indices(GRID.shape), 1)
    flicker = np.random.default_rng(1).normal(size=(TIME.size, 1, 1))
    sound = holed(weather()) if gaps else weather()
    reference = power(sound)
    moving, _ = compare(sound + field(flicker * noise), reference)
    assert moving["grid_scale_ratio"] > 3
    assert moving["small_scale_ratio"] == pytest.approx(1, abs=0.01)
    fixed, _ = compare(sound + field(noise), reference)
    assert fixed["grid_scale_ratio"] == pytest.approx(1, abs=1e-3)
    assert fixed["grid_scale_ratio_total"] > 3
    assert compare(sound + field(noise), truth())[0]["grid_scale_ratio_total"] > 3


@pytest.mark.parametrize("gaps", [False, True])
@pytest.mark.parametrize("slope", [1, 3, 5])
def test_the_same_weather_on_a_coarser_grid_is_not_blurred(slope, gaps):
    coarse = weather(slope, grid=Grid.regular(3), last=127, means=True)
    found, scores = compare(holed(coarse) if gaps else coarse, truth(slope))
    assert found["small_scale_ratio"] == pytest.approx(1, abs=0.04 if gaps else 0.02)
    assert np.isnan(found["effective_resolution"])
    assert "no effective resolution" in scores.notes[-1]


@pytest.mark.parametrize("count", [384, 450, 512, 720])
def test_regridding_is_undone(count):
    def waves(grid):
        y, x = np.radians(grid.lat)[:, None], np.radians(grid.lon)
        return (100 * np.cos(5 * y + 7 * x) + np.cos(150 * y - 200 * x))[None].astype("f4")

    source, stored = rows(np.linspace(-90, 90, count + 1), 2 * count), Grid.regular(0.5)
    ingested = regrid_values(waves(source), source, stored)
    assert abs(ingested - waves(stored))[:, 60:-60].max() > 0.25
    assert abs(restore(ingested, source, stored) - waves(stored))[:, 60:-60].max() < 0.01


@pytest.mark.parametrize("step", [0.47, 0.35, 0.25])
def test_a_perfect_model_that_ingest_regrids_reads_one(step):
    """A region of one tile, whose k⁻⁵ spectrum would show any false short wave."""
    k = np.arange(1, 101)[:, None] * 2 * np.pi / 120
    amplitudes = draws(0)[:100, 0, :, :100].swapaxes(0, 1) / (k**2 + k.T**2 + 0.02) ** 1.5 / 100
    phases = np.random.default_rng(0).uniform(0, 2 * np.pi, k.shape)

    def dataset(step):
        x = np.arange(-24 + step / 2, 24, step)
        waves = np.cos(k * x + phases) * np.sinc(k * step / (2 * np.pi))
        coords = {"time": TIME, "lat": x, "lon": x + 100}
        maps = xr.DataArray(280 + waves.T @ amplitudes @ waves, coords, attrs={"units": "K"})
        return maps.astype("f4").reindex(time=YEAR, method="nearest").to_dataset(name="tas")

    found = score(dataset(step), dataset(0.5), only="spatial_spectra").metrics
    ratios = found[found.statistic.str.contains("ratio") & (found.region == "20S20N")]
    assert len(ratios) >= 5
    assert ratios.value.values == pytest.approx(1, abs=0.02)


@pytest.mark.parametrize(("region", "lat"), [("20S20N", 0), ("20N60N", 40)])
def test_a_planted_wave_in_a_tile_has_its_wavelength_and_variance(region, lat):
    phase = np.random.default_rng(0).uniform(0, 2 * np.pi, (TIME.size, 1, 1))
    north, east = 4 / 40, 3 / 40  # cycles per degree
    wave = 3 * np.cos(2 * np.pi * (north * GRID.lat[:, None] + east * GRID.lon) + phase)
    cell_means = field(280 + wave * np.sinc(2 * north) * np.sinc(2 * east))
    spectrum = compare(holed(cell_means), weather())[1].fields.model_spectrum.sel(region=region)
    per_ring = spectrum * spectrum.wavelength / (40 * KM_PER_DEGREE)  # d ln k = 1/k
    assert per_ring.sum() == pytest.approx(3**2 / 2, rel=0.07)
    centre = 1 / np.average(1 / spectrum.wavelength, weights=per_ring)
    expected = KM_PER_DEGREE / np.hypot(north, east / np.cos(np.radians(lat)))
    assert centre == pytest.approx(expected, rel=0.03)


def test_masked_cells_add_no_power_and_leave_both_sides():
    stormy = 280 + (weather() - 280) * (1 + 3 * np.exp(-(((weather().lon - 90) / 15) ** 2)))
    stormy.name = "tas"
    mountain = (abs(stormy.lon - 90) < 10) & (abs(stormy.lat - 30) < 10)
    found, scores = compare(stormy.where(~mountain), stormy, "60S60N")
    assert [v for name, v in found.items() if "ratio" in name] == pytest.approx([1] * 4)
    assert "86 of 90 tiles" in scores.notes[0]


@pytest.mark.parametrize("gaps", [False, True])
def test_missing_days_do_not_lower_the_power(gaps):
    whole = holed(weather()) if gaps else weather()
    found, scores = compare(whole.where(TIME.day[:, None, None] > 15), whole)
    assert [v for name, v in found.items() if "ratio" in name] == pytest.approx([1] * 4, abs=0.02)
    assert ("tiles" in scores.notes[0]) == gaps


def test_a_region_is_scored_on_the_tiles_that_it_fills():
    atlantic = weather().sel(lat=slice(15, 65), lon=(GRID.lon < 25) | (GRID.lon > 315))
    found, scores = compare(atlantic, weather(), "20N60N")
    assert found["grid_scale_ratio"] == pytest.approx(1)
    assert "2 of 90 tiles" in scores.notes[0]
    assert list(scores.fields.region) == ["60S60N", "20N60N"]


def test_chunks_with_no_sampled_day_change_nothing():
    time = xr.date_range("2000", periods=366, use_cftime=True)
    values = np.random.default_rng(0).normal(280, 1, (366, 36, 72)).astype("f4")
    grid = Grid.regular(5)
    days = xr.DataArray(values, {"time": time, "lat": grid.lat, "lon": grid.lon}, name="tas")
    chunked = days.chunk(time=(2, 1, 3, 200, 158, 2), lon=50)
    xr.testing.assert_equal(spatial_power(chunked), spatial_power(days[np.isin(time.day, DAYS)]))


def test_unsuitable_data_are_refused():
    with pytest.raises(Unsuitable, match="a tile of 40°"):
        compare(weather().sel(lat=slice(30, 70)), weather())
    with pytest.raises(Unsuitable, match="are 10°"):
        compare(regrid(weather(), Grid.regular(10)), weather())
    with pytest.raises(Unsuitable, match="no weather"):
        compare(weather(), field(weather().values[0]))


def test_weak_weather_on_a_level_is_recovered_from_files():
    grid = Grid.regular(5)
    truth = climate(
        "ua", range(2000, 2005), "360_day", "day", lat=grid.lat, lon=grid.lon, levels=[850]
    )
    strength = 0.6 + 0.01 * np.repeat([-1, 2, -2, 1, 0], 360)[:, None, None, None]
    results = score(changed(truth, "ua", strength * truth.ua), truth, only="spatial_spectra")
    found = row(results, "small_scale_ratio", "60S60N", variable="ua-850")
    assert found.value == pytest.approx(0.36, abs=0.002)
    assert (found.low, found.high) == pytest.approx((0.337, 0.385), abs=0.003)
    assert "under half of the reference's power even at 2224 km" in notes(results)


@pytest.mark.parametrize("slope", [1, 3])
def test_the_same_weather_on_a_mesh_is_not_blurred(slope):
    """HEALPix cells of 1.8°, as means of 16 smaller ones each, which are read as 1.25°."""
    fine = weather(slope, grid=Grid.regular(0.5), last=127)
    lon, lat = (x.deg for x in HEALPix(128, "nested").healpix_to_lonlat(np.arange(12 * 128**2)))
    points = fine.values[:, (2 * (lat + 90)).astype(int), (2 * lon).astype(int)]
    cells = points.reshape(TIME.size, -1, 16).mean(-1)
    mesh = xr.DataArray(cells, {"time": TIME}, ("time", "cell"), attrs={"units": "K"})
    write(mesh.reindex(time=YEAR, method="nearest").to_dataset(name="tas"), "mesh.nc")
    found, scores = compare(earthmark.open("mesh.nc", healpix="nested").tas, truth(slope))
    assert found["small_scale_ratio"] == pytest.approx(1, abs=0.02)
    assert "on a mesh" in " ".join(scores.notes)
