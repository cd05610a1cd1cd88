"""Two sides' spatial spectra, made alike: one method, the same scales, and no cell's damping."""

import itertools
from dataclasses import replace

import numpy as np
import xarray as xr

from earthmark.errors import Unsuitable
from earthmark.pipelines import jackknife
from earthmark.pipelines.damping import KM_PER_DEGREE, Cells
from earthmark.pipelines.spectra_global import GlobalSpectra, has_harmonics
from earthmark.pipelines.spectra_tiles import COARSEST, TileSpectra, shared_tiles
from earthmark.recipes.blocks import FINEST

RESOLVED = 3  # cells to a wavelength; shorter waves hold much that is aliased
LEVEL = 0.08  # a tilt that counts as none; the damping by the coarser side's cells gives 0.3

Spectra = GlobalSpectra | TileSpectra


def paired_spectra(*sides: xr.Dataset) -> tuple[Spectra, Spectra]:
    """Both sides' spectra by one method, guessing that only Gaussian grids hold points."""
    cells = [
        Cells(tuple(side.stored), tuple(side.source), bool(side.mesh), means=not side.gaussian)
        for side in sides
    ]
    height, width = np.max([each.spacing for each in cells], 0)
    if (spacing := max(height, width)) > COARSEST:
        raise Unsuitable(f"it needs cells of at most {COARSEST}°, and a side's are {spacing:.3g}°.")
    replicates = jackknife.leave_out(*(side.year.values for side in sides))
    kept = [np.vstack([np.ones(each.shape[1], bool), each]) for each in replicates]
    parts = zip(sides, kept, cells, strict=True)
    if all(map(has_harmonics, sides)):
        return _points_or_means(*(GlobalSpectra(*part, (height, width)) for part in parts))
    shared = shared_tiles(*sides)
    return _points_or_means(*(TileSpectra(*part, (height, width), shared) for part in parts))


def finest_resolved(model: Spectra, reference: Spectra) -> float:
    """3Δ, in km. A global grid too fine to be stored as it is counts as the finest that is."""
    least = KM_PER_DEGREE * FINEST if isinstance(model, GlobalSpectra) else 0
    return RESOLVED * max(model.cells.size, reference.cells.size, least)


def end_of_bands(model: Spectra, reference: Spectra) -> float:
    """Where the bands end, in km: at 3Δ, or at a truncation before it.

    The reference's truncation always counts. The model's does only where its grid was chosen to
    fit it, as SPEEDY's T30 on 96 columns: any earlier one is a loss of small scales.
    """
    finest = finest_resolved(model, reference)
    fitting = model.truncation if model.truncation < 1.1 * finest else 0
    return max(finest, fitting, reference.truncation)


def small_scales(model: Spectra, reference: Spectra) -> tuple[float, float]:
    shortest = end_of_bands(model, reference)
    return shortest, max(2 * finest_resolved(model, reference), 1.5 * shortest)


def on_one_grid(model: Spectra, reference: Spectra) -> bool:
    return np.allclose(model.cells.source, reference.cells.source, rtol=1e-3)


def _points_or_means(model: Spectra, reference: Spectra) -> tuple[Spectra, Spectra]:
    """The two sides, each taken to hold point samples or cell means. Files rarely say which.

    A sum of harmonics is points. Two sides on one grid are alike, unless just one is spectral,
    which is then points. Otherwise the first guess stands, unless it tilts the ratio of power
    across the small scales and another choice makes that level. The size of the ratio has no say.
    """
    one_grid = on_one_grid(model, reference)

    def points(side: Spectra) -> bool:
        return side.is_spectral if one_grid else side.holds_points

    def choices(side: Spectra, means: bool) -> list[Spectra]:
        kinds = [False] if points(side) else [means, not means]
        return [replace(side, cells=replace(side.cells, means=kind)) for kind in kinds]

    guesses = model.cells.means, reference.cells.means
    if one_grid:
        means = reference.cells.means and not (points(model) or points(reference))
        guesses = means, means
    pairs = list(itertools.product(choices(model, guesses[0]), choices(reference, guesses[1])))
    if one_grid and points(model) == points(reference):
        return pairs[0]
    tilts, errors = np.transpose([_tilt(*pair) for pair in pairs])
    best = np.argmin(abs(tilts))
    if abs(tilts[0]) > 2 * errors[0] and abs(tilts[best]) < LEVEL + min(errors[best], LEVEL):
        return pairs[best]
    return pairs[0]


def _tilt(model: Spectra, reference: Spectra) -> tuple[float, float]:
    """The slope of ln(ratio of power) on (3Δ / wavelength)² at small scales, and its error.

    Damping by a cell is nearly a straight line in these terms.
    """
    band = small_scales(model, reference)
    (wavelengths, m), (_, o) = model.waves(*band), reference.waves(*band)
    if wavelengths.size < 4 or min(m.min(), o.min()) <= 0:
        return np.nan, np.nan
    x = (finest_resolved(model, reference) / wavelengths) ** 2
    (slope, _), covariance = np.polyfit(x, np.log(m / o), 1, cov=True)
    return slope, np.sqrt(covariance[0, 0])
