# SPDX-License-Identifier: BSD-2-Clause
"""Log-log charts by message size, side by side in one SVG."""
import math

Series = dict[str, dict[int, float]]

WIDTH, HEIGHT, LEFT, TOP, BOTTOM = 430, 330, 52, 34, 78
COLOURS = ("#0b62d6", "#d9480f", "#2b8a3e", "#7048e8")


def size_text(size: int) -> str:
    for unit, name in ((1 << 20, "MiB"), (1 << 10, "KiB")):
        if size >= unit:
            return f"{size // unit} {name}"
    return f"{size} B"


def chart(title: str, series: Series) -> str:
    sizes = sorted({size for points in series.values() for size in points})
    values = [value for points in series.values() for value in points.values()]
    low, high = math.floor(math.log10(min(values))), math.ceil(math.log10(max(values)))
    right, floor = WIDTH - 24, HEIGHT - BOTTOM

    def x(size: int) -> float:
        return LEFT + (right - LEFT) * math.log(size / sizes[0]) / math.log(sizes[-1] / sizes[0])

    def y(value: float) -> float:
        return floor - (floor - TOP) * (math.log10(value) - low) / (high - low)

    parts = [f'<text x="{LEFT}" y="20" font-weight="bold">{title}</text>']
    for tick in (10.0 ** power for power in range(low, high + 1)):
        parts += [f'<path d="M{LEFT} {y(tick):.0f}H{right}" stroke="#ddd"/>',
                  f'<text x="{LEFT - 6}" y="{y(tick) + 4:.0f}" text-anchor="end">{tick:g}</text>']
    parts += [f'<text x="{x(size):.0f}" y="{floor + 16}" text-anchor="middle">'
              f'{size_text(size)}</text>' for size in sizes]
    for index, (name, points) in enumerate(series.items()):
        line = " ".join(f"{x(size):.0f},{y(value):.0f}" for size, value in points.items())
        parts += [f'<polyline points="{line}" fill="none" stroke="{COLOURS[index]}" '
                  'stroke-width="2"/>',
                  f'<text x="{LEFT + index % 2 * 170}" y="{floor + 42 + index // 2 * 18}" '
                  f'fill="{COLOURS[index]}">{name}</text>']
    return "\n".join(parts)


def svg(charts: dict[str, Series]) -> str:
    groups = "\n".join(f'<g transform="translate({index * WIDTH})">\n{chart(title, series)}\n</g>'
                       for index, (title, series) in enumerate(charts.items()))
    return (f'<svg xmlns="http://www.w3.org/2000/svg" width="{len(charts) * WIDTH}" '
            f'height="{HEIGHT}" font-family="sans-serif" font-size="12">\n'
            f'<rect width="100%" height="100%" fill="white"/>\n{groups}\n</svg>\n')
