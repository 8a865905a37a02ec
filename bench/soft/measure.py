# SPDX-License-Identifier: BSD-2-Clause
"""Ways to take one figure, from which each row of the table is made."""
import contextlib
import fcntl
import itertools
import os
import subprocess
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import BinaryIO, NamedTuple

BUILD = Path(os.environ["BUILD_DIR"])
UCX = os.environ["UCX_PERFTEST"]
OURS = {**os.environ, "LD_LIBRARY_PATH": str(BUILD / "lib"), "ANYVERBS_SOFT": "on"}
THEIRS = {**os.environ, "UCX_TLS": "posix,cma"}
PORTS = itertools.count(19000)

KERNEL = "`process_vm_writev`"

Figure = Callable[[], float]


class Row(NamedTuple):
    work: str
    peer: str
    bound: str
    target: float
    ours: Figure
    theirs: Figure
    polls: bool = False  # nobody sleeps or yields, so it may run under processors_awake()


@contextlib.contextmanager
def processors_awake() -> Iterator[None]:
    """A host moves a virtual processor when that wakes. So give each work that yields to all."""
    loops = [subprocess.Popen(["taskset", "-c", processor, "chrt", "--idle", "0", "setpriv",
                               "--pdeathsig", "KILL", "sh", "-c", "while :; do :; done"])
             for processor in "01"]
    try:
        time.sleep(0.05)
        yield
    finally:
        for loop in loops:
            loop.kill()
            loop.wait()


def pair(server: list[str], client: list[str], environment: Mapping[str, str],
         client_cpu: int = 1) -> list[float]:
    """Run both, the server on processor 0, and return the client's last row of numbers."""
    port = next(PORTS)
    with subprocess.Popen(["taskset", "-c", "0", "timeout", "60", *server, "-p", str(port)],
                          env=environment, close_fds=False, stdout=subprocess.DEVNULL,
                          stderr=subprocess.DEVNULL) as process:
        while process.poll() is None and f":{port:04X} " not in Path("/proc/net/tcp").read_text():
            time.sleep(0.01)
        output = subprocess.run(["taskset", "-c", str(client_cpu), "timeout", "60", *client, "-p",
                                 str(port), "127.0.0.1"], env=environment, text=True, check=True,
                                close_fds=False, stdout=subprocess.PIPE,
                                stderr=subprocess.STDOUT).stdout
    rows = [line.split() for line in output.splitlines() if line.strip()[:1].isdigit()]
    return [float(word) for word in rows[-1]]


def iterations(size: int, bandwidth: bool) -> int:
    """Enough for a few tenths of a second."""
    return min(4_000_000, (2 << 30) // size) if bandwidth else min(200_000, (512 << 20) // size)


def sealed_memfd(size: int) -> BinaryIO:
    """A peer maps only what cannot shrink, and is open in its owner. So perftest inherits this."""
    file = open(os.memfd_create("bench", os.MFD_ALLOW_SEALING), "rb+")
    os.set_inheritable(file.fileno(), True)
    file.truncate(size)
    fcntl.fcntl(file, fcntl.F_ADD_SEALS, fcntl.F_SEAL_SHRINK)
    return file


def perftest(name: str, size: int, mapped: bool = False, count: int = 0,
             wrapper: Sequence[str] = (), options: Sequence[str] = (),
             settings: Mapping[str, str] | None = None, client_cpu: int = 1) -> float:
    """Microseconds one way (the median), or messages a second."""
    bandwidth = name.endswith("bw")
    command = [name, "-F", "-s", str(size), "-n", str(count or iterations(size, bandwidth)),
               *options]
    with sealed_memfd(4 * size + 65536) as first, sealed_memfd(4 * size + 65536) as second:
        server, client = ([*command, f"--mmap=/proc/self/fd/{file.fileno()}"] if mapped
                          else command for file in (first, second))
        row = pair(server, [*wrapper, *client], {**OURS, **(settings or {})}, client_cpu)
    return row[4] * 1e6 if bandwidth else row[4]


def ucx(test: str, size: int) -> float:
    """In the same units."""
    bandwidth = test.endswith("bw")
    count = iterations(size, bandwidth)
    row = pair([UCX], [UCX, "-t", test, "-s", str(size), "-n", str(count), "-w", str(count // 10),
                       "-f"], THEIRS)
    return row[-1] if bandwidth else row[1]


def facts(*command: str, settings: Mapping[str, str] | None = None) -> dict[str, float]:
    output = subprocess.check_output(command, env={**OURS, **(settings or {})}, text=True)
    return {name: float(value) for name, value in (word.split("=") for word in output.split())}


def limit(name: str) -> float:
    return facts(str(BUILD / "bench/soft/soft_limits"), name)[name]
