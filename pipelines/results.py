"""The results of a run, and the folder that holds them."""

import functools
import io
import json
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Self
from urllib.parse import quote

import numpy as np
import pandas as pd
import xarray as xr
from dask.base import tokenize

from earthmark.averages import MIN_COVERAGE
from earthmark.errors import StorageError, StudyError, explain, unknown
from earthmark.folders import ZARR_FILE, Folder, Path, absolute
from earthmark.periods import Years, spell
from earthmark.pipelines.diagnostics import Metric
from earthmark.pipelines.jackknife import interval
from earthmark.pipelines.measures import Coverage
from earthmark.pipelines.pmp.archive import COLUMNS as ARCHIVE_COLUMNS
from earthmark.pipelines.pmp.archive import KEYS
from earthmark.pipelines.pmp.ranks import rank
from earthmark.pipelines.scorecard import cells, graded_cases, with_unscored
from earthmark.pipelines.summary import summarise
from earthmark.recipes.files import RESULTS_MARKER
from earthmark.zarrs import tree_files

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from earthmark.pipelines.report.plates import Plate

FORMAT = 1
MEAN = "mean"  # the `member` of an ensemble's own rows
NAMES = [
    "diagnostic",
    "case",
    "dataset",
    "member",
    "reference",
    "variable",
    "region",
    "season",
    "statistic",
]
PAIR = ["diagnostic", "case", "variable", "dataset", "reference"]  # what has one group of fields
COLUMNS = [*NAMES, "value", "low", "high", "units", "start", "end"]
_TYPES = dict.fromkeys([*NAMES, "units"], "str") | dict.fromkeys(["value", "low", "high"], "float")
_TYPES |= {"start": "Int64", "end": "Int64"}
_OURS = (
    "metrics.csv",
    "fields.zarr",
    "report",
    "run.json",
    "pmp",
    "classifiers",
    "networks",
    "ranks.csv",
    "benchmarks.csv",
)
# What shows that a file in a results folder is still earthmark's, and not one put in its place.
_SIGNS = {"metrics.csv": b"diagnostic,", "report/index.html": b"earthmark</title>"}
_DIGITS = "%.9g"
_FREE_TEXT = ("dataset", "member", "reference", "case", "region", "archive", "against")
_FORMULA = r"(?='*[-=+@\t\r])"  # how a cell begins that a spreadsheet would run


@dataclass
class Findings:
    """Rows and fields as they are gathered."""

    rows: list[dict[str, Any]] = field(default_factory=list)
    fields: dict[str, xr.Dataset] = field(default_factory=dict)
    files: dict[str, bytes] = field(default_factory=dict)  # by their path in the results folder

    def add_rows(self, metrics: Iterable[Metric], years: Years, **names: str) -> None:
        shared = names | ({"start": years[0], "end": years[-1]} if years else {})
        for m in metrics:
            low, high = m.bounds or interval(m.value, m.replicates, m.scale)
            place = {"region": m.region, "season": m.season, "statistic": m.statistic}
            self.rows.append(
                shared | place | {"value": m.value, "low": low, "high": high, "units": m.units}
            )

    def add_fields(self, path: Sequence[str], fields: xr.Dataset) -> None:
        self.fields["/".join(map(path_safe, path))] = fields

    def __ior__(self, other: "Findings") -> Self:
        self.rows += other.rows
        self.fields |= other.fields
        self.files |= other.files
        return self

    def table(self) -> pd.DataFrame:
        table = pd.DataFrame(self.rows, columns=COLUMNS).astype(_TYPES)
        table = table.fillna(dict.fromkeys([*NAMES, "units"], ""))
        for name in ("value", "low", "high"):  # so that they are the very numbers in the file
            table[name] = np.array([_DIGITS % x for x in table[name].tolist()], float)
        # A reference's own numbers come again with each model.
        return table.drop_duplicates([*NAMES, "start", "end"], ignore_index=True)


def one_per_dataset(rows: pd.DataFrame) -> pd.DataFrame:
    """A number that only some members have has no mean, and none of them stands in for it."""
    members = rows.groupby(["diagnostic", "case", "dataset", "reference", "variable"]).member
    return rows[(rows.member == MEAN) | (members.transform("nunique") == 1)]


def _several(values: Any) -> list[Any]:
    return list(values) if pd.api.types.is_list_like(values) else [values]


def path_safe(name: str) -> str:
    """A name as one step of a path, and no other name's."""
    return re.sub(r"^[._]", lambda first: f"%{ord(first[0]):X}", quote(name, safe=" +(),"))


