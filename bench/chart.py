"""Draws each ratio against its target, as SVG."""

from html import escape

from bench.report import Result

LABELS, UNIT, ROW, TOP = 500, 110, 18, 46
# Longer bars are cut off here.
LONGEST = 3
MET, MISSED = "#2a7f62", "#c4452f"


def draw(results: list[Result]) -> str:
    shown = [result for result in results if result.target and result.other is not None]
    width, height = LABELS + UNIT * LONGEST + 110, TOP + ROW * len(shown) + 10
    line = LABELS + UNIT
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" '
            'font-family="sans-serif" font-size="12">',
            '<rect width="100%" height="100%" fill="white"/>',
            '<text x="10" y="20" font-weight="bold">Each ratio against its target. '
            "A shorter bar is better, and one that crosses the line is a miss.</text>",
            f'<line x1="{line}" x2="{line}" y1="{TOP - 4}" y2="{height - 8}" stroke="black"/>',
            f'<text x="{line}" y="{TOP - 8}" text-anchor="middle">target</text>',
            *(bar(result, TOP + ROW * place) for place, result in enumerate(shown)),
            "</svg>\n",
        ]
    )


def bar(result: Result, top: int) -> str:
    assert result.target
    ratio, low, high = result.judged(), result.target.low, result.target.high
    length = round(UNIT * min(low / ratio if low else ratio / high, LONGEST))
    name = escape(result.measure.replace("`", ""))
    return (
        f'<text x="{LABELS - 8}" y="{top + 12}" text-anchor="end">{name}</text>'
        f'<rect x="{LABELS}" y="{top + 2}" width="{length}" height="{ROW - 5}" '
        f'fill="{MET if result.is_met() else MISSED}"/>'
        f'<text x="{LABELS + max(length, UNIT) + 6}" y="{top + 12}">'
        f"{ratio:.2f} ({result.target})</text>"
    )
