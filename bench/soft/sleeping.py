# SPDX-License-Identifier: BSD-2-Clause
"""Programs that sleep on events, or that outnumber the processors."""
from pathlib import Path

from measure import BUILD, Row, facts, perftest

OVER_VERBS = ("--mca", "pml", "ucx", "--mca", "pml_ucx_tls", "any", "--mca", "pml_ucx_devices",
              "any", "--mca", "btl", "self", "-x", "UCX_TLS=rc_verbs,ud_verbs,self")
OVER_TCP = ("--mca", "pml", "ob1", "--mca", "btl", "tcp,self", "--mca", "btl_tcp_if_include", "lo")


def wakeups(name: str) -> float:
    return facts(str(BUILD / "bench/soft/soft_wakeups"), name)[name]


def allreduce(transport: tuple[str, ...]) -> float:
    """UCX would warn of a variable that it does not know, among the figures."""
    return facts("env", "-u", "UCX_PERFTEST", "taskset", "-c", "0,1",
                 "timeout", "60", str(BUILD / "bin/anyverbs"), "run", "--",
                 "mpirun", "--allow-run-as-root", "-n", "8",
                 "--oversubscribe", "--bind-to", "none", "--mca", "plm", "isolated",
                 *transport, "/usr/bin/python3", "-m", "mpi4py",
                 str(Path(__file__).with_name("allreduce.py")))["allreduce_us"]


ROWS = (
    Row("`ib_send_lat -e`, µs", "A pipe", "≤", 0.5,
        lambda: perftest("ib_send_lat", 8, count=10_000, options=("-e",)),
        lambda: wakeups("pipe_us")),
    Row("A request to a server that sleeps in `epoll`, µs", "The same over TCP", "≤", 1,
        lambda: wakeups("epoll_verbs_us"), lambda: wakeups("epoll_tcp_us")),
    Row("`ib_send_lat`, both ends on one core, µs", "Two processes that `sched_yield`", "≤", 2,
        lambda: perftest("ib_send_lat", 8, count=5_000, client_cpu=0),
        lambda: wakeups("yield_us")),
    Row("MPI allreduce, eight ranks on two cores, µs", "The same over TCP", "≤", 1,
        lambda: allreduce(OVER_VERBS), lambda: allreduce(OVER_TCP)),
)
