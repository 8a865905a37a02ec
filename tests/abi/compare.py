#!/usr/bin/env python3
# SPDX-License-Identifier: BSD-2-Clause
"""Compare our binary interface with rdma-core's, or with our own recorded baseline.

usage: compare.py release LIBRARY REFERENCE_INCLUDE_DIR REFERENCE_LIB_DIR
       compare.py baseline LIBRARY
       compare.py aarch64 REFERENCE_INCLUDE_DIR
       compare.py record LIBRARY

LIBRARY is our libibverbs. The baseline also covers the librdmacm beside it.

An interface is a set of facts, one a line: exported symbols with their versions, offsets and sizes
of members, values of enumerators and macros, and the types of functions.
"""
import re
import subprocess
import sys
import tempfile
from pathlib import Path

HERE = Path(__file__).resolve().parent
OUR_INCLUDES = [HERE.parent.parent / name / "include" for name in ("libibverbs", "librdmacm")]
BASELINE = HERE / "baseline-x86_64.txt"
# Only the facts that differ from those above.
BASELINE_AARCH64 = HERE / "baseline-aarch64.txt"
SHARED_HEADERS = [f"infiniband/{name}.h" for name in ("verbs", "sa", "tm_types", "opcode", "ib")]
CM_HEADERS = ["rdma/rdma_cma.h", "rdma/rdma_verbs.h"]
OUR_HEADERS = SHARED_HEADERS + CM_HEADERS + [
    f"infiniband/{name}.h" for name in ("anyverbs", "provider", "provider_uverbs")]
VENDORS = ["mlx5", "mlx4", "efa", "mana", "hns", "ionic"]

# Room that is free to be put to use, and structures that carry their size so that they can grow.
SPARE = re.compile(r"reserved|placeholder|_dummy|_compat_|^rdma_\w+_$", re.I)
GROWS = re.compile(r"size (verbs_context|anyverbs_(ops|provider|software_device|problem)) ")
# What a reference's header uses inside itself, or for static linking.
INTERNAL = re.compile(r"function _+ibv_reg_mr")


def run(*command, source=None):
    return subprocess.run(command, input=source, text=True, check=True,
                          stdout=subprocess.PIPE).stdout


def layouts(compile_, source, work):
    # Linked, because gdb cannot apply the relocations of another processor.
    run(*compile_, "-g", "-fno-eliminate-unused-debug-types", "-shared", "-nostdlib",
        "-o", f"{work}/types.o", source=source)
    return run("gdb", "-nx", "-batch", "-x", HERE / "dump_types.py", f"{work}/types.o").splitlines()


def functions(compile_, source, work):
    run(*compile_, "-fsyntax-only", "-aux-info", f"{work}/functions", source=source)
    pattern = r"\*/ (?:extern|static) (.*?)(\w*(?:ibv|rdma|anyverbs|ib_addr)_\w+) \((.*)\);(.*)"
    for result, name, parameters, note in re.findall(pattern, Path(work, "functions").read_text()):
        # A definition names its parameters, and lists those names in a note.
        for parameter in re.findall(r"\w+", note.partition(")")[0]):
            parameters = re.sub(rf" ?\b{parameter}(?=,|$)", "", parameters)
        yield f"function {name} {result.strip()} ({parameters})"


def macros(compile_, source, work):
    pattern = r"^#define ((?:IBV|RDMA|RAI|IB_ROCE|IB_GRH|ETHERNET_LL)_\w+) ."
    names = re.findall(pattern, run(*compile_, "-E", "-dM", source=source), re.M)
    prints = "".join(f'printf("macro {name} %lld\\n", (long long)({name}));' for name in names)
    run(*compile_, "-o", f"{work}/macros",
        source=f"{source}#include <stdio.h>\nint main(void) {{ {prints} }}")
    return run(f"{work}/macros").splitlines()


def header_facts(includes, headers, compiler="gcc", kinds=(layouts, functions, macros)):
    source = "".join(f"#include <{header}>\n" for header in headers)
    compile_ = [compiler, "-D_GNU_SOURCE", *(f"-I{folder}" for folder in includes), "-xc", "-"]
    with tempfile.TemporaryDirectory() as work:
        facts = {fact for kind in kinds for fact in kind(compile_, source, work)}
    return {fact for fact in facts if not SPARE.search(fact.split()[1]) and not GROWS.match(fact)}


