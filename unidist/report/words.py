"""Figures as text, alike in the terminal and on the page."""

import math


def figure(value: float | None, digits: int = 3) -> str:
    return "-" if value is None or math.isnan(value) else f"{round(value, digits) + 0.0:.{digits}f}"


def percent(share: float | None) -> str:
    return figure(share and 100 * share, 1)
