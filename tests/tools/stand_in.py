# SPDX-License-Identifier: BSD-2-Clause
"""To whoever starts it, anyverbs run looks like its command, even where it has to wait for it."""
import atexit
import os
import pty
import signal
import subprocess
import sys
from pathlib import Path

# Prints the number of each signal that it gets. Real-time signals queue, so a second would show.
ECHO = """
import os, signal, sys
numbers = {signal.SIGINT, signal.SIGHUP, signal.SIGTERM, signal.SIGRTMIN, signal.SIGRTMAX}
signal.pthread_sigmask(signal.SIG_BLOCK, numbers)
print(os.getpid(), flush=True)
while True:
    print(int(signal.sigwait(numbers)), flush=True)
"""


def start(command: list[str]) -> "subprocess.Popen[str]":
    # Not a session of its own: an orphaned group cannot be stopped.
    process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True,
                               preexec_fn=os.setpgrp)
    atexit.register(process.kill)
    return process


def number_from(process: "subprocess.Popen[str]") -> int:
    assert process.stdout
    return int(process.stdout.readline())


def check_status(run: list[str]) -> None:
    for script, status in ("exit 42", 42), ("kill -TERM $$", -15), ("kill -KILL $$", -9):
        assert subprocess.run(run + ["sh", "-c", script]).returncode == status


def check_inheritance(run: list[str]) -> None:
    def prepare() -> None:
        signal.signal(signal.SIGCHLD, signal.SIG_IGN)
        signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGUSR1})

    for command in ["grep", "^Sig[BI]", "/proc/self/status"], ["ls", "/proc/self/fd"]:
        plain = subprocess.check_output(command, preexec_fn=prepare)
        ours = subprocess.run(run + command, capture_output=True, preexec_fn=prepare).stdout
        assert plain and plain == ours, (plain, ours)


def check_signals(run: list[str]) -> None:
    process = start(run + [sys.executable, "-c", ECHO])
    number_from(process)
    for send in os.kill, os.killpg:
        for number in signal.SIGTERM, signal.SIGRTMIN:
            send(process.pid, number)
            assert number_from(process) == number
            os.kill(process.pid, signal.SIGRTMAX)
            assert number_from(process) == signal.SIGRTMAX, "a signal came twice"
    for stop, resume in ((os.kill, os.kill), (os.killpg, os.killpg), (os.killpg, os.kill)):
        for number in signal.SIGTSTP, signal.SIGSTOP:
            stop(process.pid, number)
            status = os.waitpid(process.pid, os.WUNTRACED)[1]
            assert os.WIFSTOPPED(status) and os.WSTOPSIG(status) == number
            resume(process.pid, signal.SIGCONT)
            os.kill(process.pid, signal.SIGRTMAX)
            assert number_from(process) == signal.SIGRTMAX
    process.kill()
    # This returns only once the command has gone too.
    assert process.communicate()[0] == ""


def check_parent(run: list[str]) -> None:
    signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGUSR2})
    process = start(run + ["sh", "-c", "kill -USR2 $PPID; exec >&-; read line; exit 3"])
    signal.sigwait({signal.SIGUSR2})
    assert process.stdout and process.stdin and process.stdout.read() == ""
    process.stdin.close()
    assert process.wait() == 3


def check_terminal(run: list[str]) -> None:
    pid, terminal = pty.fork()
    if not pid:
        os.execv(run[0], run + ["sh", "-c", 'read line; echo "got $line"; exec sleep 60'])
    os.write(terminal, b"it\n")
    seen = b""
    while b"got it" not in seen:
        seen += os.read(terminal, 100)
    os.write(terminal, b"\x03")
    assert os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]) == -signal.SIGINT


def check_segment_goes(run: list[str]) -> None:
    process = start(run + ["sh", "-c", "echo ${ANYVERBS_EXPECT_TRAFFIC%.*}; read line"])
    wanted = str(number_from(process))

    def exists() -> bool:
        rows = Path("/proc/sysvipc/shm").read_text().splitlines()
        return any(row.split()[1] == wanted for row in rows)

    assert exists()
    process.kill()
    process.wait()
    while exists():
        os.sched_yield()


signal.signal(signal.SIGINT, signal.SIG_DFL)
launcher = [os.environ["BUILD_DIR"] + "/bin/anyverbs", "run"]
for run in launcher, launcher + ["--expect-traffic"], launcher + ["--hosts", "2"]:
    for check in check_status, check_inheritance, check_signals, check_parent, check_terminal:
        print(check.__name__, *run, flush=True)
        check(run)
check_segment_goes(launcher + ["--expect-traffic"])
