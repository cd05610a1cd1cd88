"""Which datasets take part in the fingerprint experiments, and in which role."""

import importlib.util
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from earthmark.errors import SourceError, StudyError, Unsuitable
from earthmark.periods import Years, common, spell
from earthmark.pipelines.arrays import Array, Months, find_array, whole_years, years_with_data
from earthmark.pipelines.ledger import Ledger
from earthmark.recipes.catalog import Catalog
from earthmark.study import Fingerprint, Study

# As in the paper, sea surface temperature may stand in. The global mean takes the 273.15 with it.
TEMPERATURES = ("tas", "tos")


@dataclass(frozen=True, eq=False)
class Actor:
    """A dataset.

    Its members share its fingerprint, so they are drawn from and withheld together.
    """

    name: str
    observation: bool
    family: str
    trained: bool
    members: tuple[Array, ...]
    period: Years | None = None


@dataclass(frozen=True)
class Cast:
    settings: Fingerprint
    actors: tuple[Actor, ...]

    def training_years(self, months: Months) -> Years:
        return common(self.settings.train, whole_years(months))

    def test_periods(self, actor: Actor, months: Months) -> dict[Years, Years]:
        """The years that a member has of each test period. One that is only scored and has none
        of them is scored on its own record, beside the first period."""
        held = common(years_with_data(months), actor.period)
        periods = {
            period: years for period in self.settings.test if (years := common(period, held))
        }
        if not periods and not actor.trained and held:
            return {
                self.settings.test[0]: tuple(y for y in held if y not in self.settings.train)
                or held
            }
        return periods

    def wanted(self) -> Iterator[tuple[Array, Years]]:
        for actor in self.actors:
            for array in actor.members:
                for years in (
                    self.training_years(array.months),
                    *self.test_periods(actor, array.months).values(),
                ):
                    if years:
                        yield array, years


def temperature(name: str, catalog: Catalog, frequencies: tuple[str, ...]) -> tuple[Array, ...]:
    """Each member's temperature."""
    if "tas" in catalog.faults:
        raise SourceError(catalog.faults["tas"])
    arrays = [
        find_array(name, catalog, member, TEMPERATURES, frequencies) for member in catalog.members
    ]
    if not any(arrays):
        held = sorted({f"{r.variable} ({r.timeline.frequency})" for r in catalog.records})
        sought = "daily tas" if frequencies == ("day",) else "dated tas"
        raise Unsuitable(
            catalog.left_out.get("tas") or f"{name} has no {sought}, only {', '.join(held)}."
        )
    return tuple(filter(None, arrays))


def choose_cast(
    study: Study, settings: Fingerprint, catalogs: Mapping[str, Catalog], ledger: Ledger
) -> Cast | None:
    from earthmark.models.classifier import needs_extra

    for module in ("sklearn", "pytorch_lightning"):
        if not importlib.util.find_spec(module):
            raise needs_extra(module)
    observations = settings.observations or study.named("reference")
    actors = []
    for name, catalog in catalogs.items():
        dataset, trained = study.datasets[name], name not in settings.score_only
        if dataset.role == "reference" and name not in observations and trained:
            continue
        try:
            members = temperature(name, catalog, ("day",))
            actor = Actor(
                name,
                name in observations or dataset.role == "reference",
                dataset.family or name,
                trained,
                members,
                dataset.period,
            )
            _check_years(Cast(settings, ()), actor)
        except (SourceError, Unsuitable) as error:
            if isinstance(error, Unsuitable) and name in (
                *settings.observations,
                *settings.score_only,
            ):
                raise StudyError(f"fingerprint: {error}") from None
            ledger.stopped("train", f"fingerprint {name}", error)
        else:
            actors.append(actor)
    for observation, kind in ((True, "observation"), (False, "model")):
        if not any(actor.trained and actor.observation == observation for actor in actors):
            if ledger.reasons("failed"):
                ledger.add("train", "fingerprint", "skipped", f"no {kind} is left to train on.")
                return None
            reasons = " ".join(work.reason for work in ledger.work if work.stage == "train")
            raise StudyError(f"fingerprint: there is no {kind} to train on. {reasons}".strip())
    return Cast(settings, tuple(actors))


def _check_years(cast: Cast, actor: Actor) -> None:
    if actor.trained and not any(cast.training_years(array.months) for array in actor.members):
        raise Unsuitable(
            f"{actor.name} has no whole year of {spell(cast.settings.train)}, but "
            f"{spell(whole_years(actor.members[0].months))}. List it under `score_only`, "
            "or change `train`."
        )
