"""How cells and regridding damp short waves, and how that is undone."""

import functools
from dataclasses import dataclass

import numpy as np
import xarray as xr
from scipy import sparse

from earthmark.grids import Floats, Grid, regrid_values

KM_PER_DEGREE = 111.195
REACH = 5  # cells on each side of the one that a stencil restores

Spacing = tuple[float, float]  # a cell's height and width, in degrees


@dataclass(frozen=True)
class Cells:
    """The cells of a side's stored grid, and those of its files."""

    stored: Spacing
    source: Spacing
    mesh: bool
    means: bool  # whether the files hold cell means, and not point samples

    @property
    def spacing(self) -> Spacing:
        """The larger of the two along each axis, which limits the waves that the side holds."""
        return max(self.stored[0], self.source[0]), max(self.stored[1], self.source[1])

    @property
    def size(self) -> float:
        """Δ in km. It is at least two cells of a source that was regridded.

        Regridding folds waves onto others, and hides whether the source held means or points.
        From six cells up, neither matters much.
        """
        regridded = self.mesh or self.source != self.stored
        return KM_PER_DEGREE * max(*self.stored, max(self.source) * (2 if regridded else 1))

    def damping(self, ky: Floats, kx: Floats, cosine: Floats) -> Floats:
        """The share of a wave's power that is left, at cycles per degree of latitude and longitude.

        A cell's mean damps the amplitude by sinc(kΔ) along each axis. Regridding a mesh does so
        twice more: it takes the mesh's cells as flat, and then averages over the stored ones.
        The regridding of a grid is undone by `restore` instead.
        """
        height, width = self.source
        source = np.sinc(ky * height) * np.sinc(kx * (width / cosine if self.mesh else width))
        amplitude = source if self.means else np.ones_like(source)
        if self.mesh:
            amplitude = amplitude * source
            amplitude *= np.sinc(ky * self.stored[0]) * np.sinc(kx * self.stored[1])
        return amplitude**2


def source_grid(field: xr.DataArray) -> Grid | None:
    """The grid of a field's files, if ingest has regridded it from another."""
    if "source_rows" not in field.attrs:
        return None
    rows, columns = (field.attrs[f"source_{axis}"].reshape(-1, 3) for axis in ("rows", "columns"))
    return Grid(rows[:, 0], columns[:, 0], rows[:, 1:], columns[:, 1:])


def restore(maps: Floats, source: Grid, stored: Grid, widen: bool = False) -> Floats:
    """The values that `source` had at the centres of `stored`, from maps regridded between them.

    Conservative regridding damps short waves. Unless the cells nest, it also shifts each value
    by a different distance, which turns the gradients of long waves into short ones.
    Cells beside a gap or a pole stay as they are. With `widen`, the values are the means over
    the stored cells where those are larger, as a model on the stored grid would give them.
    """
    rows, columns = _stencils(source, stored, widen)
    restored = np.empty_like(maps)
    for values, result in zip(maps, restored, strict=True):
        result[:] = values + rows @ values
        result += (columns @ result.T).T
        np.copyto(result, values, where=np.isnan(result))
    return restored


@functools.lru_cache(maxsize=8)
def _stencils(source: Grid, stored: Grid, widen: bool) -> tuple[sparse.csr_array, sparse.csr_array]:
    """For each axis, the matrix that gives what `restore` adds."""
    one, all_lats, all_lons = np.zeros(1), np.array([[-90.0, 90.0]]), np.array([[0.0, 360.0]])
    column = [Grid(g.lat, one, g.lat_bounds, all_lons) for g in (source, stored)]
    row = [Grid(one, g.lon, all_lats, g.lon_bounds) for g in (source, stored)]
    return _stencil(0, *column, widen=widen), _stencil(1, *row, widen=widen)


def _stencil(axis: int, source: Grid, stored: Grid, *, widen: bool) -> sparse.csr_array:
    """Each cell's weights, fitted by least squares to waves that are regridded as the maps were."""
    before, after = ((grid.lat, grid.lon)[axis] for grid in (source, stored))
    nyquist = 180 / max(source.spacing[axis], stored.spacing[axis])
    k = np.unique(np.linspace(1, 0.85 * nyquist, 60).round())[:, None]

    def waves(degrees: Floats) -> Floats:
        # The long waves weigh most, as they do in the weather.
        phases = k * np.radians(degrees)
        return np.vstack([np.cos(phases), np.sin(phases)]) / np.vstack([k, k]) ** 2

    regridded = regrid_values(waves(before).reshape(-1, *source.shape), source, stored)
    regridded = regridded.reshape(-1, after.size)
    wanted = waves(after)
    if widen:
        gain = np.sinc(k / nyquist / 2) / np.sinc(k * source.spacing[axis] / 360)
        wanted *= np.vstack([gain, gain])
    errors = wanted - regridded
    matrix = np.zeros((after.size, after.size), np.float32)
    for cell in range(REACH, after.size - REACH) if axis == 0 else range(after.size):
        near = (cell + np.r_[-REACH:0, 1 : REACH + 1]) % after.size
        differences = regridded[:, near] - regridded[:, [cell]]
        if np.isfinite(differences).all():
            weights = np.linalg.lstsq(differences, errors[:, cell])[0]
            matrix[cell, near], matrix[cell, cell] = weights, -weights.sum()
    return sparse.csr_array(matrix)
