#!/usr/bin/python3
# SPDX-License-Identifier: BSD-2-Clause
"""Run every vendor-neutral test of Debian's pyverbs suite on soft0, and count the skips by cause.

None may fail, and none may skip but for a cause that CAUSES lists for it.

usage: pyverbs_suite.py SUITE_PARENT [NAME...]

With names, such as test_qp or test_qp.QPTest, it runs only those, and every one must pass.
"""
import collections
import os
import random
import re
import sys
import unittest

VENDOR_MODULES = ("test_mlx5", "test_efa", "test_cuda")
LEAST_PASSES = 125
# Each cause, with a pattern for the names of the tests that it excuses.
CAUSES = {
    "raw packet QPs, flow steering and RSS": r"_raw_qp|\.test_flow\.|\.test_rss_traffic\.",
    "a GPU to allocate a dma-buf from": r"\.DmaBuf",
    "tag matching": r"\.test_tag_matching\.",
    "huge pages reserved on the machine": r"_huge_",
    "sharing a context with ibv_import_device()": r"\.test_import",
}


def main():
    parent, *chosen = sys.argv[1:]
    folder = os.path.join(parent, "tests")
    sys.path[:0] = [parent, folder]
    sys.argv[1:] = ["--dev", "soft0"]
    from args_parser import parser
    parser.parse_args()

    modules = [f"tests.{name[:-3]}" for name in sorted(os.listdir(folder))
               if re.fullmatch(r"test_.*\.py", name) and not name.startswith(VENDOR_MODULES)]
    # The suite draws its sizes at random. This way a failure comes back.
    random.seed(1)
    suite = unittest.defaultTestLoader.loadTestsFromNames([f"tests.{n}" for n in chosen] or modules)
    result = unittest.TextTestRunner(verbosity=2).run(suite)

    skips: collections.Counter[str] = collections.Counter()
    unexcused = 0
    for test, reason in result.skipped:
        cause = next((c for c, names in CAUSES.items() if re.search(names, test.id())), None)
        if not cause:
            print(f"FAIL: {test.id()} was skipped: {reason}")
            unexcused += 1
        skips[cause or reason] += 1
    failed = len(result.failures) + len(result.errors)
    passed = result.testsRun - len(result.skipped) - failed
    print(f"{result.testsRun} tests: {passed} pass, {failed} fail, {len(result.skipped)} skip")
    for cause, count in skips.most_common():
        print(f"{count:4} {cause}")
    least = max(result.testsRun, 1) if chosen else LEAST_PASSES
    return 0 if result.wasSuccessful() and not unexcused and passed >= least else 1


if __name__ == "__main__":
    sys.exit(main())
