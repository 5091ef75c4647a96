"""A grade as text for a student, and as Gradescope's results.json."""

import textwrap
from typing import Any

from minidl.classroom.scores import Grade, Outcome
from minidl.training.progress import UNPRINTABLE


def plain(text: str) -> str:
    """What a submission prints must not drive a terminal."""
    return UNPRINTABLE.sub("?", text.replace("\r\n", "\n"))


def feedback(outcomes: list[Outcome]) -> str:
    """Each distinct failure once, under the name of the first test that met it."""
    groups: dict[str, list[Outcome]] = {}
    for outcome in outcomes:
        if outcome.failure is not None:
            groups.setdefault(outcome.failure, []).append(outcome)
    lines = [f"Passed {sum(outcome.passed for outcome in outcomes)} of {len(outcomes)} tests."]
    for failure, (first, *others) in groups.items():
        lines.append(f"Failed: {first.title}{' (hidden)' * first.hidden}{f', and {len(others)} more' * bool(others)}")
        lines.append(textwrap.indent(failure, "    "))
    return plain("\n".join(lines))


def report(grade: Grade) -> str:
    assignment, scores = grade.assignment, grade.scores
    lines = [f"{assignment.name}: {assignment.title}", *grade.notes, ""]
    if not grade.outcomes:
        return plain("\n".join(lines))
    for part in assignment.parts:
        outcomes = [outcome for outcome in grade.outcomes if outcome.part == part.name]
        if not all(outcome.passed for outcome in outcomes):
            lines += [f"{part.name}: {part.title}", textwrap.indent(feedback(outcomes), "  "), ""]
    width = max(len(part.name) for part in assignment.parts)
    lines += [f"{p.name:{width}}  {scores[p.name]:6g} / {p.points:<4g} {p.title}" for p in assignment.parts]
    lines += ["", f"Automatic points: {grade.total:g} / {assignment.points:g}"]
    if assignment.is_handout:
        lines[-1] += ", by the visible tests. Grading adds hidden ones."
    if assignment.manual:
        lines.append(f"Your instructor marks {sum(part.points for part in assignment.manual):g} more.")
    return plain("\n".join(lines)) + "\n"


def results(grade: Grade) -> dict[str, Any]:
    """An entry for each part's visible tests, and one for its hidden tests, shown once grades are published."""
    tests = [
        {
            "name": f"{part.name}: {part.title}{' (hidden tests)' * share.hidden}",
            "number": f"{number}.{1 + share.hidden}",
            "score": share.score,
            "max_score": share.points,
            "status": "passed" if share.passed else "failed",
            "output": feedback(share.outcomes),
            "output_format": "text",
            "visibility": "after_published" if share.hidden else "visible",
        }
        for number, part in enumerate(grade.assignment.parts, 1)
        for share in grade.shares(part)
    ]
    notes = plain("\n".join(grade.notes))
    return {
        "score": grade.total,
        "output": notes,
        "output_format": "text",
        "stdout_visibility": "hidden",
        "tests": tests,
    }
