"""Each diagnostic's title, method and citations."""

from typing import NamedTuple

from earthmark.pipelines.diagnostics import diagnostics
from earthmark.pipelines.trends import SANTER

PMP = (
    "Lee et al. (2024). Systematic and objective evaluation of Earth system models: PCMDI Metrics "
    "Package (PMP) version 3. Geosci. Model Dev. 17, 3919-3948. doi:10.5194/gmd-17-3919-2024"
)


class Chapter(NamedTuple):
    title: str
    method: str = ""
    citations: tuple[str, ...] = ()


# These compare no model with a reference, and so are not a `Diagnostic`.
_OTHERS = {
    "fingerprint": Chapter(
        "Fingerprint",
        "Classifiers are trained to tell a model's daily temperature map from an observed one, "
        "after each day's global mean, and perhaps the seasonal cycle, has been removed. They are "
        "tested on other years. A model is told apart if, at 95 %, under half of its days pass for "
        "observed.",
        (
            "Brunner and Sippel (2023). Identifying climate models based on their daily output "
            "using machine learning. Environ. Data Sci. 2, e22. doi:10.1017/eds.2023.23",
        ),
    ),
    "stability": Chapter(
        "Stability",
        "A member is stable until a variable goes missing, leaves the physical range or stops "
        "changing; or until, beside the run's own first year, it drifts away, fills with noise, or "
        "loses its weather or its seasons. The whole run is judged, whatever period is scored. A "
        "drift is the least-squares trend of annual global means, with an interval that allows "
        "for autocorrelation.",
        (SANTER,),
    ),
    "psl_network": Chapter(
        "Sea-level pressure by a network",
        "For a model with no sea-level pressure, a residual network learns from a reference how "
        "to correct the hydrostatic reduction of surface pressure. Its error is measured on years "
        "that were withheld.",
    ),
}


def chapter(name: str) -> Chapter:
    """Results may hold a diagnostic from a package that is not installed here."""
    if found := diagnostics().get(name):
        return Chapter(found.title, found.method, found.citations)
    return _OTHERS.get(name, Chapter(name))
