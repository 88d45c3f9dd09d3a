"""Draws Tally's time and memory as shares of libtorch's."""

from html import escape

ROW = 26
TOP = 52
FULL = 250  # The length of libtorch's bar.
TIME_LEFT = 110
MEMORY_LEFT = 470
WIDTH = 780


def draw_chart(bars: list[tuple[str, float, float]]) -> str:
    """Each bar is a workload, how many times faster Tally is, and its share of the memory."""
    height = TOP + ROW * len(bars) + 10
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}" '
        'font-family="sans-serif" font-size="13" fill="#222">',
        f'<rect width="{WIDTH}" height="{height}" fill="#fff"/>',
    ]
    for left, title in (TIME_LEFT, "Time of a step"), (MEMORY_LEFT, "Peak resident memory"):
        parts.append(_text(left, 20, title, 'font-weight="bold"'))
        parts.append(_text(left, 40, "Tally", 'fill="#1f6fb5"'))
        parts.append(_text(left + FULL, 40, "libtorch's best", 'text-anchor="end" fill="#666"'))
    for index, (workload, ratio, memory) in enumerate(bars):
        top = TOP + ROW * index
        parts.append(_text(TIME_LEFT - 10, top + 14, workload, 'text-anchor="end"'))
        parts += _bar(TIME_LEFT, top, 1 / ratio, f"{ratio:.{1 if ratio >= 2 else 2}f}× as fast")
        parts += _bar(MEMORY_LEFT, top, memory, f"{memory:.0%}")
    return "\n".join([*parts, "</svg>", ""])


def _text(x: float, y: float, text: str, attributes: str) -> str:
    return f'<text x="{x}" y="{y}" {attributes}>{escape(text)}</text>'


def _bar(left: int, top: int, share: float, label: str) -> list[str]:
    return [
        f'<rect x="{left}" y="{top}" width="{FULL}" height="18" fill="#ddd"/>',
        f'<rect x="{left}" y="{top}" width="{FULL * share:.1f}" height="18" fill="#1f6fb5"/>',
        _text(left + FULL * max(share, 1) + 8, top + 14, label, 'text-anchor="start"'),
    ]
