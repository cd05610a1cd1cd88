"""Power spectra in time, of many cells at once."""

from typing import Any

import numpy as np
from scipy import fft, sparse

from earthmark.averages import ratio
from earthmark.grids import Floats


def _hann(length: int) -> Floats:
    return np.sin(np.pi * np.arange(length) / length) ** 2


def _starts(steps: int, length: int) -> range:
    return range(0, steps - length + 1, length - length // 2)


def welch(series: Floats, length: int) -> Floats:
    """The power in each bin of (time, cell): c · |FFT(h · x)|² / (Σh)², averaged over segments.

    Segments overlap by half and lose their mean. h is a Hann window, and c is 2 except at 0 and at
    the Nyquist frequency. This is `scipy.signal.welch(scaling="spectrum")`, with fewer copies.
    """
    window = _hann(length).astype(series.dtype)[:, None]
    starts = _starts(len(series), length)
    squares: Any = 0  # of the real and the imaginary parts, side by side
    for start in starts:
        segment = series[start : start + length]
        tapered = np.subtract(
            segment, np.full(length, 1 / length, series.dtype) @ segment, order="C"
        )
        tapered *= window
        parts = fft.rfft(tapered, axis=0, overwrite_x=True).view(series.dtype)
        squares += np.square(parts, out=parts)
    power = squares[:, ::2] + squares[:, 1::2]
    power[1 : (length + 1) // 2] *= 2
    return power / (len(starts) * (length / 2) ** 2)


def power_at(series: Floats, length: int, cycles: float) -> Floats:
    """What `welch` would give in a bin at so many cycles a segment, which need not be whole."""
    wave = _hann(length) * np.exp(-2j * np.pi * cycles * np.arange(length) / length)
    wave -= wave.mean()  # which takes the mean out of each segment
    parts = np.stack([wave.real, wave.imag]).astype(series.dtype)
    sums = [parts @ series[start : start + length] for start in _starts(len(series), length)]
    return 2 * np.square(sums).sum(1).mean(0) / (length / 2) ** 2


def without_cycle(series: Floats, dates: np.ndarray) -> Floats:
    """Subtract from (time, cell) the mean of the steps that share a date, numbered from 0."""
    same_date = sparse.csr_array(
        (np.ones(len(dates), series.dtype), (dates, np.arange(len(dates))))
    )
    means = same_date @ series / same_date.sum(1)[:, None]
    if np.isnan(means).any():
        present = ~np.isnan(series)
        means = ratio(
            same_date @ np.where(present, series, 0), same_date @ present.astype(series.dtype)
        )
    return series - means[dates]


def share_left(length: int, year: int, years: int) -> Floats:
    """The share of a smooth spectrum that `without_cycle` leaves in each bin of `welch`.

    The mean of N years takes 1/N of the power, all of it at the harmonics of the year. The Hann
    window spreads each over the bins at a distance d as (sinc d / (1 − d²))² / 1.5. `length` and
    `year` are in steps.
    """
    apart = length / year  # bins from one harmonic to the next
    bins = np.arange(length // 2 + 1)
    nearest = np.maximum(np.round(bins / apart), 1)  # the segments lose their mean in any case
    distance = bins - nearest * apart
    response = np.sinc(distance) + (np.sinc(distance - 1) + np.sinc(distance + 1)) / 2
    return 1 - apart / years * response**2 / 1.5
