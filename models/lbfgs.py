"""Many logistic regressions on one matrix, solved together.

A single regression is bound by the speed of memory: each step reads the whole matrix for two
operations on each number. Together they share those reads, and run at the speed of arithmetic.
"""

from collections import deque

import numpy as np
from scipy.special import expit

from earthmark.grids import Floats

RANK = 192  # of the preconditioner
MEMORY = 12  # steps that L-BFGS remembers
TOLERANCE = 1e-4  # on the change of any probability in a step
MAX_STEPS = 1000


def leading_directions(matrix: Floats) -> tuple[Floats, Floats]:
    """Roughly, the leading eigenvalues and eigenvectors of XᵀX / n, from a sample of the rows."""
    rng = np.random.default_rng(0)
    rows = matrix[rng.permutation(len(matrix))[: 12 * RANK]]
    basis, _ = np.linalg.qr(rows.T @ (rows @ rows[:RANK].T))
    projected = (rows @ basis).astype(float)
    values, rotation = np.linalg.eigh(projected.T @ projected / len(rows))
    return values.clip(0), basis @ rotation.astype(basis.dtype)


def minimise(matrix: Floats, targets: Floats, costs: Floats) -> Floats:
    """For each problem k, the w that minimises ½‖w‖² + Σᵢ costsₖᵢ · log-loss(targetsₖᵢ, xᵢ · w).

    `matrix` is (sample, feature) in float32, and `targets` and `costs` are (problem, sample).
    This is L-BFGS with an exact line search. It starts each step from the inverse of
    I + curvature · XᵀX in the leading directions, where maps vary thousands of times the most.
    """
    values, vectors = leading_directions(matrix)
    solutions = np.zeros((len(costs), matrix.shape[1]))
    active = np.arange(len(costs))
    w, odds = solutions.copy(), np.zeros(costs.shape)
    history: deque[tuple[Floats, Floats]] = deque(maxlen=MEMORY)
    step, before, calm = w, w, np.zeros(len(costs), int)
    for count in range(MAX_STEPS):
        p = expit(odds)
        gradient = w + (costs * (p - targets)).astype(np.float32) @ matrix
        if count:
            history.append((step, gradient - before))
        curvature = (costs * p * (1 - p)).sum(1, keepdims=True)
        damping = (1 + curvature * values[0]) / (1 + curvature * values) - 1
        direction = -_times_inverse_hessian(gradient, history, vectors, damping)
        moves = direction.astype(np.float32) @ matrix.T
        length = _line_search(w, direction, odds, moves, targets, costs)
        step, before = length * direction, gradient
        w, odds = w + step, odds + length * moves
        solutions[active] = w
        calm = np.where(abs(expit(odds) - p).max(1) < TOLERANCE, calm + 1, 0)
        if not (keep := calm < 3).any():
            return solutions
        if not keep.all():
            w, odds, step, before = (x[keep] for x in (w, odds, step, before))
            active, calm, targets, costs = active[keep], calm[keep], targets[keep], costs[keep]
            history = deque(((s[keep], y[keep]) for s, y in history), MEMORY)
    raise ArithmeticError(f"the logistic regression did not converge in {MAX_STEPS} steps")


def _dot(a: Floats, b: Floats) -> Floats:
    return np.einsum("kn,kn->k", a, b)[:, None]


def _times_inverse_hessian(
    gradient: Floats, history: deque[tuple[Floats, Floats]], vectors: Floats, damping: Floats
) -> Floats:
    """The two-loop recursion (Nocedal and Wright 2006, algorithm 7.4), for each problem."""

    def precondition(x: Floats) -> Floats:
        return x + (damping * (x.astype(np.float32) @ vectors)).astype(np.float32) @ vectors.T

    tiny = np.finfo(float).tiny ** 0.5
    q, remembered = gradient.copy(), []
    for s, y in reversed(history):
        rho = 1 / np.maximum(_dot(s, y), tiny)
        alpha = rho * _dot(s, q)
        q -= alpha * y
        remembered.append((s, y, rho, alpha))
    r = precondition(q)
    if history:
        s, y = history[-1]
        r *= _dot(s, y) / np.maximum(_dot(y, precondition(y)), tiny)
    for s, y, rho, alpha in reversed(remembered):
        r += (alpha - rho * _dot(y, r)) * s
    return r


def _line_search(
    w: Floats, direction: Floats, odds: Floats, moves: Floats, targets: Floats, costs: Floats
) -> Floats:
    """Newton's method along a line, where the odds are known without reading the matrix again.

    It is kept inside the bracket of lengths at which the slope has been seen to change sign.
    """
    along, square, pull = _dot(w, direction), _dot(direction, direction), costs * moves
    length, low, high = np.zeros_like(along), np.zeros_like(along), np.full_like(along, np.inf)
    for _ in range(30):
        p = expit(odds + length * moves)
        slope = along + length * square + _dot(pull, p - targets)
        low, high = np.where(slope < 0, length, low), np.where(slope < 0, high, length)
        newton = length - slope / np.maximum(square + _dot(pull * moves, p * (1 - p)), 1e-300)
        previous, length = (
            length,
            np.where((newton >= low) & (newton <= high), newton, (low + high) / 2),
        )
        if (abs(length - previous) <= 0.1 * length).all():
            break
    return length
