# SPDX-License-Identifier: BSD-2-Clause
"""Sends that both ends poll for."""
from measure import BUILD, Figure, Row, facts, perftest, ucx

WAYS = {"write-imm": "Write with immediate", "wr": "`ibv_wr_*`", "srq": "An SRQ", "ud": "UD"}
PLAIN = "A plain RC send"
LISTS = ("--post_list=32", "--cq-mod=32", "--recv_post_list=32")


def send_bandwidth(size: int) -> tuple[Figure, Figure]:
    return (lambda: perftest("ib_send_bw", size) * size / 1e9,
            lambda: ucx("tag_bw", size) * size / 1e9)


def ucx_rate() -> float:
    return ucx("tag_bw", 8) / 1e6


def latency_of(way: str) -> Figure:
    return lambda: facts(str(BUILD / "bench/soft/soft_ways"), way, "us")["us"]


def time_in_stream_of(way: str) -> Figure:
    return lambda: 1e3 / facts(str(BUILD / "bench/soft/soft_ways"), way, "rate")["rate"]


ROWS = tuple(row._replace(polls=True) for row in (
    Row("`ib_send_lat`, 8 B, µs", "UCX `tag_lat`", "≤", 1,
        lambda: perftest("ib_send_lat", 8), lambda: ucx("tag_lat", 8)),
    Row("`ib_send_bw`, 8 B, M/s", "UCX `tag_bw`", "≥", 1.5,
        lambda: perftest("ib_send_bw", 8) / 1e6, ucx_rate),
    Row("`ib_send_bw`, 8 B, lists of 32 with one completion, M/s", "UCX `tag_bw`", "≥", 3,
        lambda: perftest("ib_send_bw", 8, options=LISTS) / 1e6, ucx_rate),
    Row("`ib_send_bw`, 64 KiB, GB/s", "UCX `tag_bw`", "≥", 1.3, *send_bandwidth(65536)),
    Row("`ib_send_bw`, 1 MiB, GB/s", "UCX `tag_bw`", "≥", 1.1, *send_bandwidth(1 << 20)),
    *(Row(f"{work}, 8 B, {unit}", PLAIN, "≤", 1.2, figure(way), figure("send"))
      for way, work in WAYS.items()
      for unit, figure in (("µs one way", latency_of), ("ns in a stream", time_in_stream_of))),
))
