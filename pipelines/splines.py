"""The smoothest filling of gaps in maps on a global grid."""

import functools

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import SuperLU, splu

from earthmark.grids import Floats, Grid


def fill(maps: Floats, gaps: np.ndarray, grid: Grid) -> None:
    """Give maps of (day, lat, lon), in the cells `gaps`, the values that minimise ∫ (∇²f)² dA.

    This thin-plate spline meets the values around it with no step or kink, which would put the
    power of long waves into short ones.
    """
    rim, pull, solver = _system(grid, gaps.tobytes())
    around = maps.reshape(len(maps), -1)[:, rim].T.astype(float)
    maps[:, gaps] = around[0, :, None] + solver.solve(pull @ (around[0] - around)).T


@functools.lru_cache(maxsize=2)
def _system(grid: Grid, mask: bytes) -> tuple[np.ndarray, sparse.csr_array, SuperLU]:
    """The cells around the gaps, their terms in the equations of the gaps, and the solver."""
    gaps, flux = np.frombuffer(mask, bool), _fluxes(grid)
    equations = flux[gaps] @ sparse.diags_array(1 / _cosines(grid).repeat(grid.lon.size)) @ flux
    rim = np.setdiff1d(equations.indices, np.flatnonzero(gaps))
    square = equations[:, gaps].tocsc()
    solver = splu(square, "MMD_AT_PLUS_A", diag_pivot_thresh=0, options={"SymmetricMode": True})
    return rim, equations[:, rim], solver


def _cosines(grid: Grid) -> Floats:
    """cos φ midway between each row's edges, which is not 0 for a row on a pole."""
    return np.cos(np.radians(grid.lat_bounds.mean(1)))


def _fluxes(grid: Grid) -> sparse.csr_array:
    """The matrix of −cos φ · ∇², by finite volumes."""
    (rows, columns), (height, width) = grid.shape, grid.spacing
    north = sparse.eye_array(rows - 1, rows, k=1) - sparse.eye_array(rows - 1, rows)
    east = sparse.csr_array(np.roll(np.eye(columns), 1, 1) - np.eye(columns))
    edges = sparse.diags_array(np.cos(np.radians(grid.lat_bounds[1:, 0])))
    return sparse.csr_array(
        sparse.kron(north.T @ edges @ north, sparse.eye_array(columns), "csr") / height**2
        + sparse.kron(sparse.diags_array(1 / _cosines(grid)), east.T @ east, "csr") / width**2
    )
