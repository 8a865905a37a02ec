# SPDX-License-Identifier: BSD-2-Clause
"""The view through Python's os and pathlib."""
import ctypes
import errno
import glob
import os
import pathlib

PARENT = "/sys/devices/virtual/anyverbs/soft0"
(device,) = pathlib.Path("/sys/class/infiniband").iterdir()

assert device.is_symlink() and device.is_dir()
assert str((device / "device").resolve(strict=True)) == PARENT
assert os.path.realpath(device / "../..") == PARENT
assert (device / "device/numa_node").read_text() == "-1\n"
assert glob.glob("/sys/class/infiniband/*/ports/*/state") == [f"{device}/ports/1/state"]
assert [path.parent.name for path in device.rglob("port_xmit_data")] == ["counters"]
assert sum("state" in files for _, _, files in os.walk(device)) == 1
assert sum("state" in files for _, _, files, _ in os.fwalk(PARENT)) == 1

# A bad pointer is still the kernel's to refuse.
assert ctypes.CDLL(None, use_errno=True).access(8, 0) == -1 and ctypes.get_errno() == errno.EFAULT
