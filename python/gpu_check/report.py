"""The checks' results, and the two files that hold them."""

import json
from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any


class Failed(Exception):
    """A check found a fault. The first line says which, and any others are output that shows it."""


class Skipped(Exception):
    """A check cannot be made here, through no fault of Baton's."""


@dataclass
class Finding:
    """What a check that passed has seen."""

    detail: str
    figures: dict[str, Any] = field(default_factory=dict)
    output: str = ""


Checks = dict[str, Callable[[], Finding]]


@dataclass
class Check:
    name: str
    status: str = "running"
    seconds: float = 0
    detail: str = ""
    figures: dict[str, Any] = field(default_factory=dict)
    output: str = ""


class Report:
    """Is written again at every change, so that a run that is cut off still leaves what it found."""

    def __init__(self, folder: Path, device: str, parts: list[str]) -> None:
        self.folder = folder
        self.machine: dict[str, Any] = {"device": device}
        self.parts: dict[str, list[Check]] = {name: [] for name in parts}
        self.finished = False

    def status_of(self, checks: list[Check]) -> str:
        found = {check.status for check in checks}
        return next((s for s in ["failed", "running", "passed", "skipped"] if s in found), "not run")

    @property
    def status(self) -> str:
        status = self.status_of([check for checks in self.parts.values() for check in checks])
        return status if self.finished or status == "failed" else "running"

    def write(self) -> None:
        parts = {
            name: {"status": self.status_of(checks), "checks": [asdict(check) for check in checks]}
            for name, checks in self.parts.items()
        }
        record = {"status": self.status, "finished": self.finished, "machine": self.machine, "parts": parts}
        for name, text in {"report.json": json.dumps(record, indent=2), "report.md": self.markdown()}.items():
            partial = self.folder / f"{name}.part"
            partial.write_text(text + "\n", encoding="utf-8")
            partial.replace(self.folder / name)

    def markdown(self) -> str:
        lines = [f"# Baton's GPU check: {self.status}", ""]
        lines += [f"- {key}: {value}" for key, value in self.machine.items()]
        for name, checks in self.parts.items():
            lines += ["", f"## {name}: {self.status_of(checks)}", ""]
            if checks:
                lines += ["| Check | Result | Seconds | Found |", "|---|---|---|---|"]
            for check in checks:
                detail = check.detail.replace("|", "\\|")
                lines.append(f"| {check.name} | {check.status} | {check.seconds:.0f} | {detail} |")
            for check in checks:
                if check.output:
                    lines += ["", f"### {check.name}", "", *(f"    {x}" for x in check.output.splitlines())]
        return "\n".join(lines)
