"""A three-part assignment that grades in a moment."""

from minidl.classroom.assignment import read_assignment, write_files

SETTINGS = """\
[assignment]
format = 1
title = Small
files = answers.py notes.md
forbid = minidl.ops.relu minidl.layers.ReLU minidl.Tensor.abs minidl.kernels torch

[limits]
seconds = 1.5
memory_mb = 300
output_kb = 50

[part first]
title = Double
points = 2

[part middle]
title = Rectify
points = 4

[part last]
title = Negate
points = 8

[manual notes]
title = Notes
points = 1
rubric = Any.
"""
SOURCE = """\
def double(x):
    # BEGIN SOLUTION first
    return 2 * x
    # END SOLUTION


def rectify(x):
    # BEGIN SOLUTION middle
    return x * (x > 0)
    # END SOLUTION


def negate(x):
    # BEGIN SOLUTION last
    return -x
    # HANDOUT: return x  # mend this
    # END SOLUTION
"""
VISIBLE = """\
from minidl.classroom.testing import expect, part, trying


@part("first")
def test_double(student, rng):
    for size in 1, 2, 3:
        x = rng.normal(size=size)
        with trying(x=x):
            expect(student.double(x), x + x, "double(x)", causes={"That is x itself.": x})


@part("middle")
def test_rectify(student, rng, reference):
    x = rng.normal(size=8)
    wanted = reference.rectify(x)["values"][0]
    with trying(x=x):
        expect(student.rectify(x), wanted, "rectify(x)")


@part("last")
def test_negate(student):
    assert student.negate(1) == -1
"""
HIDDEN = """\
from test_visible import test_rectify

from minidl.classroom.testing import part


@part("last", weight=3)
def test_two(student):
    assert student.negate(2) == -2


@part("last")
def test_three(student):
    assert student.negate(3) == -3
"""
REFERENCE = """\
def rectify(x):
    return {"values": (x.clip(0), None)}
"""
FILES = {
    "assignment.ini": SETTINGS,
    "README.md": "# Small\n\n<!-- rubric -->\n",
    "answers.py": SOURCE,
    "notes.md": "<!-- BEGIN SOLUTION notes -->\nA model answer.\n<!-- END SOLUTION -->\n",
    "test_visible.py": VISIBLE,
    "private/test_hidden.py": HIDDEN,
    "private/reference.py": REFERENCE,
}
RIGHT = "def double(x): return x + x\ndef negate(x): return -x\ndef rectify(x): return x.clip(0)\n"
FULL = {"first": 2, "middle": 4, "last": 8}


def make(folder, old="", new=""):
    """Write the assignment, with a replacement in whichever file has `old`."""
    write_files(folder, {name: text.replace(old, new).encode() for name, text in FILES.items()})
    return read_assignment(folder)


def rectifying(body):
    """A submission that is right in the first and last parts, and has these lines for the middle one."""
    lines = "".join(f"    {line}\n" for line in body.splitlines())
    return f"{RIGHT}def rectify(x):\n{lines}".encode()
