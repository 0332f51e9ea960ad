"""Gain against the number of workers, as a small SVG."""

from pathlib import Path

COLOURS = ["#0072b2", "#009e73", "#d55e00"]
MOST = 8


def point(workers: float, gain: float) -> tuple[float, float]:
    return 50 + 50 * (workers - 1), 310 - 33 * gain


def text(x: float, y: float, words: str, anchor: str = "middle", colour: str = "#333") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" text-anchor="{anchor}" fill="{colour}">{words}</text>'


def line(points: dict[int, float], colour: str, width: int) -> str:
    places = " ".join("{:.0f},{:.1f}".format(*point(*each)) for each in points.items())
    return f'<polyline points="{places}" fill="none" stroke="{colour}" stroke-width="{width}"/>'


def write_plot(path: Path, title: str, lines: dict[str, dict[int, float]]) -> None:
    parts = ['<rect width="580" height="360" fill="white"/>', text(50, 24, title, "start")]
    for gain in range(0, MOST + 1, 2):
        x, y = point(1, gain)
        parts += [line({1: gain, MOST: gain}, "#e5e5e5", 1), text(x - 10, y + 4, f"{gain}x", "end")]
    for count in sorted({count for points in lines.values() for count in points}):
        parts.append(text(point(count, 0)[0], 328, str(count)))
    x, label_y = point(MOST, MOST)
    parts += [text(225, 348, "workers"), line({1: 1, MOST: MOST}, "#999", 1)]
    parts.append(text(x + 10, label_y + 4, "ideal", "start", "#777"))
    for colour, (label, points) in zip(COLOURS, lines.items(), strict=True):
        parts.append(line(points, colour, 2))
        for each in points.items():
            x, y = point(*each)
            parts.append(f'<circle cx="{x:.0f}" cy="{y:.1f}" r="3" fill="{colour}"/>')
        label_y = max(y, label_y + 15)
        parts.append(text(x + 10, label_y + 4, label, "start", colour))
    path.write_text(
        '<svg xmlns="http://www.w3.org/2000/svg" width="580" height="360" viewBox="0 0 580 360" '
        'font-family="sans-serif" font-size="13">\n' + "\n".join(parts) + "\n</svg>\n"
    )
