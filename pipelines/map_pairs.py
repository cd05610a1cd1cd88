"""A model's maps and a reference's, and the cells on which they can be compared."""

import functools
from dataclasses import dataclass

import numpy as np

from earthmark.grids import Floats, Grid, regrid_values
from earthmark.regions import Box, Mask

MIN_FILLED = 0.99  # of a coarse cell, by fine cells with values, for its mean to be of all of it


@dataclass(frozen=True, eq=False)
class MapPair:
    """Each side is (time, lat, lon) on its own grid. A cell with a gap counts as blank."""

    model: Floats
    model_grid: Grid
    reference: Floats
    reference_grid: Grid

    @property
    def sides(self) -> list[tuple[Floats, Grid]]:
        return [(self.model, self.model_grid), (self.reference, self.reference_grid)]

    @property
    def coarser(self) -> Grid:
        return max(self.reference_grid, self.model_grid, key=lambda grid: np.prod(grid.spacing))

    @functools.cached_property
    def regridded(self) -> Floats:
        """The model's maps on the reference's grid."""
        return regrid_values(self.model, self.model_grid, self.reference_grid)

    @functools.cached_property
    def shared(self) -> list[Floats]:
        """Both sides on the `coarser` grid, less their time means, and blank in any cell that
        either side does not fill.
        """
        filled = [
            regrid_values(_present(maps).astype(float), grid, self.coarser) >= MIN_FILLED
            for maps, grid in self.sides
        ]
        coarse = (regrid_values(maps, grid, self.coarser) for maps, grid in self.sides)
        return [maps - np.where(filled[0] & filled[1], maps.mean(0), np.nan) for maps in coarse]

    def has_blanks_in(self, box: Box) -> bool:
        """Whether either side has a blank in the box, or the model stops short of a cell of it."""
        everything = [*self.sides, (self.regridded, self.reference_grid)]
        return not all(_present(maps)[box.mask(grid)].all() for maps, grid in everything)


def _present(maps: Floats) -> Mask:
    return ~np.isnan(maps.sum(0))
