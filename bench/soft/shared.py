# SPDX-License-Identifier: BSD-2-Clause
"""Writes, reads and atomics on memory that the peer maps."""
from collections.abc import Sequence
from functools import partial

from measure import KERNEL, Row, limit, perftest
from sends import way_rows

SHARING = {"ANYVERBS_SOFT_SHARE_MEMORY": "on"}
# From there neither process_vm_writev() nor /proc reaches the server, which is Yama's effect too.
CONFINED = ("unshare", "--map-root-user", "--pid", "--kill-child")


def latency_allowed() -> float:
    return max(0.2 * limit("kernel_us"), 1.5 * limit("line_us"))


def moved_rows(where: str, wrapper: Sequence[str]) -> list[Row]:
    moved = partial(perftest, wrapper=wrapper, settings=SHARING)
    latencies = [Row(f"`{name}`, 8 B, `--share-memory`{where}, µs",
                     f"0.2 {KERNEL}, or 1.5 cache lines if more", "≤", 1,
                     partial(moved, name, 8), latency_allowed)
                 for name in ("ib_write_lat", "ib_read_lat", "ib_atomic_lat")]
    return [*latencies,
            Row(f"`ib_write_bw`, 64 KiB, `--share-memory`{where}, GB/s", "`memcpy`", "≥", 0.8,
                lambda: moved("ib_write_bw", 65536, count=120_000) * 65536e-9,
                lambda: limit("memcpy_gbps"))]


ROWS = (
    Row("`ib_write_lat --mmap`, 8 B, µs", "a cache line", "≤", 1.5,
        lambda: perftest("ib_write_lat", 8, True), lambda: limit("line_us")),
    Row("`ib_write_bw --mmap`, 64 KiB, GB/s", "`memcpy`", "≥", 0.85,
        lambda: perftest("ib_write_bw", 65536, True, 120_000) * 65536e-9,
        lambda: limit("memcpy_gbps")),
    *way_rows("write-imm", "Write with immediate, 8 B, `--share-memory`", SHARING),
    *moved_rows("", ()),
    *moved_rows(", across PID namespaces", CONFINED),
)
