#!/usr/bin/python3
# SPDX-License-Identifier: BSD-2-Clause
"""Run the listed tests of Debian's pyverbs suite. Each must pass: a skip is a failure.

usage: run_pyverbs.py SUITE_PARENT LIST DEVICE
"""
import os
import re
import sys
import unittest


def main():
    parent, listing, device = sys.argv[1:]
    with open(listing) as lines:
        names = [line.strip() for line in lines if not line.startswith("#")]

    sys.path[:0] = [parent, os.path.join(parent, "tests")]
    sys.argv[1:] = ["--dev", device]
    from args_parser import parser
    parser.parse_args()

    suite = unittest.defaultTestLoader.loadTestsFromNames(names)
    result = unittest.TextTestRunner(verbosity=2).run(suite)
    for test, reason in result.skipped:
        print(f"FAIL: {test.id()} was skipped: {reason}")

    with open("/proc/self/maps") as maps:
        loaded = {line.split(None, 5)[-1].strip() for line in maps}
    ours = os.path.realpath(os.environ["LD_LIBRARY_PATH"]) + "/"
    verbs = sorted(path for path in loaded if re.search(r"libibverbs|rdmav\d|/rxe\.so", path))
    print("loaded:", *verbs)
    if os.environ.get("ANYVERBS_DRIVER") == "system":
        as_chosen = (any(path.startswith(ours) for path in verbs) and ours + "anyverbs/rxe.so"
                     not in verbs and any("librxe-rdmav" in path for path in verbs))
    else:
        as_chosen = len(verbs) > 1 and all(path.startswith(ours) for path in verbs)

    passed = result.wasSuccessful() and not result.skipped and result.testsRun == len(names)
    return 0 if passed and as_chosen else 1


if __name__ == "__main__":
    sys.exit(main())
