"""Instruments for seeing inside a model. docs/inspection.md is the manual.

They work from outside, by wrapping the few calls that everything passes through, and so cost nothing when not in use.
"""

from minidl.inspection.divergence import Finding, first_divergence, first_nan
from minidl.inspection.gradients import check_gradients
from minidl.inspection.pictures import draw_attention, draw_load, draw_tape
from minidl.inspection.profiler import Profile, profile
from minidl.inspection.routes import colour_by_expert

__all__ = [
    "Finding", "Profile", "check_gradients", "colour_by_expert", "draw_attention", "draw_load", "draw_tape",
    "first_divergence", "first_nan", "profile",
]  # fmt: skip
