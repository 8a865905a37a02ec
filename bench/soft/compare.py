# SPDX-License-Identifier: BSD-2-Clause
"""Measure soft0 and its peers in turn, and print each figure beside its target. See run."""
import argparse
import itertools
import os
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import plot

BUILD = Path(os.environ["BUILD_DIR"])
UCX = os.environ["UCX_PERFTEST"]
OURS = {**os.environ, "LD_LIBRARY_PATH": str(BUILD / "lib"), "ANYVERBS_SOFT": "on"}
THEIRS = {**os.environ, "UCX_TLS": "posix,cma"}
SIZES = (8, 64, 512, 4096, 65536, 1 << 20)
PORTS = itertools.count(19000)

Figure = Callable[[], float]


class Row(NamedTuple):
    work: str
    peer: str
    bound: str
    target: float
    ours: Figure
    theirs: Figure


class Sample(NamedTuple):
    line: float
    ours: float
    theirs: float


def pair(server: list[str], client: list[str], environment: dict[str, str]) -> list[float]:
    """Run both, each on its own processor, and return the client's last row of numbers."""
    port = next(PORTS)
    with subprocess.Popen(["taskset", "-c", "0", "timeout", "60", *server, "-p", str(port)],
                          env=environment, stdout=subprocess.DEVNULL,
                          stderr=subprocess.DEVNULL) as process:
        while process.poll() is None and f":{port:04X} " not in Path("/proc/net/tcp").read_text():
            time.sleep(0.01)
        output = subprocess.run(["taskset", "-c", "1", "timeout", "60", *client, "-p", str(port),
                                 "127.0.0.1"], env=environment, text=True, check=True,
                                stdout=subprocess.PIPE, stderr=subprocess.STDOUT).stdout
    rows = [line.split() for line in output.splitlines() if line.strip()[:1].isdigit()]
    return [float(word) for word in rows[-1]]


