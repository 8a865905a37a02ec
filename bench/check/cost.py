# SPDX-License-Identifier: BSD-2-Clause
"""Prints perftest's message rate without and with checking, and fails if too little is kept."""
import sys
from statistics import median

from measure import perftest

SIZE = 4096
MESSAGES = 200_000
TARGET = 0.2


def rate(program: str, check: str) -> float:
    return perftest(program, SIZE, count=MESSAGES, settings={"ANYVERBS_CHECK": check})


def main() -> int:
    repeats = int(sys.argv[1]) if len(sys.argv) > 1 else 5
    missed = False
    print("| 4 KiB | Off, messages/s | On, messages/s | Kept | Target |\n|---|---|---|---|---|")
    for program in sys.argv[2:] or ["ib_send_bw", "ib_write_bw", "ib_read_bw"]:
        runs = [(rate(program, "off"), rate(program, "on")) for _ in range(repeats)]
        off, on = (median(side) for side in zip(*runs))
        missed |= on / off < TARGET
        print(f"| `{program}` | {off:,.0f} | {on:,.0f} | {on / off:.2f} | {TARGET} |", flush=True)
    return missed


if __name__ == "__main__":
    sys.exit(main())
