"""Draws the README's chart: `chart.py TITLE NAME=MILLISECONDS ... > docs/resnet18.svg`."""

import sys
from html import escape

WIDTH, LEFT, ROW = 560, 120, 30


def chart(title: str, times: dict[str, float]) -> str:
    height, scale = 44 + ROW * len(times), (WIDTH - LEFT - 80) / max(times.values())
    lines = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}"'
        ' font-family="sans-serif" font-size="14" fill="#222">',
        f'<rect width="{WIDTH}" height="{height}" rx="6" fill="#fff"/>',
        f'<text x="12" y="24" font-weight="bold">{escape(title)}</text>',
    ]
    for row, (name, time) in enumerate(times.items()):
        top, end = 38 + ROW * row, LEFT + round(time * scale)
        colour = "#1f6feb" if name == "heurcache" else "#a8b1bb"
        lines += [
            f'<text x="{LEFT - 8}" y="{top + 16}" text-anchor="end">{escape(name)}</text>',
            f'<rect x="{LEFT}" y="{top}" width="{end - LEFT}" height="22" fill="{colour}"/>',
            f'<text x="{end + 6}" y="{top + 16}">{time:.1f} ms</text>',
        ]
    return "\n".join([*lines, "</svg>"])


if __name__ == "__main__":
    pairs = (argument.split("=") for argument in sys.argv[2:])
    print(chart(sys.argv[1], {name: float(time) for name, time in pairs}))
