"""World maps with coastlines, in the Equal Earth projection (Šavrič et al. 2019)."""

import functools
from typing import Any

import contourpy
import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.collections import QuadMesh
from matplotlib.colors import Normalize
from matplotlib.figure import Figure
from matplotlib.patches import Polygon

from earthmark.grids import Floats, Grid
from earthmark.regions import land_fraction

_Y = np.polynomial.Polynomial([0, 1.340264, 0, -0.081106, 0, 0, 0, 0.000893, 0, 0.003796])
ASPECT = 2.05  # width over height


def project(lon: Any, lat: Any) -> tuple[Floats, Floats]:
    """Degrees, with longitudes from 0 to 360, to the plane. The Pacific is in the middle."""
    lon, theta = np.broadcast_arrays(lon, np.arcsin(np.sqrt(0.75) * np.sin(np.radians(lat))))
    return np.radians(lon - 180) * np.cos(theta) / (np.sqrt(0.75) * _Y.deriv()(theta)), _Y(theta)


@functools.cache
def coastlines() -> Floats:
    """Points (lon, lat), with NaN between one shore and the next."""
    grid = Grid.regular(0.5)
    shores: Any = contourpy.contour_generator(grid.lon, grid.lat, land_fraction(grid)).lines(0.5)
    return np.concatenate(
        [np.vstack([shore, [np.nan, np.nan]]) for shore in shores if len(shore) > 8]
    )


def draw_map(
    axes: Axes, field: xr.DataArray, cmap: str, norm: Normalize, title: str = ""
) -> QuadMesh:
    """Each cell in one colour, and grey where there is no value."""
    grid = Grid.of(field)
    # Edges in order of longitude, so that a region that straddles 0°E, or a cell that does, is cut.
    lon = np.unique(np.r_[0, grid.lon_bounds.ravel().round(4) % 360, 360])
    inside = ((lon[:-1] + lon[1:])[:, None] / 2 - grid.lon_bounds[:, 0]) % 360 < np.diff(
        grid.lon_bounds
    ).T
    values = np.where(
        inside.any(1), field.transpose("lat", "lon").values[:, inside.argmax(1)], np.nan
    )
    lat = np.r_[grid.lat_bounds[:, 0], grid.lat_bounds[-1, 1]]
    meridian = np.linspace(-90, 90, 61)
    outline = project(np.r_[np.repeat([0, 360], 61), 0], np.r_[meridian, meridian[::-1], -90])
    axes.add_artist(Polygon(np.column_stack(outline), facecolor="0.8", zorder=0))
    mesh = axes.pcolormesh(
        *project(lon, lat[:, None]), values, cmap=cmap, norm=norm, rasterized=True
    )
    axes.plot(*project(*coastlines().T), color="0.1", linewidth=0.4)
    axes.plot(*outline, color="0.3", linewidth=0.5)
    axes.set(xlim=(-2.72, 2.72), ylim=(-1.33, 1.33), aspect="equal")
    axes.set_title(title, y=1)  # a fixed height spares measuring the axes
    axes.set_axis_off()
    return mesh


def map_panels(rows: int, columns: int, width: float = 11) -> tuple[Figure, Any]:
    """Axes for maps, with room for titles and for one row of colour bars. Laid out by hand,
    because Matplotlib's layout engines draw the whole figure twice."""
    panel = 0.96 * width / columns / ASPECT
    height = rows * (panel + 0.32) + 1.0
    figure = Figure(figsize=(width, height))
    spacing = {"left": 0.01, "right": 0.99, "wspace": 0.03, "hspace": 0.32 / panel}
    spacing |= {"top": 1 - 0.62 / height, "bottom": 0.7 / height}
    return figure, figure.subplots(rows, columns, squeeze=False, gridspec_kw=spacing)


def colour_bar(
    figure: Figure, mesh: QuadMesh, centre: float, label: str, width: float = 0.26
) -> None:
    """Below the maps, at `centre` of the figure's width."""
    inch = 1 / figure.get_figheight()
    axes = figure.add_axes((centre - width / 2, 0.46 * inch, width, 0.12 * inch))
    figure.colorbar(mesh, axes, orientation="horizontal", label=label, extend="both")


def spanning(*fields: Any) -> Normalize:
    """Colour limits that leave out the outer half percent."""
    values = np.concatenate([np.ravel(field) for field in fields])
    return (
        Normalize(*np.nanpercentile(values, [0.5, 99.5]))
        if np.isfinite(values).any()
        else Normalize(0, 1)
    )


def centred(*fields: Any) -> Normalize:
    """Colour limits with 0 in the middle."""
    reach = spanning(*(np.abs(field) for field in fields)).vmax or 1
    return Normalize(-reach, reach)
