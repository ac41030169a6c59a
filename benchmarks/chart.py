"""The comparison as an SVG of four bar charts."""

from html import escape

from benchmarks.contender import STEPWELL, STEPWELL_ALWAYS, TITLES
from benchmarks.results import Results
from benchmarks.tables import amount, captions

PANELS = {
    "runs_per_second": "more is better",
    "cpu_ms": "less is better",
    "latency_ms": "less is better",
    "crowd_seconds": "less is better",
}
COLOURS = {STEPWELL: "#0f766e", STEPWELL_ALWAYS: "#5eb8ae"}
PEER_COLOUR = "#a3acb9"
MARGIN, PANEL_WIDTH, PANEL_HEIGHT = 24, 440, 176
NAME_WIDTH, LONGEST_BAR, ROW_HEIGHT = 160, 180, 27


def _text(x: float, y: float, words: str, style: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" {style}>{escape(words)}</text>'


def _panel(results: Results, figure: str, left: int, top: int) -> list[str]:
    label, unit = captions(results.plan)[figure]
    medians = {name: results.median(name, figure) or 0 for name in results.rounds}
    shapes = [
        _text(left, top + 14, label, 'font-size="15" font-weight="600"'),
        _text(left, top + 32, PANELS[figure], 'font-size="12" fill="#636c76"'),
    ]
    for row, (name, median) in enumerate(medians.items()):
        x, y = left + NAME_WIDTH, top + 44 + row * ROW_HEIGHT
        width = LONGEST_BAR * median / max(medians.values())
        colour = COLOURS.get(name, PEER_COLOUR)
        shapes += [
            _text(left, y + 14, TITLES[name]),
            f'<rect x="{x}" y="{y}" width="{width:.1f}" height="19" rx="2" fill="{colour}"/>',
            _text(x + width + 7, y + 14, amount(median, unit)),
        ]
    return shapes


def chart(results: Results) -> str:
    width, height = 2 * PANEL_WIDTH + 2 * MARGIN, 2 * PANEL_HEIGHT + MARGIN
    lines = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" role="img" '
        f'viewBox="0 0 {width} {height}" '
        'font-family="system-ui, sans-serif" font-size="13" fill="#1f2328">',
        "<title>Stepwell beside DBOS and LangGraph</title>",
        # Its own background, so that it reads on a dark page too.
        f'<rect width="{width}" height="{height}" rx="8" fill="#fff"/>',
    ]
    for place, figure in enumerate(PANELS):
        row, column = divmod(place, 2)
        left, top = MARGIN + column * PANEL_WIDTH, MARGIN + row * PANEL_HEIGHT
        lines += _panel(results, figure, left, top)
    return "\n".join([*lines, "</svg>", ""])
