"""Judge climate models, physical and learned, against observations."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from earthmark.errors import EarthmarkError
    from earthmark.pipelines.api import classify, evaluate, open, run
    from earthmark.pipelines.results import Results

__version__ = "0.1.0"
__all__ = ["EarthmarkError", "Results", "classify", "evaluate", "open", "run"]

_HOMES = {"EarthmarkError": "errors", "Results": "pipelines.results"}


def __getattr__(name: str) -> Any:
    """Import the API on first use, so that `earthmark --help` does not wait for xarray."""
    if name not in __all__:
        raise AttributeError(f"module 'earthmark' has no attribute {name!r}")
    return getattr(import_module(f"earthmark.{_HOMES.get(name, 'pipelines.api')}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
