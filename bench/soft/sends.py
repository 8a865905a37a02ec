# SPDX-License-Identifier: BSD-2-Clause
"""Sends that both ends poll for."""
from collections.abc import Mapping

from measure import BUILD, Figure, Row, facts, perftest, ucx

WAYS = {"write-imm": "Write with immediate", "wr": "`ibv_wr_*`", "srq": "An SRQ", "ud": "UD"}
PLAIN = "A plain RC send"
LISTS = ("--post_list=32", "--cq-mod=32", "--recv_post_list=32")


def send_bandwidth(size: int) -> tuple[Figure, Figure]:
    return (lambda: perftest("ib_send_bw", size) * size / 1e9,
            lambda: ucx("tag_bw", size) * size / 1e9)


def ucx_rate() -> float:
    return ucx("tag_bw", 8) / 1e6


def way_rows(way: str, work: str, settings: Mapping[str, str] | None = None) -> list[Row]:
    program = str(BUILD / "bench/soft/soft_ways")

    def latency(name: str) -> Figure:
        return lambda: facts(program, name, "us", settings=settings)["us"]

    def time_in_stream(name: str) -> Figure:
        return lambda: 1e3 / facts(program, name, "rate", settings=settings)["rate"]

    return [Row(f"{work}, {unit}", PLAIN, "≤", 1.2, figure(way), figure("send"), polls=True)
            for unit, figure in (("µs one way", latency), ("ns in a stream", time_in_stream))]


ROWS = tuple(row._replace(polls=True) for row in (
    Row("`ib_send_lat`, 8 B, µs", "UCX `tag_lat`", "≤", 1,
        lambda: perftest("ib_send_lat", 8), lambda: ucx("tag_lat", 8)),
    Row("`ib_send_bw`, 8 B, M/s", "UCX `tag_bw`", "≥", 1.5,
        lambda: perftest("ib_send_bw", 8) / 1e6, ucx_rate),
    Row("`ib_send_bw`, 8 B, lists of 32 with one completion, M/s", "UCX `tag_bw`", "≥", 3,
        lambda: perftest("ib_send_bw", 8, options=LISTS) / 1e6, ucx_rate),
    Row("`ib_send_bw`, 64 KiB, GB/s", "UCX `tag_bw`", "≥", 1.3, *send_bandwidth(65536)),
    Row("`ib_send_bw`, 1 MiB, GB/s", "UCX `tag_bw`", "≥", 1.1, *send_bandwidth(1 << 20)),
    *(row for way, work in WAYS.items() for row in way_rows(way, f"{work}, 8 B")),
))
