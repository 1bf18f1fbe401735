"""Holds every include to the tables of docs/architecture.md, and every type to one definition."""

import re
from collections import defaultdict
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
ROWS = [
    [cell.strip(" `") for cell in line.strip("|").split("|")]
    for line in (ROOT / "docs/architecture.md").read_text().splitlines()
    if re.match(r"\| `\w+/", line)
]
MAY_USE = {row[0].rstrip("/"): row[2] for row in ROWS if len(row) == 4}
ENGINE_PARTS = [row[0].split("/")[1] for row in ROWS if len(row) == 2]


def sources(folder):
    return [file for file in (ROOT / folder).rglob("*") if file.suffix in (".h", ".cpp", ".cu")]


def includes(folder):
    """Each source of the folder with each of Baton's headers that it includes, split at the slashes."""
    for file in sources(folder):
        for header in re.findall(r'^#include "(.*)"', file.read_text(), re.MULTILINE):
            if (ROOT / header).exists():
                yield file.relative_to(ROOT).parts, Path(header).parts


def linked_types(file):
    """The full names of the types that the file defines outside any unnamed namespace."""
    scopes = []
    for line in file.read_text().splitlines():
        if opened := re.fullmatch(r"namespace ?([\w:]*) \{", line):
            scopes.append(opened[1])
        elif line.startswith("}  // namespace"):
            scopes.pop()
        elif (defined := re.match(r"(?:struct|class|enum class) ([\w:]+)[^;(<]*\{", line)) and all(scopes):
            yield "::".join([*scopes, defined[1]])


def reachable(folder):
    folders = list(MAY_USE)
    named = {"nothing": [], "all above": folders[: folders.index(folder)]}.get(
        MAY_USE[folder], [MAY_USE[folder]]
    )
    return {folder}.union(*map(reachable, named))


def test_a_folder_uses_only_those_that_it_may():
    assert list(MAY_USE) == ["configs", "data", "layers", "checkpointing", "engine", "launcher"]
    edges = [edge for folder in MAY_USE for edge in includes(folder)]
    assert len(edges) > 1000
    assert [(file, header) for file, header in edges if header[0] not in reachable(file[0])] == []


def test_a_part_of_the_engine_uses_only_those_above_it():
    def place(path):
        return ENGINE_PARTS.index(path[1] if len(path) > 2 else "*")

    edges = [(file, header) for file, header in includes("engine") if header[0] == "engine"]
    assert {place(file) for file, _ in edges} == set(range(len(ENGINE_PARTS)))
    assert [(file, header) for file, header in edges if place(header) > place(file)] == []


def test_no_two_types_have_one_name():
    """The linker would silently give both the inline members of one, wherever they are not inlined."""
    homes = defaultdict(set)
    for file in (file for folder in [*MAY_USE, "tests/fake_gpu"] for file in sources(folder)):
        for name in linked_types(file):
            homes[name].add(file)
    assert "baton::Config" in homes
    assert {name: files for name, files in homes.items() if len(files) > 1} == {}
