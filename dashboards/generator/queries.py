"""Queries about the machine that is chosen on the machine dashboard."""

import re

from .panels import Line

HERE = 'instance="$instance"'


def now(metric: str) -> str:
    return f"hwmon_{metric}{{{HERE}}}"


def rate(metric: str) -> str:
    return f"rate({now(metric + '_total')}[$__rate_interval])"


def line(expr: str, legend: str, limit: bool = False, combine: str = "max") -> Line:
    """One line for each legend, however many series lie behind it."""
    labels = ", ".join(re.findall(r"{{(\w+)}}", legend))
    return Line(f"{combine}{f' by ({labels}) ' if labels else ''}({expr})", legend, limit)
