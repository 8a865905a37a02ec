#!/usr/bin/env python3
# SPDX-License-Identifier: BSD-2-Clause
"""Checks that includes point one way. Reads the tree's file names from standard input.

A file named "layers" divides the C files below its folder into parts, by shell patterns in which a
folder ends with a slash. A file belongs to the first pattern that matches it, and every file must
match one. A part may include itself. What else it may include depends on the form of its line:

    a/ b.[ch]        One part: a layer. It may include every line above it.
    c/ | d/          Two parts of one layer, neither of which may include the other.
    e/ f/*/: g/ h/   Each match on the left is a part, which may include only what is on the right.
"""
import posixpath
import re
import sys
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Iterator, Optional

C_FILE = re.compile(r"\.(c|h|cc|cpp|S|inc|def)$")
INCLUDE = re.compile(r'\s*#\s*include(?:_next)?\b\s*(?:"([^"]+)"|<([^>]+)>)?')


def match(pattern: str, path: str) -> Optional[str]:
    """The file or folder at the start of the path that the pattern names."""
    wanted, names = pattern.rstrip("/").split("/"), path.split("/")
    fits = len(names) > len(wanted) if pattern.endswith("/") else len(names) == len(wanted)
    if fits and all(map(fnmatchcase, names, wanted)):
        return "/".join(names[:len(wanted)])
    return None


@dataclass
class Rule:
    line: int
    patterns: list[str]
    # None for a layer, which may include the lines above it.
    allowed: Optional[list[str]]


class Layers:
    def __init__(self, path: str) -> None:
        self.path = path
        self.folder = path.removesuffix("layers")
        self.rules: list[Rule] = []
        for number, line in enumerate(Path(path).read_text("utf-8-sig").splitlines(), 1):
            members, colon, allowed = line.partition("#")[0].partition(":")
            self.rules += [Rule(number, self.rooted(part), self.rooted(allowed) if colon else None)
                           for part in members.split("|")]

    def rooted(self, patterns: str) -> list[str]:
        return [self.folder + pattern for pattern in patterns.split()]

    def place(self, path: str) -> Optional[tuple[Rule, str]]:
        for rule in self.rules:
            for pattern in rule.patterns:
                if matched := match(pattern, path):
                    return rule, matched
        return None

    def forbids(self, source: str, target: str) -> bool:
        here, there = self.place(source), self.place(target)
        if not here or not there or here == there:
            return False
        rule, other = here[0], there[0]
        if rule.allowed is not None:
            return not any(match(pattern, target) for pattern in rule.allowed)
        return other is not rule and other.line >= rule.line

    def check(self, files: set[str], c_files: set[str]) -> Iterator[str]:
        for rule in self.rules:
            for pattern in rule.patterns + (rule.allowed or []):
                if not any(match(pattern, path) for path in files):
                    yield f"{self.path}:{rule.line}: nothing matches {pattern}"
        for path in sorted(c_files):
            if path.startswith(self.folder) and not self.place(path):
                yield f"{path}: is in no layer of {self.path}"


def resolve(source: str, name: str, quoted: bool, files: set[str]) -> list[str]:
    """Our files that an include may mean."""
    for folder in [posixpath.dirname(source), ""] if quoted else [""]:
        if (path := posixpath.normpath(posixpath.join(folder, name))) in files:
            return [path]
    # Any folder may be on the include path, but <link.h> and its like are the system's.
    if not quoted and "/" not in name:
        return []
    ending = "/" + re.sub(r"^(\.\./)+", "", posixpath.normpath(name))
    return sorted(path for path in files if ("/" + path).endswith(ending))


def check(files: set[str]) -> Iterator[str]:
    others = {path for path in files if path.endswith("/layers")}
    all_layers = [Layers(path) for path in ["layers", *sorted(others)]]
    c_files = set(filter(C_FILE.search, files))
    queue = sorted(c_files)
    for source in queue:
        for number, line in enumerate(Path(source).read_text("latin-1").split("\n"), 1):
            if not (include := INCLUDE.match(line)):
                continue
            if not (name := include[1] or include[2]):
                yield f"{source}:{number}: name the included file here, not through a macro"
                continue
            for target in resolve(source, name, bool(include[1]), files):
                if target not in c_files:
                    c_files.add(target)
                    queue.append(target)
                for layers in all_layers:
                    if layers.forbids(source, target):
                        yield f"{source}:{number}: may not include {target}: see {layers.path}"
    for layers in all_layers:
        yield from layers.check(files, c_files)


if __name__ == "__main__":
    sys.exit("\n".join(check(set(sys.stdin.read().splitlines()))) or None)
