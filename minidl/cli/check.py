"""Run an assignment's tests on your work, and print the points and what to look at."""

from argparse import ArgumentParser, Namespace
from importlib.util import find_spec
from pathlib import Path

from minidl.files import write_json
from minidl.training.progress import say


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("folder", type=Path, metavar="ASSIGNMENT_FOLDER", help="such as course/assignments/1-autograd")
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write the result as Gradescope's results.json")


def require_pytest() -> None:
    if find_spec("pytest") is None:
        raise RuntimeError("the tests need pytest. Install it with: python -m pip install pytest")


def run(options: Namespace) -> int:
    from minidl.classroom.assignment import read_assignment
    from minidl.classroom.grading import grade
    from minidl.classroom.reports import report, results

    assignment = read_assignment(options.folder)
    require_pytest()
    say("Running the tests. The first run may also spend a minute compiling kernels.")
    result = grade(assignment, assignment.own_work)
    result.notes += [f"{name} is missing." for name in assignment.files if name not in assignment.own_work]
    print(report(result), end="")
    if options.json:
        options.json.parent.mkdir(parents=True, exist_ok=True)
        write_json(options.json, results(result))
    return 0 if result.is_full else 1
