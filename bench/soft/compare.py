# SPDX-License-Identifier: BSD-2-Clause
"""Measure soft0 and its peers in turn, and print each figure beside its target. See run."""
import argparse
import contextlib
import math
import os
import re
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable, Sequence
from typing import NamedTuple

import one_sided
import plot
import sends
import shared
import sleeping
from measure import BUILD, UCX, Row, facts, limit, perftest, processors_awake, ucx

ROWS = (*sends.ROWS, *one_sided.ROWS, *sleeping.ROWS, *shared.ROWS)
SIZES = (8, 64, 512, 4096, 65536, 1 << 20)
SPARE_ROUNDS = 3
PASSES = 3


class Sample(NamedTuple):
    line: float
    ours: float
    theirs: float


def system_calls_per_write() -> float:
    """What 200,000 more writes add in the client's main thread."""
    totals = []
    for count in (30_000, 230_000):
        with tempfile.NamedTemporaryFile("r") as trace:
            perftest("ib_write_bw", 8, True, count, ("strace", "-o", trace.name))
            totals.append(len(trace.readlines()))
    return max(totals[1] - totals[0], 0) / 200_000


def take_sample(row: Row) -> list[Sample]:
    """A host may move virtual processors. A round in which it did so compares nothing."""
    with processors_awake() if row.polls else contextlib.nullcontext():
        before, ours, between = limit("line_us"), row.ours(), limit("line_us")
        theirs, lines = row.theirs(), (before, between, limit("line_us"))
    return [Sample(between, ours, theirs)] if max(lines) < 1.6 * min(lines) else []


def take_samples(rows: Sequence[Row], repeats: int) -> tuple[list[list[Sample]], set[str]]:
    """A row's rounds lie apart in time, and it gets more if none was steady. Also, which failed."""
    results: list[list[Sample]] = [[] for _ in rows]
    failed = set()
    for number in range(repeats + SPARE_ROUNDS):
        for row, samples in zip(rows, results):
            if row.work in failed or (number >= repeats and samples):
                continue
            try:
                samples += take_sample(row)
            except subprocess.CalledProcessError as error:
                print(f"{row.work}: {error}\n{error.output or ''}", file=sys.stderr)
                failed.add(row.work)
    return results, failed


def summary(samples: list[Sample], bound: str, target: float) -> str:
    """The round with the median ratio: ours, the peer's, the ratio and the number of rounds."""
    if not samples:
        return "no steady round"
    _, ours, theirs = sorted(samples, key=lambda s: s.ours / s.theirs)[len(samples) // 2]
    met = ours / theirs <= target if bound == "≤" else ours / theirs >= target
    return (f"{ours:.3g} / {theirs:.3g} = {ours / theirs:.2f}{'' if met else ', missed'} "
            f"({len(samples)})")


def find_border(lines: Sequence[float]) -> float:
    """Processors that share a cache, and those that do not, are two machines. 0 if there is one."""
    def ratio(cut: int) -> float:
        return statistics.geometric_mean(lines[cut:]) / statistics.geometric_mean(lines[:cut])

    # Otsu's threshold, which a few odd rounds do not move.
    cut = max(range(1, len(lines)), default=0,
              key=lambda cut: cut * (len(lines) - cut) * math.log(ratio(cut)) ** 2)
    return lines[cut - 1] if cut and ratio(cut) > 2 else 0


def print_table(rows: Sequence[Row], repeats: int) -> bool:
    """Whether every row ran."""
    results, failed = take_samples(rows, repeats)
    lines = sorted(sample.line for samples in results for sample in samples)
    if not lines:
        raise SystemExit("No round was steady: the machine is busy, or its processors move.")
    border = find_border(lines)
    sides = [False, True] if border else [True]
    print("| Work | Peer | Target |", *(
        f"Line {statistics.median(x for x in lines if (x > border) == far):.2f} µs |"
        for far in sides))
    print("|---|---|---|" + "---|" * len(sides))
    for row, samples in zip(rows, results):
        print(f"| {row.work} | {row.peer} | {row.bound} {row.target:g} |", *(
            "failed |" if row.work in failed else
            summary([s for s in samples if (s.line > border) == far], row.bound, row.target) + " |"
            for far in sides), flush=True)
    return not failed


def print_scale(repeats: int) -> None:
    print("| Scale | KiB per idle QP, ≤ 64 | One busy QP / the same alone, µs, ≤ 1.2 |")
    print("|---|---|---|")
    for work, shape in (("10,000 QPs", ("2", "10000")), ("64 processes", ("64", "1"))):
        runs = [facts(str(BUILD / "tests/soft/soft_scale"), *shape, "20000")
                for _ in range(repeats)]
        samples = [Sample(0, run["among_many_us"], run["alone_us"]) for run in runs]
        latency = summary(samples, "≤", 1.2)
        print(f"| {work} | {max(run['kib_per_qp'] for run in runs)} | {latency} |", flush=True)
    print("\nBoth ran under 1,024 descriptors, and then no process woke for 1.5 s.")


def chart(kind: str) -> plot.Series:
    """The best of passes that lie apart in time, so that a moved processor leaves no kink."""
    lines: dict[str, Callable[[int], float]] = {
        "soft0 send": lambda size: perftest(f"ib_send_{kind}", size),
        "UCX tag": lambda size: ucx(f"tag_{kind}", size),
        "soft0 write, shared file": lambda size: perftest(f"ib_write_{kind}", size, True),
    }
    passes = [{(name, size): lines[name](size) for size in SIZES for name in lines}
              for _ in range(PASSES)]
    return {name: {size: max(one[name, size] for one in passes) * size / 1e9 if kind == "bw"
                   else min(one[name, size] for one in passes) for size in SIZES}
            for name in lines}


def draw() -> str:
    return plot.svg({"Latency one way, µs": chart("lat"), "Bandwidth, GB/s": chart("bw")})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=5, help="rounds; the median ratio is shown")
    parser.add_argument("--no-sweep", action="store_true", help="leave out the plot by size")
    parser.add_argument("--only", metavar="PATTERN", help="just the rows that match")
    options = parser.parse_args()
    rows = [row for row in ROWS if re.search(options.only or "", row.work)]
    if not rows:
        parser.error(f"no row matches {options.only}")
    version = subprocess.check_output([UCX.replace("_perftest", "_info"), "-v"], text=True)
    print("UCX:", version.splitlines()[0].strip("# "), flush=True)
    complete = print_table(rows, options.repeats)
    if not options.only:
        print(f"\nSystem calls per write with --mmap: {system_calls_per_write():.4f}\n")
        print_scale(min(options.repeats, PASSES))
    if not options.only and not options.no_sweep:
        os.write(3, draw().encode())
    if not complete:
        raise SystemExit("Some rows failed.")


if __name__ == "__main__":
    main()
