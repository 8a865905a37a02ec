# SPDX-License-Identifier: BSD-2-Clause
"""One MPI rank. The first prints the mean time of an allreduce of one word."""
from array import array

from mpi4py import MPI

ROUNDS = 5000


def microseconds_each(rounds: int) -> float:
    world, one, total = MPI.COMM_WORLD, array("q", [1]), array("q", [0])
    start: float = MPI.Wtime()
    for _ in range(rounds):
        world.Allreduce(one, total, MPI.SUM)
    end: float = MPI.Wtime()
    assert total[0] == world.size
    return (end - start) / rounds * 1e6


if __name__ == "__main__":
    microseconds_each(ROUNDS // 5)  # the ranks connect on first use
    result = microseconds_each(ROUNDS)
    if MPI.COMM_WORLD.rank == 0:
        print(f"allreduce_us={result:.1f}")
