"""Spans of whole years."""

import itertools
import re
from collections.abc import Iterable

Years = tuple[int, ...]  # ascending, not necessarily consecutive


def parse_period(text: str) -> Years:
    """The years of `1981-2013`, both included, or of a lone `1990`."""
    match = re.fullmatch(r"\s*(\d{1,4})\s*(?:(?:-|–|:|/|\.\.|to)\s*(\d{1,4})\s*)?", text)
    if not match or int(match[1]) > int(match[2] or match[1]):
        raise ValueError(f"{text!r} is not a period. Write whole years in order, as in 1981-2013.")
    return tuple(range(int(match[1]), int(match[2] or match[1]) + 1))


def runs(numbers: Iterable[int]) -> list[tuple[int, ...]]:
    """Split ascending integers wherever one is missing."""
    grouped = itertools.groupby(enumerate(numbers), lambda pair: pair[1] - pair[0])
    return [tuple(number for _, number in run) for _, run in grouped]


def spell(years: Iterable[int]) -> str:
    """Write years as `1981-1990, 1993`."""
    spans = [f"{run[0]}-{run[-1]}" if run[1:] else str(run[0]) for run in runs(sorted(years))]
    return ", ".join(spans) or "none"


def common(*periods: Iterable[int] | None) -> Years:
    """The years that all periods share. None stands for no restriction."""
    return tuple(sorted(set.intersection(*(set(years) for years in periods if years is not None))))
