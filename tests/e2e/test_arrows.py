"""Holds every include to the tables of docs/architecture.md."""

import re
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
ROWS = [
    [cell.strip(" `") for cell in line.strip("|").split("|")]
    for line in (ROOT / "docs/architecture.md").read_text().splitlines()
    if re.match(r"\| `\w+/", line)
]
MAY_USE = {row[0].rstrip("/"): row[2] for row in ROWS if len(row) == 4}
ENGINE_PARTS = [row[0].split("/")[1] for row in ROWS if len(row) == 2]


def includes(folder):
    """Each source of the folder with each of Baton's headers that it includes, split at the slashes."""
    for file in (ROOT / folder).rglob("*"):
        if file.suffix in (".h", ".cpp", ".cu"):
            for header in re.findall(r'^#include "(.*)"', file.read_text(), re.MULTILINE):
                if (ROOT / header).exists():
                    yield file.relative_to(ROOT).parts, Path(header).parts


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
