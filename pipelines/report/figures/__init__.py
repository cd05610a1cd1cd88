"""Figures. The module named after a diagnostic has `plates(results)`, which lists its figures."""

import functools
import importlib
import pkgutil
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, ClassVar

import matplotlib as mpl
from dask.base import tokenize
from matplotlib.figure import Figure

import earthmark
from earthmark.pipelines.results import Results

_STYLE: Any = {
    "font.size": 9,
    "axes.titlesize": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
    "text.parse_math": False,  # a dataset's name may hold dollar signs
}


@dataclass(frozen=True)
class Plate:
    """A figure that is not drawn yet. Those with a `group` are folded away together."""

    section: str
    title: str
    caption: str
    function: Callable[..., Figure]
    arguments: tuple[Any, ...]
    group: str = ""

    FILE_NAME: ClassVar = re.compile(r"\w+-[0-9a-f]{16}\.png")

    def draw(self) -> Figure:
        with mpl.rc_context(_STYLE):
            return self.function(*self.arguments)

    @functools.cached_property
    def file_name(self) -> str:
        name = self.function.__name__.strip("_")
        return f"{name}-{tokenize(earthmark.__version__, name, self.arguments)[:16]}.png"


def plates(results: Results) -> Iterator[Plate]:
    drawn = {module.name for module in pkgutil.iter_modules(__path__)}
    for diagnostic in results.metrics.diagnostic.unique():
        if diagnostic in drawn:
            yield from importlib.import_module(f"{__name__}.{diagnostic}").plates(results)