def iterations(size: int, bandwidth: bool) -> int:
    """Enough for a few tenths of a second."""
    return min(4_000_000, (2 << 30) // size) if bandwidth else min(200_000, (512 << 20) // size)


def perftest(name: str, size: int, mapped: bool = False, count: int = 0,
             wrapper: tuple[str, ...] = ()) -> float:
    """Microseconds one way (the median), or messages a second."""
    bandwidth = name.endswith("bw")
    command = [name, "-F", "-s", str(size), "-n", str(count or iterations(size, bandwidth))]
    with tempfile.NamedTemporaryFile() as first, tempfile.NamedTemporaryFile() as second:
        for file in (first, second):
            file.truncate(4 * size + 65536)
        server, client = ([*command, f"--mmap={file.name}"] if mapped else command
                          for file in (first, second))
        row = pair(server, [*wrapper, *client], OURS)
    return row[4] * 1e6 if bandwidth else row[4]


def ucx(test: str, size: int) -> float:
    """In the same units."""
    bandwidth = test.endswith("bw")
    count = iterations(size, bandwidth)
    row = pair([UCX], [UCX, "-t", test, "-s", str(size), "-n", str(count), "-w", str(count // 10),
                       "-f"], THEIRS)
    return row[-1] if bandwidth else row[1]


def facts(*command: str) -> dict[str, float]:
    output = subprocess.check_output(command, env=OURS, text=True)
    return {name: float(value) for name, value in (word.split("=") for word in output.split())}


def system_calls_per_write() -> float:
    """What 200,000 more writes add in the client's main thread."""
    totals = []
    for count in (30_000, 230_000):
        with tempfile.NamedTemporaryFile("r") as trace:
            perftest("ib_write_bw", 8, True, count, ("strace", "-o", trace.name))
            totals.append(len(trace.readlines()))
    return max(totals[1] - totals[0], 0) / 200_000


def limit(name: str) -> float:
    return facts(str(BUILD / "bench/soft/soft_limits"), name)[name]


def send_bandwidth(size: int) -> tuple[Figure, Figure]:
    return (lambda: perftest("ib_send_bw", size) * size / 1e9,
            lambda: ucx("tag_bw", size) * size / 1e9)


KERNEL = "`process_vm_writev`"
ROWS = (
    Row("`ib_send_lat`, 8 B, µs", "UCX `tag_lat`", "≤", 1,
        lambda: perftest("ib_send_lat", 8), lambda: ucx("tag_lat", 8)),
    Row("`ib_send_bw`, 8 B, M/s", "UCX `tag_bw`", "≥", 1.5,
        lambda: perftest("ib_send_bw", 8) / 1e6, lambda: ucx("tag_bw", 8) / 1e6),
    Row("`ib_send_bw`, 64 KiB, GB/s", "UCX `tag_bw`", "≥", 1.1, *send_bandwidth(65536)),
    Row("`ib_send_bw`, 1 MiB, GB/s", "UCX `tag_bw`", "≥", 1.1, *send_bandwidth(1 << 20)),
    Row("`ib_write_lat`, 8 B, µs", KERNEL, "≤", 1.2,
        lambda: perftest("ib_write_lat", 8, count=50_000), lambda: limit("kernel_us")),
    Row("`ib_write_bw`, 64 KiB, GB/s", KERNEL, "≥", 0.9,
        lambda: perftest("ib_write_bw", 65536) * 65536e-9, lambda: limit("kernel_gbps")),
    Row("`ib_write_lat --mmap`, 8 B, µs", "a cache line", "≤", 1.5,
        lambda: perftest("ib_write_lat", 8, True), lambda: limit("line_us")),
    Row("`ib_write_bw --mmap`, 64 KiB, GB/s", "`memcpy`", "≥", 0.85,
        lambda: perftest("ib_write_bw", 65536, True, 120_000) * 65536e-9,
        lambda: limit("memcpy_gbps")),
)


def take_samples(row: Row, repeats: int) -> list[Sample]:
    """A host may move virtual processors. A round in which it did so compares nothing."""
    samples = []
    for _ in range(repeats):
        before, ours, between = limit("line_us"), row.ours(), limit("line_us")
        theirs, lines = row.theirs(), (before, between, limit("line_us"))
        if max(lines) < 1.6 * min(lines):
            samples.append(Sample(between, ours, theirs))
    return samples


def verdict(samples: list[Sample], bound: str, target: float) -> str:
    """The round with the median ratio: ours, the peer's, the ratio and the number of rounds."""
    if not samples:
        return "no steady round"
    _, ours, theirs = sorted(samples, key=lambda s: s.ours / s.theirs)[len(samples) // 2]
    met = ours / theirs <= target if bound == "≤" else ours / theirs >= target
    return (f"{ours:.3g} / {theirs:.3g} = {ours / theirs:.2f}{'' if met else ', missed'} "
            f"({len(samples)})")


def print_table(repeats: int) -> None:
    results = [take_samples(row, repeats) for row in ROWS]
    lines = sorted(sample.line for samples in results for sample in samples)
    # Processors that share a cache, and those that do not, are two machines.
    border = lines[-1] / 2 if lines[-1] > 3 * lines[0] else 0
    sides = [False, True] if border else [True]
    print("| Work | Peer | Target |", *(
        f"Line {statistics.median(x for x in lines if (x > border) == far):.2f} µs |"
        for far in sides))
    print("|---|---|---|" + "---|" * len(sides))
    for row, samples in zip(ROWS, results):
        print(f"| {row.work} | {row.peer} | {row.bound} {row.target:g} |", *(
            verdict([s for s in samples if (s.line > border) == far], row.bound, row.target) + " |"
            for far in sides), flush=True)
    print(f"\nSystem calls per write with --mmap: {system_calls_per_write():.4f}\n")


def print_crowds(repeats: int) -> None:
    print("| Crowd | KiB per idle QP, ≤ 64 | One busy QP / the same alone, µs, ≤ 1.2 |")
    print("|---|---|---|")
    for work, shape in (("10,000 QPs", ("2", "10000")), ("64 processes", ("64", "1"))):
        runs = [facts(str(BUILD / "tests/soft/soft_crowd"), *shape, "20000")
                for _ in range(repeats)]
        latency = verdict([Sample(0, run["crowded_us"], run["alone_us"]) for run in runs], "≤", 1.2)
        print(f"| {work} | {max(run['kib_per_qp'] for run in runs)} | {latency} |", flush=True)
    print("\nBoth crowds ran under 1,024 descriptors, and then no process woke for 1.5 s.")


def chart(kind: str) -> plot.Series:
    """The best of passes that lie apart in time, so that a moved processor leaves no kink."""
    lines: dict[str, Callable[[int], float]] = {
        "soft0 send": lambda size: perftest(f"ib_send_{kind}", size),
        "UCX tag": lambda size: ucx(f"tag_{kind}", size),
        "soft0 write, shared file": lambda size: perftest(f"ib_write_{kind}", size, True),
    }
    passes = [{(name, size): lines[name](size) for size in SIZES for name in lines}
              for _ in range(5)]
    return {name: {size: max(one[name, size] for one in passes) * size / 1e9 if kind == "bw"
                   else min(one[name, size] for one in passes) for size in SIZES}
            for name in lines}


def draw() -> str:
    return plot.svg({"Latency one way, µs": chart("lat"), "Bandwidth, GB/s": chart("bw")})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=11, help="rounds; the median ratio is shown")
    parser.add_argument("--no-sweep", action="store_true", help="leave out the plot by size")
    options = parser.parse_args()
    version = subprocess.check_output([UCX.replace("_perftest", "_info"), "-v"], text=True)
    print("UCX:", version.splitlines()[0].strip("# "), flush=True)
    print_table(options.repeats)
    print_crowds(min(options.repeats, 11))
    if not options.no_sweep:
        os.write(3, draw().encode())


if __name__ == "__main__":
    main()
