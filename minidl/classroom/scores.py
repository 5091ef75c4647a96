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


@dataclass(frozen=True)
class Share:
    """A part's visible tests, or its hidden ones."""

    part: Part
    hidden: bool
    points: float
    outcomes: list[Outcome]

    @property
    def score(self) -> float:
        earned = sum(outcome.weight for outcome in self.outcomes if outcome.failure is None)
        if all(outcome.failure is None for outcome in self.outcomes):
            return self.points
        return round(self.points * earned / sum(outcome.weight for outcome in self.outcomes), 2)


@dataclass
class Grade:
    assignment: Assignment
    outcomes: list[Outcome]
    notes: list[str] = field(default_factory=list)  # about the submission as a whole

    def shares(self, part: Part) -> list[Share]:
        mine = [outcome for outcome in self.outcomes if outcome.part == part.name]
        kinds = sorted({outcome.hidden for outcome in mine})
        return [Share(part, kind, part.points / len(kinds), [o for o in mine if o.hidden == kind]) for kind in kinds]

    @property
    def scores(self) -> dict[str, float]:
        return {part.name: round(sum(share.score for share in self.shares(part)), 4) for part in self.assignment.parts}

    @property
    def total(self) -> float:
        return round(sum(self.scores.values()), 4)

    @property
    def is_full(self) -> bool:
        return bool(self.outcomes) and all(outcome.failure is None for outcome in self.outcomes)
