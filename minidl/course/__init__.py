"""What the lessons' notebooks call. lessons/README.md is the syllabus."""

from minidl.course.card import find_card, time_on_card
from minidl.course.exercises import check, expect, ready
from minidl.course.materials import source, text

__all__ = ["check", "expect", "find_card", "ready", "source", "text", "time_on_card"]