def claim_folder(out: Path, kind: str) -> Folder:
    """A folder to write results in, unless that would overwrite something that is not like them."""
    folder = Folder(absolute(out))
    try:
        marker = folder.read_json(RESULTS_MARKER) or {}
        taken = sorted(set(folder.names()).intersection(_OURS))
        if marker.get("kind") == kind:
            held = {name: folder.read_if_present(name) for name in _SIGNS}
            taken = [n for n, text in held.items() if text is not None and _SIGNS[n] not in text]
        if taken:
            raise StudyError(
                f"{out}: would overwrite its {', '.join(taken)}. Choose another `--out`."
            )
        # Even if it is as it was: a folder that cannot be written must be found before the work.
        folder.write(RESULTS_MARKER, json.dumps(marker | {"kind": kind}))
    except StorageError as error:
        cause = getattr(error.__cause__, "strerror", None) or explain(error.__cause__ or error)
        raise StudyError(f"{out}: cannot be written ({cause}). Choose another `--out`.") from None
    return folder


def _respell(table: pd.DataFrame, pattern: str, replacement: str) -> pd.DataFrame:
    """Substitute in the columns that hold users' text, once for each distinct cell."""
    texts = {
        name: {text: re.sub(pattern, replacement, text) for text in table[name].dropna().unique()}
        for name in _FREE_TEXT
        if name in table
    }
    changed = {n: table[n].map(own) for n, own in texts.items() if list(own) != list(own.values())}
    return table.assign(**changed)


def as_csv(table: pd.DataFrame) -> bytes:
    return _respell(table, f"^{_FORMULA}", "'").to_csv(index=False, float_format=_DIGITS).encode()


def _read_csv(folder: Folder, name: str) -> pd.DataFrame:
    blank = {column: [""] for column, kind in _TYPES.items() if kind != "str"}
    types = defaultdict(lambda: "str", _TYPES)
    table = pd.read_csv(
        io.BytesIO(folder.read(name)), dtype=types, keep_default_na=False, na_values=blank
    )
    return _respell(table, f"^'{_FORMULA}", "")


def _stored_bytes(folder: Folder) -> int:
    files = Folder(folder / "fields.zarr").files()
    return sum(entry["size"] for name, entry in files.items() if ZARR_FILE.fullmatch(name))


def has_scores(folder: Folder) -> bool:
    return (folder.read_if_present("metrics.csv") or b"").count(b"\n") > 1


