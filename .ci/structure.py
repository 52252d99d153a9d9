#!/usr/bin/env python3
"""Checks the rules of docs/architecture.md on what may depend on what.

- A crate uses only the crates below it.
- The daemon links no async runtime, TLS or NATS client.
- The files of a crate do not import each other in a cycle.
"""

import graphlib
import json
import re
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

# From the top down. Tests may use any crate.
CRATES = [
    "picket-bench",
    "pcap-tests",
    "picket",
    "picket-fleet",
    "picket-daemon",
    "picket-traffic",
    "picket-control",
    "picket-analysis",
    "picket-engine",
    "picket-inspect",
    "picket-policy",
    "picket-xdp",
    "picket-lab",
    "picket-netdev",
    "picket-watch",
    "picket-export",
    "picket-service",
    "picket-model",
]
# Crates that must not be among a crate's dependencies, however indirectly.
FORBIDDEN = {
    "picket-daemon": {"tokio", "rustls", "async-nats", "picket-analysis", "picket-export"},
    "picket-fleet": {"picket-daemon"},
    "picket-lab": {"picket-xdp"},
}

Module = tuple[str, ...]
NOT_CODE = re.compile(r"""//[^\n]*|r(#+)".*?"\1|'(?:\\.|[^'\\])'|"(?:\\.|[^"\\])*\"""", re.DOTALL)
UNIT_TESTS = re.compile(r"#\[cfg\(test\)\]\s*mod \w+ \{.*", re.DOTALL)
USE = re.compile(r"\b(pub(?:\([^)]*\))? )?use ([^;<]+);")
PATH = re.compile(r"(?<![\w:])\w+(?:::\w+)+")


def cargo(*arguments: str) -> str:
    return subprocess.check_output(["cargo", *arguments, "--locked"], text=True)


def leaves(tree: str) -> Iterator[tuple[Module, str]]:
    """Each path in the tree of a `use` statement, with the name that it gets."""
    prefixes: list[Module] = [()]
    for text, end in re.findall(r"([^{},]*)([{},]|$)", tree):
        written, _, alias = text.strip().partition(" as ")
        path = prefixes[-1] + tuple(re.findall(r"\w+|\*", written))
        if end == "{":
            prefixes.append(path)
            continue
        if written:
            path = path[:-1] if path[-1] == "self" else path
            yield path, alias or path[-1]
        if end == "}":
            prefixes.pop()


class Crate:
    """The files under one `src` folder, by module."""

    def __init__(self, source: Path) -> None:
        self.files: dict[Module, Path] = {}
        self.names: dict[Module, dict[str, Module]] = {}
        self.paths: dict[Module, list[Module]] = {}
        for file in source.rglob("*.rs"):
            module = file.relative_to(source).with_suffix("").parts
            if module[-1] == "mod" or module in {("lib",), ("main",)}:
                module = module[:-1]
            code = UNIT_TESTS.sub("", NOT_CODE.sub("", file.read_text()))
            uses = [(bool(pub), *leaf) for pub, tree in USE.findall(code) for leaf in leaves(tree)]
            rest = USE.sub("", code)
            words = set(re.findall(r"\w+", rest))
            self.files[module] = file
            self.names[module] = {name: path for _, path, name in uses}
            # Passing a name on with `pub use` is not using it.
            self.paths[module] = [path for pub, path, name in uses if not pub or name in words]
            self.paths[module] += [tuple(path.split("::")) for path in PATH.findall(rest)]

    def resolve(self, module: Module, path: Module) -> Module | None:
        """The module that defines what `path` names, if it is in this crate."""
        for position, word in enumerate(path):
            imported = self.names[module].get(word)
            if word == "crate":
                module = ()
            elif word == "super":
                module = module[:-1]
            elif (*module, word) in self.files:
                module = (*module, word)
            elif imported and imported[0] != word:
                return self.resolve(module, imported + path[position + 1 :])
            elif word != "self":
                return module if position > 0 else None
        # Naming a module uses nothing in it yet.
        return None

    def cycles(self) -> Iterator[str]:
        graph = {
            module: {used for path in paths if (used := self.resolve(module, path)) is not None}
            - {module}
            for module, paths in self.paths.items()
        }
        while True:
            try:
                graphlib.TopologicalSorter(graph).prepare()
                return
            except graphlib.CycleError as error:
                cycle: list[Module] = error.args[1][::-1]
                yield "import cycle: " + " -> ".join(str(self.files[module]) for module in cycle)
                graph[cycle[0]].remove(cycle[1])


def faults() -> Iterator[str]:
    for package in json.loads(cargo("metadata", "--no-deps", "--format-version=1"))["packages"]:
        name = package["name"]
        if name not in CRATES:
            yield f"{name} has no place in the list of crates"
            continue
        for used in package["dependencies"]:
            if used["kind"] != "dev" and used["name"] in CRATES[: CRATES.index(name)]:
                yield f"{name} uses {used['name']}, which is above it"
        folder = Path(package["manifest_path"]).parent.relative_to(Path.cwd())
        yield from Crate(folder / "src").cycles()
    for name, forbidden in FORBIDDEN.items():
        tree = cargo("tree", "--package", name, "--edges=normal", "--prefix=none")
        for used in sorted(forbidden & set(tree.split())):
            yield f"{name} depends on {used}"


if __name__ == "__main__":
    found = list(faults())
    print("\n".join(found) or "Dependencies run one way.")
    sys.exit(bool(found))
