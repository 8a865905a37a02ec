# SPDX-License-Identifier: BSD-2-Clause
"""Writes, reads and atomics on ordinary memory."""
from measure import KERNEL, Row, limit, perftest

# What sibling processes get under Yama.
RING_ONLY = {"ANYVERBS_SOFT_DIRECT": "off"}
SENDS = "Our `ib_send_bw`"


def one_call() -> float:
    return limit("kernel_us")


ROWS = (
    Row("`ib_write_bw`, 8 B, M/s", SENDS, "≥", 0.3,
        lambda: perftest("ib_write_bw", 8, count=2_000_000) / 1e6,
        lambda: perftest("ib_send_bw", 8) / 1e6),
    Row("`ib_write_lat`, 8 B, µs", KERNEL, "≤", 1.2,
        lambda: perftest("ib_write_lat", 8, count=50_000), one_call),
    Row("`ib_atomic_lat`, µs", KERNEL, "≤", 1.5,
        lambda: perftest("ib_atomic_lat", 8, count=50_000), one_call),
    Row("`ib_write_bw`, 64 KiB, GB/s", KERNEL, "≥", 0.9,
        lambda: perftest("ib_write_bw", 65536) * 65536e-9, lambda: limit("kernel_gbps")),
    Row("`ib_read_lat`, 8 B, ring only, µs", KERNEL, "≤", 1.5,
        lambda: perftest("ib_read_lat", 8, count=50_000, settings=RING_ONLY), one_call),
    Row("`ib_write_bw`, 64 KiB, ring only, GB/s", SENDS, "≥", 0.6,
        lambda: perftest("ib_write_bw", 65536, settings=RING_ONLY) * 65536e-9,
        lambda: perftest("ib_send_bw", 65536) * 65536e-9),
)
