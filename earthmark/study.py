"""The study: which datasets are compared, how, and over which years."""

import posixpath
from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self, TypeVar

import pydantic
import yaml
from pydantic import AfterValidator, BeforeValidator, Field, PlainSerializer

from earthmark.calendars import CALENDARS
from earthmark.errors import StudyError, unknown
from earthmark.folders import Path, absolute, locate
from earthmark.periods import Years, common, parse_period, spell
from earthmark.variables import VARIABLES, split_level

MAX_BYTES = 2**20  # a study of 50 datasets is about 5 kB


def _period(value: Any) -> Years:
    if isinstance(value, list | tuple) and len(value) == 2:
        value = "{}-{}".format(*value)
    return parse_period(str(value))


def _listed(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else [value]


def _variable(name: str) -> str:
    if split_level(name)[0] not in VARIABLES:
        raise ValueError(unknown("variable", name, VARIABLES))
    return name


def _calendar(name: str) -> str:
    if name.lower() not in CALENDARS:
        raise ValueError(unknown("calendar", name, CALENDARS))
    return CALENDARS[name.lower()]


T = TypeVar("T")
Several = Annotated[tuple[T, ...], BeforeValidator(_listed)]  # a lone value is a list of one
Period = Annotated[Years, BeforeValidator(_period), PlainSerializer(spell)]
VariableName = Annotated[str, AfterValidator(_variable)]


class Settings(pydantic.BaseModel, frozen=True, coerce_numbers_to_str=True):
    """A section of a study. An unknown key is an error that suggests the nearest known one."""

    @pydantic.model_validator(mode="before")
    @classmethod
    def _known_keys(cls, given: Any) -> Any:
        if not isinstance(given, Mapping):
            raise ValueError("expected `key: value` pairs here.")
        for key in given:
            if key not in cls.model_fields:
                raise ValueError(unknown("key", str(key), cls.model_fields))
        return {key: value for key, value in given.items() if value is not None}

    @classmethod
    def parse(cls, given: Any, origin: str) -> Self:
        """Validate settings, and blame any fault on `origin`."""
        try:
            return cls.model_validate(given)
        except pydantic.ValidationError as error:
            fault = error.errors()[0]
            place = ".".join(str(key) for key in fault["loc"] if isinstance(key, str))
            message = fault["msg"].removeprefix("Value error, ")
            message = "this key is required." if fault["type"] == "missing" else message
            raise StudyError(": ".join(filter(None, [origin, place, message]))) from None


class Input(Settings, frozen=True):
    """Where a dataset is, which part of it to use, and what its files get wrong or leave out."""

    path: Annotated[Several[str], Field(min_length=1)]
    source: str | None = None
    model: Several[str] = ()
    experiment: Several[str] = ()
    members: Several[str] = ()
    names: dict[str, VariableName] = Field(default_factory=dict)
    units: dict[VariableName, str] = Field(default_factory=dict)
    calendar: Annotated[str, AfterValidator(_calendar)] | None = None
    stamps: Literal["start", "end"] | None = None
    climatology: bool | None = None
    missing_value: float | None = None
    check_values: bool = True


class Dataset(Input, frozen=True):
    role: Literal["model", "reference"]
    period: Period | None = None
    family: str | None = None


class DiagnosticSettings(Settings, frozen=True):
    """What every diagnostic accepts. One with more settings extends this."""

    against: Several[str] = ()
    variables: Several[VariableName] = ()
    period: Period | None = None

    def scored_variables(self) -> tuple[str, ...]:
        """The variables that these settings ask for, or none if any will do."""
        return self.variables


Preprocessing = Literal["global_mean", "seasonal_cycle"]


class Fingerprint(Settings, frozen=True):
    train: Period
    test: Annotated[Several[Period], Field(min_length=1)]
    observations: Several[str] = ()
    score_only: Several[str] = ()
    classifiers: Several[Literal["logistic", "cnn"]] = ("logistic", "cnn")
    preprocessing: Several[Preprocessing] = ("global_mean", "seasonal_cycle")
    withhold: Literal["none"] = "none"
    epochs: Annotated[int, Field(ge=1, le=1000)] | None = None
    seed: Annotated[int, Field(ge=0, lt=2**32)] = 0

    @pydantic.model_validator(mode="after")
    def _apart(self) -> Self:
        for period in self.test:
            if shared := common(self.train, period):
                raise ValueError(f"`train` and `test` share {spell(shared)}. Keep them apart.")
        return self


def _by_name(entries: Any) -> Any:
    """Turn the list `[mean_climate, {mjo: {against: GPCP}}]` into one mapping."""
    named: dict[str, Any] = {}
    for entry in _listed(entries):
        for name, settings in (entry if isinstance(entry, Mapping) else {str(entry): {}}).items():
            if name in named:
                raise ValueError(f"{name} is listed twice. Keep one entry.")
            named[name] = settings or {}
    return named


class Study(Settings, frozen=True):
    name: str = "study"
    store: str | None = None
    period: Period | None = None
    benchmarks: str | None = None
    synthetic: bool = False
    datasets: Annotated[dict[str, Dataset], Field(min_length=1)]
    diagnostics: Annotated[dict[str, Any], BeforeValidator(_by_name)] | None = None
    fingerprint: Fingerprint | None = None

    def named(self, role: str) -> list[str]:
        return [name for name, dataset in self.datasets.items() if dataset.role == role]

    @pydantic.model_validator(mode="after")
    def _known_datasets(self) -> Self:
        if self.fingerprint:
            for name in (*self.fingerprint.observations, *self.fingerprint.score_only):
                if name not in self.datasets:
                    raise ValueError("fingerprint: " + unknown("dataset", name, self.datasets))
        return self

    def anchored(self, folder: str) -> Self:
        """The study with its relative paths taken from `folder`."""

        def anchor(path: str) -> str:
            stands_alone = "://" in path or path.startswith("~")
            return absolute(path if stands_alone else posixpath.join(folder, path))

        datasets = {
            name: dataset.model_copy(update={"path": tuple(map(anchor, dataset.path))})
            for name, dataset in self.datasets.items()
        }
        store, benchmarks = (path and anchor(path) for path in (self.store, self.benchmarks))
        return self.model_copy(
            update={"datasets": datasets, "store": store, "benchmarks": benchmarks}
        )


class _Loader(yaml.BaseLoader):
    """Reads every scalar as text, so that the year 0101 is not octal and NO is not false."""

    def construct_scalar(self, node: Any) -> Any:
        is_null = node.value in ("", "~", "null") and not getattr(node, "style", None)
        return None if is_null else super().construct_scalar(node)

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> Any:
        seen = set()
        for key, _ in node.value:
            if str(key.value) in seen:
                problem = f"{key.value} is given twice"
                raise yaml.MarkedYAMLError(problem=problem, problem_mark=key.start_mark)
            seen.add(str(key.value))
        mapping = super().construct_mapping(node, deep=True)
        merged = mapping.pop("<<", {})  # YAML's merge key, which only the typed loaders know
        return merged | mapping if isinstance(merged, dict) else mapping | {"<<": merged}


def load_study(path: Path) -> Study:
    url = absolute(path)
    fs, inner = locate(url)
    if not fs.isfile(inner):
        raise StudyError(f"{path}: no such study file. Check the path.")
    if fs.size(inner) > MAX_BYTES:
        raise StudyError(f"{path}: over 1 MiB, which is no study file. Give the study's YAML.")
    try:
        given = yaml.load(fs.cat_file(inner), _Loader)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else "?"
        raise StudyError(f"{path}, line {line}: {error.problem}. Correct the YAML.") from None
    except (yaml.YAMLError, RecursionError):
        raise StudyError(f"{path}: not YAML text. Save the study as UTF-8.") from None
    folder, file_name = posixpath.split(url)
    if isinstance(given, dict):
        given.setdefault("name", posixpath.splitext(file_name)[0])
    return Study.parse(given, str(path)).anchored(folder)
