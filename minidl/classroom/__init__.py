"""Handouts and grading. docs/teaching.md is the manual."""
