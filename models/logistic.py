"""Logistic regression on the cells of a map. A positive coefficient points to "observation"."""

import numpy as np

from earthmark.grids import Floats
from earthmark.models.classifier import Weights
from earthmark.models.samples import Samples
from earthmark.regions import Mask

PAPER_C = 0.002


def logits(weights: Weights, maps: Floats, mask: Mask) -> Floats:
    odds = maps[:, mask] @ weights["coefficients"] + weights["intercept"]
    return np.column_stack([np.zeros_like(odds), odds])


def fit(training: Samples, mask: Mask, **_: object) -> Weights:
    """Minimise C · Σ weight · log-loss + ½‖w‖². As in liblinear, the intercept is part of w."""
    from sklearn.linear_model import LogisticRegression

    taken = training.weights > 0
    cells = np.pad(training.cells(mask), ((0, 0), (0, 1)), constant_values=1)
    regression = LogisticRegression(C=PAPER_C, fit_intercept=False, solver="newton-cg", tol=1e-5)
    (w,) = regression.fit(cells, training.labels[taken], training.weights[taken]).coef_
    return {"coefficients": w[:-1], "intercept": w[-1:]}
