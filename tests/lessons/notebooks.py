"""Reading a lesson's exercises, and running it.

An exercise is three cells in a row:
- code tagged `exercise`. Its metadata lists `mistakes`, each of which turns `right` in the solution into `wrong`, and
  for which the check must say `says`;
- code tagged `check`;
- Markdown tagged `solution`, whose last Python block can take the place of the first cell.
"""

import re
import tempfile
from dataclasses import dataclass
from pathlib import Path

import nbformat
from nbclient import NotebookClient
from nbformat.v4 import new_code_cell

LESSONS = sorted((Path(__file__).parents[2] / "lessons").glob("*.ipynb"))


@dataclass
class Exercise:
    index: int
    solution: str
    mistakes: list


def read(path):
    return nbformat.read(path, as_version=4)


def tagged(cell, tag):
    return tag in cell.metadata.get("tags", [])


def exercises(notebook):
    for index, cell in enumerate(notebook.cells):
        if tagged(cell, "exercise"):
            check, folded = notebook.cells[index + 1 : index + 3]
            assert tagged(check, "check") and tagged(folded, "solution"), cell.source
            yield Exercise(index, re.findall(r"```python\n(.*?)```", folded.source, re.S)[-1], cell.metadata.mistakes)


def solve(notebook, with_mistakes=False):
    """Fill in the solutions. A mistake comes before its solution, with a copy of the check."""
    for exercise in reversed(list(exercises(notebook))):
        cells = []
        for mistake in exercise.mistakes if with_mistakes else []:
            assert exercise.solution.count(mistake.right) == 1, mistake
            cells += [
                new_code_cell(exercise.solution.replace(mistake.right, mistake.wrong)),
                new_code_cell(notebook.cells[exercise.index + 1].source, metadata={"says": mistake.says}),
            ]
        notebook.cells[exercise.index].source = exercise.solution
        notebook.cells[exercise.index : exercise.index] = cells
    return notebook


def run(notebook):
    with tempfile.TemporaryDirectory() as folder:
        return NotebookClient(notebook, timeout=900, resources={"metadata": {"path": folder}}).execute()


def printed(cell):
    return "".join(output.get("text", "") for output in cell.get("outputs", []))
