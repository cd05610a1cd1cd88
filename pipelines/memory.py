"""Student's interval for a mean or a slope, widened for the memory between years.

The years are taken as a first-order autoregression. Its lag-1 correlation ρ is hard to tell from
a short record: the estimate is too low on average, and lowest in the very records whose scatter
understates their error. So ρ is taken from the upper side of what the record allows.
"""

import functools
from typing import NamedTuple

import numpy as np
from scipy.special import stdtrit

from earthmark.grids import Floats

# Standard errors that are added to the estimated correlation. Simulation gives this as about the
# least with which 15 years hold the truth 93 % of the time at ρ = 0.6.
CAUTION = 0.8


class _Table(NamedTuple):
    """For series of one length: how to get residuals, and what follows from each ρ, ascending."""

    to_residuals: Floats
    correlations: Floats  # the r that the residuals show, on average
    factors: Floats  # the half-width of the interval, over the norm of the residuals


def half_width(series: Floats, of_slope: bool = False) -> float:
    """The half-width of the 95 % interval of a series' mean, or else of its least-squares slope
    per standard deviation of time. The series is short, in order and evenly spaced.

    The residuals e have the correlation r = 1 − Σ(Δe)² / 2Σe² (Durbin and Watson's), and ρ is the
    one that gives r + CAUTION · √((1 − r²)/n) on average. Where that ρ is 0 or less, the interval
    is Student's.
    """
    table = _table(len(series), of_slope)
    residuals = table.to_residuals @ (series - series[0])
    squares = residuals @ residuals
    if squares == 0:
        return 0.0
    steps = residuals[1:] - residuals[:-1]
    r = 1 - steps @ steps / (2 * squares)
    cautious = r + CAUTION * np.sqrt((1 - r * r) / len(series))
    return float(np.sqrt(squares) * np.interp(cautious, table.correlations, table.factors))


@functools.cache
def _table(count: int, of_slope: bool) -> _Table:
    """With R = ρ^|i − j|, an estimate cᵀx has the variance cᵀRc, and the residuals Mx have the
    expected sum of squares tr(MRM). The factor is t · √(cᵀRc / tr(MRM)).
    """
    time = np.arange(count)
    design = np.vander((time - time.mean()) / time.std(), 2 if of_slope else 1)
    fit = np.linalg.pinv(design)
    to_residuals = np.eye(count) - design @ fit
    to_steps = np.diff(to_residuals, axis=0)
    # A memory of over a quarter of the record cannot be told from a trend, and would make the
    # interval of every series that has one boundless.
    rho = np.linspace(0, max(0.8, 1 - 4 / count), 46)
    covariances = rho[:, None, None] ** abs(time[:, None] - time)
    squares, steps = (
        np.trace(m @ covariances @ m.T, axis1=1, axis2=2) for m in (to_residuals, to_steps)
    )
    student = stdtrit(count - design.shape[1], 0.975)
    factors = student * np.sqrt(fit[0] @ covariances @ fit[0] / squares)
    return _Table(to_residuals, 1 - steps / (2 * squares), factors)
