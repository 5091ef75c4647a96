import re

import nbformat
import pytest

from minidl.course.exercises import BLANK, PASSED, WRONG
from tests.lessons.notebooks import LESSONS, exercises, printed, read, run, solve, tagged

each_lesson = pytest.mark.parametrize("path", LESSONS, ids=lambda path: path.stem)


@pytest.fixture(autouse=True)
def offline(monkeypatch, tmp_path):
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path))


@each_lesson
def test_form(path):
    notebook = read(path)
    nbformat.validate(notebook)
    assert not any(cell.get("outputs") or cell.get("execution_count") for cell in notebook.cells)
    found = list(exercises(notebook))
    assert len(found) >= 3
    for exercise in found:
        assert exercise.mistakes
        assert re.findall(r"<summary>(\w+)", notebook.cells[exercise.index + 2].source) == ["Hint", "Solution"]


@pytest.mark.lessons
@each_lesson
def test_as_handed_out(path):
    for cell in run(read(path)).cells:
        if tagged(cell, "check"):
            assert re.search(f"^({BLANK}|{WRONG}): ", printed(cell), re.M) and f"{PASSED}: " not in printed(cell)


@pytest.mark.lessons
@each_lesson
def test_with_mistakes_and_then_solutions(path):
    cells = run(solve(read(path), with_mistakes=True)).cells
    for cell in cells:
        said = printed(cell)
        assert "This cell uses your code" not in said
        if "says" in cell.metadata:
            assert f"{WRONG}: " in said and cell.metadata.says in said, said
        elif tagged(cell, "check"):
            assert f"{PASSED}: " in said and f"{WRONG}: " not in said, said
    assert any("image/png" in output.get("data", {}) for cell in cells for output in cell.get("outputs", []))
