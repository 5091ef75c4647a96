"""How passed tests become points."""

from dataclasses import dataclass, field

from minidl.classroom.assignment import Assignment, Part


@dataclass(frozen=True)
class Outcome:
    id: str
    title: str
    part: str
    weight: float
    hidden: bool
    failure: str | None  # what the student is told, or None if the test passed

    @property
    def passed(self) -> bool:
        return self.failure is None


@dataclass(frozen=True)
class Share:
    """A part's visible tests, or its hidden ones."""

    hidden: bool
    points: float
    outcomes: list[Outcome]

    @property
    def passed(self) -> bool:
        return all(outcome.passed for outcome in self.outcomes)

    @property
    def score(self) -> float:
        if self.passed:
            return self.points
        earned = sum(outcome.weight for outcome in self.outcomes if outcome.passed)
        return round(self.points * earned / sum(outcome.weight for outcome in self.outcomes), 2)


@dataclass
class Grade:
    assignment: Assignment
    outcomes: list[Outcome]
    notes: list[str] = field(default_factory=list)  # about the submission as a whole

    def shares(self, part: Part) -> list[Share]:
        mine = [outcome for outcome in self.outcomes if outcome.part == part.name]
        kinds = sorted({outcome.hidden for outcome in mine})
        return [Share(kind, part.points / len(kinds), [o for o in mine if o.hidden == kind]) for kind in kinds]

    @property
    def scores(self) -> dict[str, float]:
        return {part.name: round(sum(share.score for share in self.shares(part)), 4) for part in self.assignment.parts}

    @property
    def total(self) -> float:
        return round(sum(self.scores.values()), 4)

    @property
    def is_full(self) -> bool:
        return bool(self.outcomes) and all(outcome.passed for outcome in self.outcomes)
