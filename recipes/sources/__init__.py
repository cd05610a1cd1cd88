"""Kinds of source. Each module here declares one, as `SOURCE`, and is found without a list."""

import functools
import importlib
import pkgutil
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

import xarray as xr

from earthmark.errors import StudyError, unknown


@dataclass(frozen=True)
class Source:
    """How one archive departs from CF conventions and CMOR names."""

    name: str
    recognises: Callable[[xr.Dataset], bool] = lambda _: False
    names: Mapping[str, str] = field(default_factory=dict)  # the archive's, to CMOR's
    streams: str | None = None  # a dimension of versions of the same data, the most final first


PLAIN = Source("cf")


@functools.cache
def sources() -> dict[str, Source]:
    modules = (
        importlib.import_module(f"{__name__}.{m.name}") for m in pkgutil.iter_modules(__path__)
    )
    return {source.name: source for source in (*(module.SOURCE for module in modules), PLAIN)}


def named(name: str) -> Source:
    if name.lower() not in sources():
        raise StudyError(unknown("source", name, sources()))
    return sources()[name.lower()]


def recognise(dataset: xr.Dataset) -> Source:
    return next((source for source in sources().values() if source.recognises(dataset)), PLAIN)
