"""What the lessons' notebooks call. lessons/README.md is the syllabus."""

from minidl.course.exercises import check, expect, ready
from minidl.course.materials import source, text

__all__ = ["check", "expect", "ready", "source", "text"]
