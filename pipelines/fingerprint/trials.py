"""The experiments, each as the trials that it needs. A trial is one fit."""

import functools
import zlib
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from earthmark.grids import COMMON_GRID
from earthmark.models.classifier import BINARY
from earthmark.models.fitting import split
from earthmark.models.samples import Integers, Problem, Samples
from earthmark.periods import Years
from earthmark.pipelines.fingerprint.cast import Actor
from earthmark.pipelines.fingerprint.days import Days
from earthmark.pipelines.fingerprint.material import Draw, Material
from earthmark.regions import Box, Mask
from earthmark.store import Store, make_key
from earthmark.study import Fingerprint

VERSION = 1  # of the classifiers' methods; raise it when a fit changes


@dataclass(frozen=True, eq=False)
class Trial:
    """`label` tells the trials of a case apart: a family, a region, or a bootstrap's member."""

    case: str
    kind: str
    material: Material
    settings: Fingerprint
    label: str = ""
    withheld: tuple[Actor, ...] = ()
    scored: tuple[Actor, ...] | None = None  # by default all
    cells: Mask | None = None  # by default the material's

    @property
    def name(self) -> str:
        return f"{self.kind}.{self.material.preprocessing}"

    @property
    def draw(self) -> Draw:
        return self.material.multiclass if self.case == "multiclass" else self.material.binary

    @property
    def mask(self) -> Mask:
        return self.material.mask if self.cells is None else self.cells

    @property
    def classes(self) -> dict[str, bool]:
        return (
            {a.name: a.observation for a in self.material.trained}
            if self.case == "multiclass"
            else BINARY
        )

    @property
    def tests(self) -> dict[Years, Draw]:
        return {
            period: {
                days: actor
                for days, actor in test.items()
                if self.scored is None or actor in self.scored
            }
            for period, test in self.material.tests.items()
        }

    def labels(self, days: Days, actor: Actor) -> Integers:
        """The class of each day."""
        if self.case == "shuffled_labels":
            # Half of each dataset's years are in each class, so that no dataset leans either way.
            rng = np.random.default_rng([self.settings.seed, zlib.crc32(actor.name.encode())])
            first_of_pair = rng.integers(2, size=5000)
            years = days.year_of_each - self.settings.train[0]
            return (first_of_pair[years // 2] + years) % 2
        label = (
            list(self.classes).index(actor.name) if self.case == "multiclass" else actor.observation
        )
        return np.full(days.slots.size, int(label))

    @functools.cached_property
    def _columns(self) -> dict[str, np.ndarray]:
        sizes = [days.slots.size for days in self.draw]
        labels = np.concatenate([self.labels(days, actor) for days, actor in self.draw.items()])
        datasets = np.repeat(
            [self.material.trained.index(actor) for actor in self.draw.values()], sizes
        )
        counts = np.repeat([int(actor not in self.withheld) for actor in self.draw.values()], sizes)
        if self.case == "bootstrap":
            rng = np.random.default_rng([self.settings.seed, int(self.label)])
            counts = np.concatenate(
                [rng.multinomial(size, np.full(size, 1 / size)) for size in sizes]
            )
        return {
            "labels": labels,
            "groups": labels if self.case == "shuffled_labels" else datasets,
            "years": np.concatenate([days.year_of_each for days in self.draw]),
            "phases": np.concatenate([days.phases for days in self.draw]),
            "counts": counts,
        }

    @property
    def can_be_fitted(self) -> bool:
        labels = self._columns["labels"][self._columns["counts"] > 0]
        return bool(np.unique(labels).size == len(self.classes) and self.mask.sum() > 1)

    @property
    def is_calibrated(self) -> bool:
        return split(Samples([], mask=self.mask, narrowed=False, **self._columns)) is not None

    @functools.cached_property
    def key(self) -> str:
        options = {"logistic": self.settings.C, "cnn": self.settings.epochs}.get(self.kind)
        inputs = [days.key for days in self.draw], self._columns, self.mask, self.classes
        return make_key(f"classifiers/{self.kind}", VERSION, inputs, options, self.settings.seed)

    def problem(self, store: Store) -> Problem:
        parts = [store.open_maps(days.key) for days in self.draw]
        samples = Samples(parts, mask=self.mask, narrowed=self.cells is not None, **self._columns)
        settings = self.settings
        return Problem(
            samples,
            settings.seed,
            settings.C,
            settings.epochs,
            checkpoint=store / f"{self.key}.checkpoint",
        )

    def __str__(self) -> str:
        return " ".join(filter(None, [self.case, self.label, self.name]))


def plan_trials(
    settings: Fingerprint, material: Material, actors: tuple[Actor, ...]
) -> Iterator[Trial]:
    for kind in dict.fromkeys(settings.classifiers):
        plain = Trial("later_years", kind, material, settings)
        yield from (
            trial
            for trial in (plain, *_variations(plain, actors))
            if kind in settings.classifiers_of(trial.case)
        )


def _variations(plain: Trial, actors: tuple[Actor, ...]) -> Iterator[Trial]:
    settings, material = plain.settings, plain.material
    if settings.withhold == "family":
        for family in dict.fromkeys(actor.family for actor in actors):
            kin = tuple(actor for actor in actors if actor.family == family)
            yield replace(plain, case="family_withheld", label=family, withheld=kin, scored=kin)
    for actor in actors:
        if teachers := tuple(other for other in material.trained if other.name in actor.trained_on):
            yield replace(
                plain,
                case="training_data_withheld",
                label=actor.name,
                withheld=teachers,
                scored=(actor,),
            )
    for member in range(settings.bootstrap):
        yield replace(plain, case="bootstrap", label=str(member), scored=tuple(material.trained))
    if settings.control:
        yield replace(plain, case="shuffled_labels", scored=tuple(material.trained))
    for name, limits in settings.regions.items():
        inside = Box(*limits).mask(COMMON_GRID)
        for case, cells in (("region_alone", inside), ("region_withheld", ~inside)):
            yield replace(
                plain,
                case=case,
                label=name,
                cells=material.mask & cells,
                scored=tuple(material.trained),
            )
    if settings.multiclass:
        yield replace(plain, case="multiclass")
