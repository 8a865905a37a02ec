# SPDX-License-Identifier: BSD-2-Clause
"""One of four MPI ranks: checked collectives, whose bytes must show in soft0's own counters.

usage: mpirun -n 4 python3 collectives.py ANYVERBS
"""
import json
import os
import subprocess
import sys
from array import array

from mpi4py import MPI

WORLD = MPI.COMM_WORLD
RANK, RANKS = WORLD.rank, WORLD.size
# Words in a block: one that goes inline, one that is copied, and one that takes a rendezvous.
COUNTS = (1, 500, 40000)


def block(sender, receiver, count):
    first = (sender * RANKS + receiver) << 32
    return array("q", range(first, first + count))


def allreduce(count):
    result = array("q", bytes(8 * count))
    WORLD.Allreduce(block(RANK, 0, count), result, MPI.SUM)
    blocks = [block(sender, 0, count) for sender in range(RANKS)]
    assert result == array("q", map(sum, zip(*blocks))), f"allreduce of {count} words"


def alltoall(count):
    outgoing, expected = array("q"), array("q")
    for peer in range(RANKS):
        outgoing += block(RANK, peer, count)
        expected += block(peer, RANK, count)
    result = array("q", bytes(8 * count * RANKS))
    WORLD.Alltoall(outgoing, result)
    assert result == expected, f"all-to-all of {count} words"


def bytes_so_far():
    """Of all ranks together, since a read counts for the rank that receives the data."""
    report = subprocess.check_output([sys.argv[1], "top", "--once", "--json", "--pid",
                                      str(os.getpid())])
    contexts = json.loads(report)["contexts"]
    return WORLD.allreduce(sum(context["totals"]["sent_bytes"] for context in contexts))


def main():
    assert RANKS == 4
    before = bytes_so_far()
    # However it is done, each rank must hear of every word of an allreduce, and get a block from
    # every other rank in an all-to-all.
    for collective, blocks in (allreduce, RANKS), (alltoall, RANKS * (RANKS - 1)):
        for count in COUNTS:
            collective(count)
        WORLD.Barrier()
        after = bytes_so_far()
        least = blocks * 8 * sum(COUNTS)
        assert after - before >= least, f"only {after - before} of {least} bytes crossed soft0"
        if RANK == 0:
            print(f"{collective.__name__} is right, and {after - before} bytes crossed soft0")
        before = after


if __name__ == "__main__":
    main()