def symbols(library, which):
    """Each is NAME@@VERSION if programs link to it by default, and else NAME@VERSION."""
    lines = run("nm", "-D", "--with-symbol-versions", which, library).splitlines()
    return {line.split()[-1] for line in lines if line.split()[-2] != "A"}


def our_facts(library):
    exports = {f"symbol {name}" for path in (library, Path(library).with_name("librdmacm.so.1"))
               for name in symbols(path, "--defined-only") if "ANYVERBS_PRIVATE" not in name}
    return exports | header_facts(OUR_INCLUDES, OUR_HEADERS)


def aarch64_layouts(includes, headers):
    return header_facts(includes, headers, "aarch64-linux-gnu-gcc", [layouts])


def subject(fact):
    return tuple(fact.split()[:2])


def check_aarch64(reference_include):
    ours = aarch64_layouts(OUR_INCLUDES, OUR_HEADERS)
    with tempfile.TemporaryDirectory() as include:
        # The rest of that folder is for this machine's processor.
        for folder in ("infiniband", "rdma"):
            Path(include, folder).symlink_to(Path(reference_include, folder))
        theirs = {fact for fact in aarch64_layouts([include], SHARED_HEADERS + CM_HEADERS)
                  if not fact.startswith("size ")}
    recorded = {subject(fact): fact for baseline in (BASELINE, BASELINE_AARCH64)
                for fact in baseline.read_text().splitlines()
                if fact.startswith(("size ", "member ", "value "))}
    return any([report_broken(wanted, ours, {"member", "value"})
                for wanted in (theirs, set(recorded.values()))])


def reference_facts(include, lib):
    exports = symbols(Path(lib, "libibverbs.so.1"), "--defined-only")
    wanted = {name for name in exports if "@@IBVERBS_1." in name}
    for vendor in VENDORS:
        if Path(lib, f"lib{vendor}.so.1").exists():
            imports = symbols(Path(lib, f"lib{vendor}.so.1"), "--undefined-only")
            wanted |= {name for name in imports if "@IBVERBS_PRIVATE" in name}
    # A later release's structures are longer, so only their members can be compared.
    return {f"symbol {name}" for name in wanted} | {
        fact for fact in header_facts([include], SHARED_HEADERS)
        if not fact.startswith("size ") and not INTERNAL.match(fact)}


def report_broken(wanted, ours, kinds=("symbol", "member", "value", "function", "macro")):
    """Prints each wanted fact that we lack, beside what we have in its place."""
    ours_by_subject = {subject(fact): fact for fact in ours}
    for fact in sorted(wanted - ours):
        print(f"wanted: {fact}\n  ours: {ours_by_subject.get(subject(fact), 'nothing')}")
    print(f"{len(wanted & ours)} of {len(wanted)} facts hold")
    assert {fact.split()[0] for fact in wanted} >= set(kinds), "some facts were not read"
    return bool(wanted - ours)


def main():
    if sys.argv[1:2] == ["release"] and len(sys.argv) == 5:
        return report_broken(reference_facts(*sys.argv[3:]), our_facts(sys.argv[2]))
    if sys.argv[1:2] == ["aarch64"] and len(sys.argv) == 3:
        return check_aarch64(sys.argv[2])
    if sys.argv[1:2] not in (["baseline"], ["record"]) or len(sys.argv) != 3:
        sys.exit(__doc__)
    ours, recorded = our_facts(sys.argv[2]), set(BASELINE.read_text().splitlines())
    if report_broken(recorded, ours):
        sys.exit("that would break programs or providers that were built already")
    if sys.argv[1] == "record":
        different = aarch64_layouts(OUR_INCLUDES, OUR_HEADERS) - ours
        for baseline, facts in (BASELINE, ours), (BASELINE_AARCH64, different):
            baseline.write_text("".join(f"{fact}\n" for fact in sorted(facts)))
    elif ours - recorded:
        print(*sorted(ours - recorded), sep="\n")
        sys.exit(f"those are new; to promise them, run: {sys.argv[0]} record {sys.argv[2]}")
    return 0


if __name__ == "__main__":
    sys.exit(main())
