"""Holds every include to the tables of docs/architecture.md, and every type to one definition."""

import re
from collections import defaultdict
from functools import cache
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
ROWS = [
    [cell.strip(" `") for cell in line.strip("|").split("|")]
    for line in (ROOT / "docs/architecture.md").read_text().splitlines()
    if re.match(r"\| `\w+/", line)
]
MAY_USE = {row[0].rstrip("/"): row[2].split(", ") for row in ROWS if len(row) == 3}
PARTS = [tuple(row[0].split("/")[:2]) for row in ROWS if len(row) == 2]


def sources(folder):
    return [file for file in (ROOT / folder).rglob("*") if file.suffix in (".h", ".cpp", ".cu")]


@cache
def included_by(file):
    """The headers that a file names, with Baton's own as paths from the root."""
    names = re.findall(r'^#include ["<](.*?)[">]', file.read_text(), re.MULTILINE)
    return [f"include/{name}" if name.startswith("baton/") else name for name in names]


def includes(folder):
    """Each source of the folder with each of Baton's headers that it includes, split at the slashes."""
    for file in sources(folder):
        for header in included_by(file):
            if (ROOT / header).is_file():
                yield file.relative_to(ROOT).parts, Path(header).parts


@cache
def foreign_headers(file):
    """Those that a file includes itself or through Baton's own."""
    own = [ROOT / name for name in included_by(file) if (ROOT / name).is_file()]
    return {name for name in included_by(file) if not (ROOT / name).is_file()}.union(
        *map(foreign_headers, own)
    )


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
    return {folder}.union(*(reachable(other) for other in MAY_USE[folder] if other != "nothing"))


def test_a_folder_uses_only_those_that_it_may():
    assert list(MAY_USE) == [
        "include",
        "base",
        "configs",
        "data",
        "layers",
        "checkpointing",
        "engine",
        "launcher",
    ]
    edges = [edge for folder in MAY_USE for edge in includes(folder)]
    assert len(edges) > 1000
    assert [(file, header) for file, header in edges if header[0] not in reachable(file[0])] == []


@pytest.mark.parametrize("folder", ["engine", "launcher"])
def test_a_part_uses_only_those_above_it(folder):
    def place(path):
        return PARTS.index((folder, path[1] if len(path) > 2 else "*"))

    edges = [(file, header) for file, header in includes(folder) if header[0] == folder]
    assert {PARTS[place(file)] for file, _ in edges} == {part for part in PARTS if part[0] == folder}
    assert [(file, header) for file, header in edges if place(header) > place(file)] == []


@pytest.mark.parametrize(
    "folder", ["base", "configs", "data", "checkpointing", "engine/schedule", "engine/plan"]
)
def test_the_quick_folders_do_not_include_libtorch(folder):
    slow = re.compile(r"ATen/|torch/(?!headeronly/)|c10/core/")
    assert [file for file in sources(folder) if any(map(slow.match, foreign_headers(file)))] == []


def test_the_installed_headers_need_only_libtorch_and_the_standard_library():
    names = set().union(*map(foreign_headers, sources("include")))
    assert {name.split("/")[0] for name in names if "." in name} <= {"ATen", "c10", "torch"}


def test_every_folder_of_unit_tests_mirrors_one_of_the_sources():
    folders = {file.parent.relative_to(ROOT / "tests") for file in (ROOT / "tests").rglob("*_test.cpp")}
    assert len(folders) > 10 and [folder for folder in folders if not (ROOT / folder).is_dir()] == []


def test_every_file_that_the_page_names_exists():
    names = re.findall(r"`(\w+/[\w/]+\.\w+)`", (ROOT / "docs/architecture.md").read_text())
    assert len(names) > 30 and [name for name in names if not (ROOT / name).exists()] == []


def test_no_two_types_have_one_name():
    """The linker would silently give both the inline members of one, wherever they are not inlined."""
    homes = defaultdict(set)
    for file in (file for folder in [*MAY_USE, "tests/fake_gpu"] for file in sources(folder)):
        for name in linked_types(file):
            homes[name].add(file)
    assert "baton::Config" in homes
    assert {name: files for name, files in homes.items() if len(files) > 1} == {}
