# SPDX-License-Identifier: BSD-2-Clause
"""Measure soft0 and its peers in turn, and print each figure beside its target. See run."""
import argparse
import itertools
import os
import subprocess
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import plot

BUILD = Path(os.environ["BUILD_DIR"])
UCX = os.environ["UCX_PERFTEST"]
OURS = {**os.environ, "LD_LIBRARY_PATH": str(BUILD / "lib"), "ANYVERBS_SOFT": "on"}
THEIRS = {**os.environ, "UCX_TLS": "posix,cma"}
SIZES = (8, 64, 512, 4096, 65536, 1 << 20)
PORTS = itertools.count(19000)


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


def measure_once() -> dict[str, tuple[float, float]]:
    """Each row's own figure and its peer's, taken next to each other."""
    mmap_lat = perftest("ib_write_lat", 8, True)
    raw = facts(str(BUILD / "bench/soft/soft_limits"))
    rows = {
        "mmap_lat": (mmap_lat, raw["line_us"]),
        "write_bw": (perftest("ib_write_bw", 65536) * 65536e-9, raw["kernel_gbps"]),
        "write_lat": (perftest("ib_write_lat", 8), raw["kernel_us"]),
        "mmap_bw": (perftest("ib_write_bw", 65536, True, 120_000) * 65536e-9, raw["memcpy_gbps"]),
        "send_lat": (perftest("ib_send_lat", 8), ucx("tag_lat", 8)),
        "send_rate": (perftest("ib_send_bw", 8) / 1e6, ucx("tag_bw", 8) / 1e6),
    }
    for size in (65536, 1 << 20):
        rows[f"send_bw_{size}"] = (perftest("ib_send_bw", size) * size / 1e9,
                                   ucx("tag_bw", size) * size / 1e9)
    return rows


def print_row(work: str, ours: float, theirs: float, peer: str, bound: str, target: float) -> None:
    ratio = ours / theirs
    met = ratio <= target if bound == "at most" else ratio >= target
    print(f"| {work} | {ours:.3g} | {theirs:.3g} ({peer}) | {ratio:.2f} | {bound} {target:g} | "
          f"{'met' if met else 'MISSED'} |", flush=True)


def print_table(repeats: int) -> None:
    runs = [measure_once() for _ in range(repeats)]
    print("| Work | soft0 | Peer | Ratio | Target | |\n|---|---|---|---|---|---|")
    kernel = "`process_vm_writev`"
    for key, work, peer, bound, target in (
        ("send_lat", "`ib_send_lat`, 8 B, µs", "UCX `tag_lat`", "at most", 1),
        ("send_rate", "`ib_send_bw`, 8 B, M/s", "UCX `tag_bw`", "at least", 1.5),
        ("send_bw_65536", "`ib_send_bw`, 64 KiB, GB/s", "UCX `tag_bw`", "at least", 1.1),
        ("send_bw_1048576", "`ib_send_bw`, 1 MiB, GB/s", "UCX `tag_bw`", "at least", 1.1),
        ("write_lat", "`ib_write_lat`, 8 B, µs", kernel, "at most", 1.2),
        ("write_bw", "`ib_write_bw`, 64 KiB, GB/s", kernel, "at least", 0.9),
        ("mmap_lat", "`ib_write_lat --mmap`, 8 B, µs", "a cache line", "at most", 1.5),
        ("mmap_bw", "`ib_write_bw --mmap`, 64 KiB, GB/s", "`memcpy`", "at least", 0.85),
    ):
        # A virtual machine's speed drifts, so a figure counts only beside its own neighbour.
        ours, theirs = sorted((run[key] for run in runs), key=lambda p: p[0] / p[1])[repeats // 2]
        print_row(work, ours, theirs, peer, bound, target)
    for work, shape in (("10,000 QPs", ("2", "10000")), ("64 processes", ("64", "1"))):
        crowd = facts(str(BUILD / "tests/soft/soft_crowd"), *shape, "50000")
        print_row(f"One busy QP among {work}, µs", crowd["crowded_us"], crowd["alone_us"],
                  "alone", "at most", 1.2)
        print_row(f"Resident per idle QP, {work}, KiB", crowd["kib_per_qp"], 64, "the limit",
                  "at most", 1)
    lines = [run["mmap_lat"][1] for run in runs]
    print(f"\nA cache line took between {min(lines):.3f} and {max(lines):.3f} µs.")
    print(f"System calls per write with --mmap: {system_calls_per_write():.4f}")
    print("Both crowds ran under 1,024 descriptors, and then no process woke for 1.5 s.")


def sweep(measure: Callable[[int], float], bandwidth: bool) -> dict[int, float]:
    return {size: measure(size) * (size / 1e9 if bandwidth else 1) for size in SIZES}


def draw() -> str:
    return plot.svg({
        title: {
            "soft0 send": sweep(lambda size: perftest(f"ib_send_{kind}", size), kind == "bw"),
            "UCX tag": sweep(lambda size: ucx(f"tag_{kind}", size), kind == "bw"),
            "soft0 write, shared file":
                sweep(lambda size: perftest(f"ib_write_{kind}", size, True), kind == "bw"),
        } for title, kind in (("Latency one way, µs", "lat"), ("Bandwidth, GB/s", "bw"))
    })


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=11, help="rounds; the median ratio is shown")
    parser.add_argument("--no-sweep", action="store_true", help="leave out the plot by size")
    options = parser.parse_args()
    version = subprocess.check_output([UCX.replace("_perftest", "_info"), "-v"], text=True)
    print("UCX:", version.splitlines()[0].strip("# "), flush=True)
    print_table(options.repeats)
    if not options.no_sweep:
        os.write(3, draw().encode())


if __name__ == "__main__":
    main()
