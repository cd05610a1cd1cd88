"""The account of a run: what became of each piece of work, and what was assumed on the way."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from earthmark.errors import DamagedStore, Unsuitable, explain, redact

Status = Literal["done", "reused", "skipped", "failed"]


class Work(NamedTuple):
    stage: str
    name: str
    status: Status
    reason: str = ""


class Shortfall(NamedTuple):
    """Something that a model's numbers lack. A name that is left empty stands for all."""

    dataset: str
    sentence: str
    diagnostic: str = ""
    variable: str = ""
    reference: str = ""
    case: str = ""
    region: str = ""
    is_breakdown: bool = False


@dataclass
class Ledger:
    work: list[Work] = field(default_factory=list)
    shortfalls: list[Shortfall] = field(default_factory=list)
    # By dataset and member, how those blew up of whose model nothing could be scored.
    ruined: dict[tuple[str, str], str] = field(default_factory=dict)
    notes: dict[tuple[str, str], list[str]] = field(default_factory=dict)
    unstable: dict[str, dict[str, str]] = field(
        default_factory=dict
    )  # dates, by dataset and member
    damage: list[str] = field(default_factory=list)  # found in the store, which a second try mends

    def add(self, stage: str, name: str, status: Status, reason: str = "") -> None:
        self.work.append(Work(stage, name, status, redact(reason)))

    def stopped(self, stage: str, name: str, error: BaseException) -> None:
        """Enter work that an error ended. Data that do not suit it are no failure."""
        if isinstance(error, DamagedStore):
            self.damage.append(str(error))
        self.add(
            stage, name, "skipped" if isinstance(error, Unsuitable) else "failed", explain(error)
        )

    def ended(self, stage: str, pieces: Iterable[object], outcome: object) -> None:
        """Enter the pieces of work of one task, given its result or its error."""
        for name in map(str, pieces):
            if isinstance(outcome, BaseException):
                self.stopped(stage, name, outcome)
            else:
                self.add(stage, name, "done")

    def note(self, dataset: str, subject: str, text: str) -> None:
        """Note something about a dataset. One remark on many of its variables is kept once."""
        subjects = self.notes.setdefault((dataset, redact(text)), [])
        if subject not in subjects:
            subjects.append(subject)

    def reasons(self, status: Status) -> dict[str, list[str]]:
        return reasons(self.work, status)

    def counts(self) -> Counter[str]:
        return Counter(work.status for work in self.work)


def reasons(work: Iterable[Work], status: Status) -> dict[str, list[str]]:
    """Each distinct reason for a status, with the names of the work that it applies to."""
    found: dict[str, list[str]] = {}
    for piece in work:
        if piece.status == status:
            found.setdefault(piece.reason, []).append(piece.name)
    return found
