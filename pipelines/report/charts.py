"""Kinds of chart that several diagnostics use."""

import numpy as np
import pandas as pd
from matplotlib.collections import PolyCollection
from matplotlib.colors import Normalize
from matplotlib.figure import Figure

SEASONS = ("djf", "mam", "jja", "son")
# Okabe and Ito's colours, which stay distinct with any common colour blindness.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
# The triangle of each season in a unit cell whose y axis points down: top, right, bottom, left.
_TRIANGLES = (
    np.array([[(0, 0), (1, 0)], [(1, 0), (1, 1)], [(1, 1), (0, 1)], [(0, 1), (0, 0)]]) - 0.5
)
_TRIANGLES = np.pad(_TRIANGLES, ((0, 0), (0, 1), (0, 0)))


def portrait(values: pd.Series, label: str, norm: Normalize, cmap: str = "RdBu_r") -> Figure:
    """A cell for each row and column, and in it a triangle for each season.

    `values` is indexed by row, column and season, each in the order to draw.
    """
    rows, columns = (values.index.unique(level) for level in (0, 1))
    cells = values.reindex(pd.MultiIndex.from_product([rows, columns, SEASONS]))
    centres = np.stack(np.meshgrid(range(len(columns)), range(len(rows))), -1).reshape(-1, 1, 1, 2)
    side = min(0.45, 9 / len(columns))
    figure = Figure(
        figsize=(max(5, side * len(columns) + 3.8), max(3, side * len(rows) + 1.6)),
        layout="constrained",
    )
    axes, key = figure.subplots(1, 2, width_ratios=[max(side * len(columns), 1.2), 0.8])
    triangles = PolyCollection(
        list((centres + _TRIANGLES).reshape(-1, 3, 2)), edgecolors="white", linewidths=0.3
    )
    triangles.set(array=np.ma.masked_invalid(cells.to_numpy(float)), norm=norm, cmap=cmap)
    triangles.set_cmap(triangles.get_cmap().with_extremes(bad="0.7"))
    axes.add_collection(triangles)
    axes.set(xlim=(-0.5, len(columns) - 0.5), ylim=(len(rows) - 0.5, -0.5), aspect="equal")
    size = min(9, side * 50)
    axes.set_xticks(
        range(len(columns)), columns, rotation=50, ha="right", rotation_mode="anchor", size=size
    )
    axes.set_yticks(range(len(rows)), rows, size=size)
    axes.spines[:].set_visible(False)
    figure.colorbar(triangles, ax=axes, label=label, extend="both", shrink=0.9, aspect=25)
    key.add_collection(
        PolyCollection(list(_TRIANGLES), facecolors="white", edgecolors="0.3", linewidths=0.6)
    )
    for season, triangle in zip(SEASONS, _TRIANGLES, strict=True):
        key.text(*triangle.mean(0) * 0.92, season.upper(), ha="center", va="center", size=6.5)
    key.set(xlim=(-0.51, 0.51), ylim=(0.51, -0.51), aspect="equal")
    key.set_axis_off()
    return figure