@dataclass
class Results:
    """What a run found: `metrics` has one number a row, and `fields` the data behind the figures.

    `run` is the content of `run.json`: the settings, the inputs, and what became of all the work.
    """

    metrics: pd.DataFrame
    fields: xr.DataTree
    run: dict[str, Any]
    folder: str
    benchmarks: pd.DataFrame = field(
        default_factory=lambda: pd.DataFrame(columns=ARCHIVE_COLUMNS, dtype="str").astype(
            {"value": float}
        )
    )

    @classmethod
    def open(cls, path: Path) -> Self:
        """Read a results folder."""
        folder = Folder(absolute(path))
        run = folder.read_json("run.json")
        if not isinstance(run, dict) or "format" not in run:
            raise StudyError(
                f"{path}: holds no finished results (no run.json). Run the study first."
            )
        if run["format"] > FORMAT:
            raise StudyError(f"{path}: a later earthmark wrote these results. Upgrade earthmark.")
        metrics = _read_csv(folder, "metrics.csv")
        # Zarr reads a lost chunk as gaps. Not all results of format 1 note their size.
        if isinstance(run["fields"], dict) and run["fields"]["bytes"] != _stored_bytes(folder):
            raise StorageError(
                f"{folder / 'fields.zarr'}: some of it is missing or changed. Copy the whole "
                "folder again, or run the study again, which mends it from the store."
            )
        fields = xr.open_datatree(folder / "fields.zarr", engine="zarr", decode_timedelta=False)
        results = cls(metrics, fields, run, folder.url)
        if "benchmarks.csv" in run["files"]:
            results.benchmarks = _read_csv(folder, "benchmarks.csv")
        return results

    def write(self, files: Mapping[str, bytes]) -> None:
        """Write the folder. `run.json` goes first and comes last, so a torn one is never read."""
        folder = Folder(self.folder)
        before = folder.read_json("run.json") or {}
        if len(self.benchmarks):
            files = {
                **files,
                "benchmarks.csv": as_csv(self.benchmarks),
                "ranks.csv": as_csv(self.ranks),
            }
        # The marker lists the files too, so that those of a run that is killed are not forgotten.
        marker = folder.read_json(RESULTS_MARKER) or {}
        listed = dict.fromkeys([*marker.get("files", []), *before.get("files", [])])
        if files.keys() - set(marker.get("files", [])):
            marker["files"] = [*listed | dict.fromkeys(files)]
            folder.write(RESULTS_MARKER, json.dumps(marker))
        folder.remove("run.json")
        self.run["format"] = FORMAT
        self._renew_fields(folder, before.get("fields"))
        folder.write("metrics.csv", as_csv(self.metrics))
        # Classifiers are costly, so a run that trains none leaves the earlier ones.
        trained = any(name.startswith("classifiers/") for name in files)
        earlier = [name for name in listed if name not in files and ".." not in name]
        kept = [name for name in earlier if name.startswith("classifiers/") and not trained]
        for name in set(earlier) - set(kept):
            folder.remove(name)
        self.run["files"] = [*kept, *files]
        folder.write_all(files)
        if set(marker.get("files", [])) != set(self.run["files"]):
            folder.write(RESULTS_MARKER, json.dumps(marker | {"files": self.run["files"]}))
        folder.write("run.json", json.dumps(self.run, indent=1, ensure_ascii=False))

    def _renew_fields(self, folder: Folder, before: Any) -> None:
        """Write `fields.zarr`, unless it holds these fields already, and is whole."""
        digest = tokenize({node.path: node.to_dataset() for node in self.fields.subtree})
        self.run["fields"] = {"digest": digest, "bytes": _stored_bytes(folder)}
        if self.run["fields"] != before:
            folder.remove_zarr("fields.zarr")
            Folder(folder / "fields.zarr").write_all(written := tree_files(self.fields))
            self.run["fields"]["bytes"] = sum(map(len, written.values()))

    @property
    def failed(self) -> list[dict[str, str]]:
        """The work that failed, each with its `name` and `reason`."""
        return [work for work in self.run["work"] if work["status"] == "failed"]

    @property
    def breaches(self) -> list[str]:
        """A sentence for each limit that was not kept, and each model that blew up unscored."""
        return self.run.get("breaches", [])

    @property
    def has_limits(self) -> bool:
        return bool(self.run["settings"].get("require"))

    @property
    def unscored(self) -> dict[str, list[str]]:
        """For each model that broke down or breaches a limit, the diagnostics that it has lost."""
        return self.run.get("unscored", {})

    @property
    def models(self) -> list[str]:
        inputs = self.run["settings"]["datasets"].items()
        return [name for name, settings in inputs if settings["role"] == "model"]

    @property
    def judged(self) -> list[str]:
        """The models, less the perturbed twins that are there only to be set against a control."""
        datasets = self.run["settings"]["datasets"]
        return [name for name in self.models if "control" not in datasets[name]]

    def select(self, diagnostic: str, **allowed: str | Sequence[str]) -> pd.DataFrame:
        """Rows of a diagnostic: of an ensemble its mean, and of any other dataset its member.

        Each keyword is a column of `metrics`, with the value or values to keep. A name that matches
        nothing is an error, unless a model that broke down may be the reason.
        """
        for column in allowed.keys() - set(COLUMNS):
            raise StudyError(f"select: {unknown('column', column, COLUMNS)}")
        if any(diagnostic in lost for lost in self.unscored.values()):
            return self.rows(diagnostic, **allowed)
        if diagnostic not in self._by_diagnostic:
            raise StudyError(f"select: {unknown('diagnostic', diagnostic, self._by_diagnostic)}")
        for column, values in allowed.items():
            present = self._by_diagnostic[diagnostic][column].dropna().unique().tolist()
            for value in (value for value in _several(values) if value not in present):
                raise StudyError(f"select: {unknown(column, str(value), map(str, present))}")
        return self.rows(diagnostic, **allowed)

    def rows(self, diagnostic: str, **allowed: str | Sequence[str]) -> pd.DataFrame:
        """As `select`, but empty where a name matches nothing."""
        rows = self._by_diagnostic.get(diagnostic, self.metrics[:0])
        for column, values in allowed.items():
            rows = rows[rows[column].isin(_several(values))]
        return rows

    @functools.cached_property
    def _by_diagnostic(self) -> dict[str, pd.DataFrame]:
        return dict(iter(one_per_dataset(self.metrics).groupby("diagnostic")))

    @functools.cached_property
    def ranks(self) -> pd.DataFrame:
        """Each model's place among each archive of `benchmarks`, where 1 is best."""
        rows = pd.concat([self.metrics[:0], *map(self.rows, self.benchmarks.diagnostic.unique())])
        return rank(
            self.beside_observed(rows.merge(self.benchmarks[KEYS].drop_duplicates())),
            self.benchmarks,
        )

    def with_basis(self, rows: pd.DataFrame) -> pd.DataFrame:
        """Add to rows of `metrics` what they rest on.

        That is the `reference_years`, any `levels`, the `coverage` of the globe by the model and
        by the reference, and whether the model `is_partial` beside the reference. `of_region` and
        `of_reference` are the `Coverage` of the row's region, where the diagnostic tells it.
        """
        rows = rows.merge(self._bases, "left", PAIR).merge(self._regions, "left", [*PAIR, "region"])
        return rows.assign(is_partial=rows.coverage < MIN_COVERAGE * rows.reference_coverage)

    @functools.cached_property
    def _bases(self) -> pd.DataFrame:
        text, shares = [*PAIR, "reference_years", "levels"], ["coverage", "reference_coverage"]
        groups = [node.attrs for node in self.fields.subtree if "reference_years" in node.attrs]
        bases = pd.DataFrame(
            [dict.fromkeys(text, "") | own for own in groups], columns=[*text, *shares]
        )
        types = dict.fromkeys(text, "str") | dict.fromkeys(shares, "float")
        return bases.astype(types).drop_duplicates(PAIR)

    @functools.cached_property
    def _regions(self) -> pd.DataFrame:
        table = [
            [*(node.attrs.get(name, "") for name in PAIR), region, *shares]
            for node in self.fields.subtree
            if "reference_years" in node.attrs
            for region, shares in json.loads(node.attrs.get("regions", "{}")).items()
        ]
        types = dict.fromkeys([*PAIR, "region"], "str") | dict.fromkeys(Coverage._fields, "float")
        regions = pd.DataFrame(table, columns=list(types)).astype(types)
        return regions.drop_duplicates([*PAIR, "region"])

    def beside_observed(self, rows: pd.DataFrame) -> pd.DataFrame:
        """As `with_basis`, and with the reference's own number for those years as `observed`."""
        own = rows[rows.dataset == rows.reference]
        years = [
            spell(range(first, last + 1)) for first, last in zip(own.start, own.end, strict=True)
        ]
        own = own[["reference", *KEYS]].assign(observed=own.value, reference_years=years)
        return self.with_basis(rows).merge(own.astype({"reference_years": "str"}), "left")

    def crowd(self, diagnostic: str) -> pd.DataFrame:
        """The archived runs to draw behind a diagnostic: our models' experiment, or amip."""
        rows = self.benchmarks[self.benchmarks.diagnostic == diagnostic]
        experiments = [
            *(
                about["experiment"]
                for about in self.run["inputs"].values()
                if about["role"] == "model"
            ),
            "amip",
        ]
        archives = sorted(rows.archive.unique(), reverse=True)  # the latest CMIP first
        fitting = (
            name
            for experiment in experiments
            for name in archives
            if name.split()[-1] in experiment.split()
        )
        return rows[rows.archive == next(fitting, next(iter(archives), None))]

    def datasets(self, diagnostic: str) -> list[xr.Dataset]:
        """The groups of `fields` that belong to a diagnostic.

        Their attributes say what they are.
        """
        order = {name: number for number, name in enumerate(self.metrics.dataset.unique())}
        nodes = [node for node in self.fields.subtree if node.attrs.get("diagnostic") == diagnostic]
        nodes.sort(key=lambda node: (order.get(node.attrs.get("dataset"), 0), node.path))
        return [node.to_dataset().load() for node in nodes]

    def summary(self) -> dict[str, pd.DataFrame]:
        """A short table of headline numbers for each diagnostic, by its title."""
        return summarise(self)

    @functools.cached_property
    def cases(self) -> pd.DataFrame:
        """The numbers that the scorecard is made from."""
        return graded_cases(self)

    @property
    def scorecard(self) -> pd.DataFrame:
        """A row for each model and diagnostic, with the middle one of its `cases`.

        The `value` is NaN where a model is `unscored`.
        """
        return with_unscored(cells(self.cases), self.unscored)

    @functools.cached_property
    def figures(self) -> dict[str, Callable[[], "Figure"]]:
        """A function for each figure of the report, by its name. Call one to draw it."""
        return {plate.name: plate.draw for plate in self._plates}

    def figure(self, title: str, **choices: str) -> "Figure":
        """The first figure of a diagnostic, or with some words in its title, that fits `choices`.

        Those are the report's selectors, such as `dataset`, `variable`, `season` and `region`.
        """
        from earthmark.pipelines.report.plates import choose

        return choose(self._plates, title, choices).draw()

    @functools.cached_property
    def _plates(self) -> list["Plate"]:
        from earthmark.pipelines.report.printing import printable

        return printable(self)

    def __repr__(self) -> str:
        tables = (
            f"{title}\n{table.to_string(index=False)}" for title, table in self.summary().items()
        )
        return "\n\n".join([f"earthmark results in {self.folder}", *tables])

    def _repr_html_(self) -> str:
        from earthmark.pipelines.report.page import notebook_view

        return notebook_view(self)
