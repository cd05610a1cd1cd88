"""What a report opens with: the scorecard's cells, and sentences made from the numbers."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import pandas as pd

from earthmark.pipelines.diagnostics import diagnostics
from earthmark.pipelines.report.methods import chapter
from earthmark.pipelines.report.words import season_in_words, typeset
from earthmark.pipelines.results import Results
from earthmark.pipelines.scorecard import CASE, fingerprint_verdicts, survivors

CLEAR = 0.05  # a standing beyond this, a tenth off the median, is worth a sentence
_SHADES = ("#7fb0d0", "#b4d0e3", "#e0ebf2", "#f6f6f4", "#f5e3d6", "#e8bfa3", "#d89b73")
_STEPS = (-0.33, -0.17, -CLEAR, CLEAR, 0.17, 0.33)  # half, 0.7, 0.9, 1.1, 1.4 and twice the median

READING = (
    "A cell holds the model's middle case, and the range of its cases: the variables, regions and "
    "seasons that it was scored in. Blue is nearer the ideal than the other models are in the same "
    "cases, and red further; the deepest shades are under half and over twice as far."
)

Choices = dict[str, str]


class Cell(NamedTuple):
    text: str
    details: list[str]
    choices: Choices  # that lead to its figure
    standing: float = float("nan")

    @property
    def colour(self) -> str:
        if pd.isna(self.standing):
            return "#ffffff"
        return _SHADES[sum(self.standing > step for step in _STEPS)]


class Column(NamedTuple):
    title: str
    words: str
    cells: dict[str, Cell]  # by model


class Sentence(NamedTuple):
    lead: str
    subject: str
    rest: str
    choices: Choices


def columns(results: Results) -> list[Column]:
    found = []
    for name, own in results.scorecard.query("cases > 0").groupby("diagnostic", sort=False):
        if grade := diagnostics()[name].grade:
            words = f"{grade.words}; ideally {grade.ideal:g}"
            cells = {row.dataset: _cell(row) for row in own.itertuples()}
            found.append(Column(chapter(name).title, words, cells))
    verdicts = {
        name: Cell(
            row.verdict,
            [f"{_percent(row.value)} of days pass"],
            {"diagnostic": "fingerprint", "dataset": name, "case": row.case},
        )
        for name, row in fingerprint_verdicts(results).iterrows()
    }
    members = {
        name: Cell(
            f"{row.stable} of {row.members}",
            [f"{row.members - row.stable} failed"] * int(row.stable < row.members),
            {"diagnostic": "stability", "dataset": name},
        )
        for name, row in survivors(results).iterrows()
    }
    found.append(
        Column("Fingerprint", "whether a classifier tells its days from observed ones", verdicts)
    )
    found.append(Column("Stability", "the members that stay sound to their end", members))
    return [column for column in found if column.cells]


def _percent(share: float) -> str:
    """Only all is 100 %, and only none is 0 %."""
    rounded = round(100 * share)
    edges = {0: "under 1", 100: "over 99"} if 0 < share < 1 else {}
    return f"{edges.get(rounded, rounded)} %"


def _choices(case: Any) -> Choices:
    return {name: getattr(case, name) for name in ("dataset", *CASE) if getattr(case, name)}


def _number(value: float, units: str) -> str:
    digits = ".0f" if abs(value) >= 100 else ".2f" if abs(value) >= 0.1 and units == "1" else ".2g"
    text = f"{value:{digits}}".replace("-", "−", value < 0)
    plural = "s" * (units == "pentad" and abs(value) != 1)
    return text if units == "1" else f"{text} {typeset(units)}{plural}".strip()


def _cell(row: Any) -> Cell:
    ends = " to ".join(_number(x, "1" * (row.units == "1")) for x in (row.lowest, row.highest))
    details = [ends, f"{row.cases} cases"]
    if row.cases == 1:
        details = [row.variable] * (len(diagnostics()[row.diagnostic].variables) != 1)
    details += [f"rank {row.rank:.0f} of {row.of:.0f}"] if pd.notna(row.rank) else []
    details += filter(None, [row.caveat])
    return Cell(_number(row.value, row.units), details, _choices(row), row.standing)


def reading(results: Results) -> str:
    return READING if len(results.cases) else ""


def sentences(results: Results) -> dict[str, list[Sentence]]:
    """For each model, where it does best and worst."""
    by_model = dict(iter(results.cases.groupby("dataset")))
    told = {name: list(_extremes(by_model[name])) for name in results.judged if name in by_model}
    for name, members in results.run.get("unstable", {}).items():
        ends = ", ".join(f"{member} from {date}" for member, date in members.items())
        choices = {"diagnostic": "stability", "dataset": name}
        told.setdefault(name, []).insert(
            0, Sentence("Unstable", ends, "Nothing later is scored", choices)
        )
    return {name: own for name, own in told.items() if own}


def _extremes(cases: pd.DataFrame) -> Iterator[Sentence]:
    """Beside the archive if it has ranks, beside the study's other models, and beside the ideal.

    The last compares unlike things, so it is said only where the others say nothing.
    """
    place = ((cases["rank"] - 0.5) / cases.of).dropna()
    place = place if place.nunique() > 1 else place[:0]
    distance = cases.distance[cases.units == "1"]
    told: set[int] = set()
    for sign, leads in (
        (-1, ("Best rank", "Largest strength", "Nearest the ideal")),
        (1, ("Worst rank", "Largest fault", "Furthest from the ideal")),
    ):
        beside = sign * cases.standing
        measures = [sign * place, beside[beside > CLEAR]]
        if not any(map(len, measures)) and distance.nunique() > 1:
            measures.append(sign * distance[~(beside < -CLEAR)[distance.index]])
        for lead, measure in zip(leads, measures, strict=False):
            if len(measure) and (chosen := measure.idxmax()) not in told:
                told.add(chosen)
                yield _sentence(lead, next(cases.loc[[chosen]].itertuples()))


def _sentence(lead: str, case: Any) -> Sentence:
    diagnostic = diagnostics()[case.diagnostic]
    words = diagnostic.grade.words if diagnostic.grade else ""
    usual = "", "global", "annual", "monthly"
    parts = [
        x for x in (case.variable, case.region, season_in_words(case.season)) if x not in usual
    ]
    parts += [f"against {case.reference}"] * bool(case.reference)
    rest = f"There {words}{',' * (',' in words)} is {_number(case.value, case.units)}"
    if pd.notna(case.rank):
        rest += f", which ranks {case.rank:.0f} of {case.of:.0f} with {case.archive}"
    if pd.notna(case.usual) and not lead.endswith("rank"):
        rival = case.rival + ", the middle one of the others," * (case.rivals > 1)
        rest += f"; {rival} has {_number(case.usual, case.units)}"
    rest += f" ({case.caveat})" * bool(case.caveat)
    return Sentence(lead, f"{diagnostic.title} ({', '.join(parts)})", rest, _choices(case))


def fingerprint_sentence(results: Results) -> str:
    verdicts = fingerprint_verdicts(results)
    if verdicts.empty:
        return ""
    first, counts = verdicts.iloc[0], verdicts.verdict.value_counts()
    who = f"The classifier {first.method}".strip()
    if pd.notna(first.skill):
        withheld = ", with each model's family withheld" * first.case.startswith("family")
        who += f" has a balanced accuracy of {first.skill:.2f}{withheld}. It"
    if counts.get("no verdict") == len(verdicts):
        return f"{who} does no better than chance, and gives no verdict."
    apart = f"{counts.get('told apart', 0)} of {len(verdicts)} model{'s' * (len(verdicts) > 1)}"
    passing = ", ".join(verdicts.index[verdicts.verdict == "passes"])
    return (
        f"{who} tells {apart} from observations."
        + f" It takes most days of {passing} for observed." * bool(passing)
    )
