"""Compares the training speed of two builds of Baton, on the CPU workloads and layouts.

    scripts/run python3 benchmarks/two_builds.py OLDER_BATON

A shared machine's speed drifts by more than most changes gain. So both jobs are started together, and take
turns on the cores: each is suspended while the other runs for a tenth of a second. Their steps then meet the
same drift. The newer build is the `baton` that is on the PATH.
"""

import argparse
import contextlib
import json
import os
import signal
import statistics
import subprocess
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from runs import LAYOUTS, has_bf16
from workloads import CPU_WORKLOADS, WORKLOADS

TURN_SECONDS = 0.1
COMPARED_LAYOUTS = ["one-rank", "replicas", "stages-1f1b"]


class Job:
    def __init__(self, process: subprocess.Popen[bytes], folder: Path) -> None:
        self.process, self.log = process, folder / "run" / "metrics.jsonl"
        self.members = [process.pid]

    def step_seconds(self) -> list[float]:
        lines = self.log.read_text().split("\n")[:-1] if self.log.exists() else []
        return [json.loads(line)["step_seconds"] for line in lines]

    def send(self, number: int) -> None:
        for member in self.members:
            with contextlib.suppress(ProcessLookupError):
                os.kill(member, number)

    def find_ranks(self) -> None:
        for children in Path(f"/proc/{self.process.pid}/task").glob("*/children"):
            self.members += map(int, children.read_text().split())

    def take_turn(self) -> None:
        if self.process.poll() is not None:
            raise SystemExit(f"{self.process.args!r} ended with status {self.process.returncode}.")
        self.send(signal.SIGCONT)
        time.sleep(TURN_SECONDS)
        self.send(signal.SIGSTOP)


@contextlib.contextmanager
def warmed_up(binary: str, ranks: int, config: dict[str, Any]) -> Iterator[Job]:
    """A job that has taken its first step, and is suspended."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "config.json").write_text(json.dumps(config))
        command = ["mpirun", "-np", str(ranks)] * (ranks > 1) + [binary, "config.json"]
        with subprocess.Popen(command, cwd=folder, stdout=subprocess.DEVNULL) as process:
            job = Job(process, folder)
            try:
                while not job.step_seconds() and process.poll() is None:
                    time.sleep(TURN_SECONDS)
                job.find_ranks()
                job.take_turn()
                yield job
            finally:
                job.send(signal.SIGKILL)


def speedup(older: str, ranks: int, config: dict[str, Any], steps: int) -> float:
    with warmed_up(older, ranks, config) as before, warmed_up("baton", ranks, config) as now:
        # The steps that are under way have been suspended for unequal times.
        first = {job: len(job.step_seconds()) + 1 for job in (before, now)}
        while any(len(job.step_seconds()) < first[job] + steps for job in first):
            for job in first:
                job.take_turn()
        old, new = (statistics.mean(job.step_seconds()[first[job] :]) for job in first)
    return old / new


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument(
        "older", type=lambda path: str(Path(path).resolve(strict=True)), metavar="OLDER_BATON"
    )
    parser.add_argument("--workloads", nargs="+", choices=CPU_WORKLOADS, default=CPU_WORKLOADS)
    parser.add_argument("--steps", type=int, default=3, help="steps to time in each job (default: 3)")
    options = parser.parse_args()

    print(f"| Workload | {' | '.join(COMPARED_LAYOUTS)} |\n|{'---|' * (len(COMPARED_LAYOUTS) + 1)}")
    for precision in ["fp32", "bf16"] if has_bf16() else ["fp32"]:
        for name in options.workloads:
            config = WORKLOADS[name].baton_config() | {"bf16": {"enabled": precision == "bf16"}}
            config |= {"data": {"train": "synthetic"}, "train_steps": 900, "output_dir": "run"}
            cells = [
                f"{speedup(options.older, ranks, config | layout, options.steps):.2f}"
                for ranks, layout in map(LAYOUTS.__getitem__, COMPARED_LAYOUTS)
            ]
            print(f"| `{name}` {precision} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
