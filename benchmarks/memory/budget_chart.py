"""Draws a step's peak memory against its time, in a panel for each net."""

import math
from html import escape
from typing import NamedTuple

PANEL = 176
PLOT_WIDTH = 140
TOP = 56
BOTTOM = 226
COLORS = {"Tally": "#1f6fb5", "PyTorch": "#c8551b"}


class Point(NamedTuple):
    framework: str
    step: str
    mib: float
    time: float  # As a ratio to Tally's plain step.


def draw_chart(panels: dict[str, list[Point]]) -> str:
    width, height = 24 + PANEL * len(panels), BOTTOM + 44
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" '
        'font-family="sans-serif" font-size="12" fill="#222">',
        f'<rect width="{width}" height="{height}" fill="#fff"/>',
        _text(36, 18, "Tally: ○ plain, ● with a budget", f'fill="{COLORS["Tally"]}"'),
        _text(
            250, 18, "PyTorch: ○ plain, ● with checkpoints by hand", f'fill="{COLORS["PyTorch"]}"'
        ),
        _text(
            width / 2,
            height - 8,
            "Peak memory in MiB. Upwards: time, as a multiple of Tally's plain step.",
            'text-anchor="middle" fill="#666"',
        ),
    ]
    for index, (net, points) in enumerate(panels.items()):
        parts += _panel(36 + PANEL * index, net, points)
    return "\n".join([*parts, "</svg>", ""])


def _panel(left: int, net: str, points: list[Point]) -> list[str]:
    most_mib = 1.08 * max(point.mib for point in points)
    most_time = math.ceil(1.05 * max(point.time for point in points))
    parts = [_text(left, TOP - 12, net, 'font-weight="bold"')]
    for time in range(most_time + 1):
        y = BOTTOM - (BOTTOM - TOP) * time / most_time
        parts.append(f'<path d="M{left} {y:.1f}h{PLOT_WIDTH}" stroke="#ddd"/>')
        parts.append(_text(left - 5, y + 4, f"{time}×", 'text-anchor="end" fill="#666"'))
    for framework, color in COLORS.items():
        own = sorted(
            (point for point in points if point.framework == framework), key=lambda point: point.mib
        )
        places = [
            (
                left + PLOT_WIDTH * point.mib / most_mib,
                BOTTOM - (BOTTOM - TOP) * point.time / most_time,
            )
            for point in own
        ]
        line = " ".join(f"{x:.1f},{y:.1f}" for x, y in places)
        parts.append(f'<polyline points="{line}" fill="none" stroke="{color}"/>')
        for point, (x, y) in zip(own, places, strict=True):
            fill = "#fff" if point.step == "plain" else color
            parts.append(
                f'<circle cx="{x:.1f}" cy="{y:.1f}" r="4" fill="{fill}" stroke="{color}"/>'
            )
            if point in (own[0], own[-1]):
                below = framework == "Tally"
                parts.append(
                    _text(
                        x + (-6 if point == own[0] else 6),
                        max(place[1] for place in places) + 18 if below else y - 9,
                        f"{point.mib:,.0f}",
                        f'text-anchor="middle" fill="{color}"',
                    )
                )
    return parts


def _text(x: float, y: float, text: str, attributes: str) -> str:
    return f'<text x="{x:.1f}" y="{y:.1f}" {attributes}>{escape(text)}</text>'
