"""The command line, and the order and time limits of the parts."""

import argparse
import signal
import sys
import tempfile
import time
import traceback
from collections.abc import Callable
from pathlib import Path

from gpu_check.parts import families, nccl, selftest, speed, training
from gpu_check.report import Check, Checks, Failed, Finding, Report, Skipped
from gpu_check.workspace import Workspace

# The most valuable come first. Each has its seconds on a GPU and whatever those before it have left over, and
# may take some from those after it.
PARTS: dict[str, tuple[Callable[[Workspace], Checks], int]] = {
    "selftest": (selftest.checks, 110),
    "families": (families.checks, 70),
    "training": (training.checks, 50),
    "nccl": (nccl.checks, 60),
    "speed": (speed.checks, 145),
}
SETUP_SECONDS = 35
MOST_SECONDS_FROM_LATER_PARTS = 90
LONGEST_SECONDS = SETUP_SECONDS + sum(seconds for _, seconds in PARTS.values())
CPU_SLOWDOWN = 10  # A rehearsal may be on a few busy cores.

DESCRIBE_GPUS = """import json, torch
count = torch.cuda.device_count() if torch.cuda.is_available() else 0
gpus = map(torch.cuda.get_device_properties, range(count))
print(json.dumps([{"name": gpu.name, "bytes": gpu.total_memory, "bf16": gpu.major >= 8} for gpu in gpus]))"""


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="run",
        description="Checks whether Baton is right on this machine's GPU, and how fast it is.",
        epilog="It takes under eight minutes. The exit status is 1 if any check fails.",
    )
    parser.add_argument(
        "--out", required=True, type=Path, metavar="DIR", help="gets report.md, report.json and log.txt"
    )
    parser.add_argument(
        "--device", choices=["cuda", "cpu"], default="cuda", help="cpu rehearses at small sizes"
    )
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"{', '.join(PARTS)} (default: all)")
    arguments = parser.parse_intermixed_args()
    for part in arguments.parts:
        if part not in PARTS:
            parser.error(f'"{part}" is not a part. Use any of {", ".join(PARTS)}.')
    try:
        arguments.out.mkdir(parents=True, exist_ok=True)
        (arguments.out / "log.txt").touch()
    except OSError as error:
        parser.error(f"cannot write to {arguments.out}: {error.strerror}")
    return arguments


def set_up(workspace: Workspace, report: Report) -> Finding:
    workspace.install()
    report.machine["build"] = workspace.run(["baton", "--version"]).stdout.strip()
    if workspace.on_gpu:
        workspace.gpus = workspace.python("-c", DESCRIBE_GPUS)
        if not workspace.gpus:
            workspace.run(["baton", "selftest", "--device", "cuda"])  # It fails, and says why.
            raise Failed("PyTorch finds no GPU")
        report.machine["GPUs"] = ", ".join(gpu["name"] for gpu in workspace.gpus)
    return Finding(f"{report.machine['build']} starts under {sys.executable}")


def make_check(report: Report, part: str, name: str, work: Callable[[], Finding]) -> bool:
    """Records the check's result, whatever goes wrong in it, and returns whether it passed."""
    check = Check(name)
    report.parts[part].append(check)
    report.write()
    start = time.monotonic()
    try:
        found = work()
        check.status, check.detail, check.figures, check.output = (
            "passed",
            found.detail,
            found.figures,
            found.output,
        )
    except (Failed, Skipped) as outcome:
        check.status = "skipped" if isinstance(outcome, Skipped) else "failed"
        check.detail, _, check.output = str(outcome).partition("\n")
    except Exception as error:
        check.status, check.detail, check.output = "failed", repr(error), traceback.format_exc()
    check.seconds = round(time.monotonic() - start, 1)
    report.write()
    print(f"{check.status:<8}{part}, {name}: {check.detail}", flush=True)
    return check.status == "passed"


def run_parts(workspace: Workspace, report: Report, chosen: list[str]) -> None:
    scale = 1 if workspace.on_gpu else CPU_SLOWDOWN
    # The time of the parts that are left out is free from the start.
    end = time.monotonic() + scale * LONGEST_SECONDS
    planned = end - scale * sum(PARTS[part][1] for part in chosen)
    slack = scale * MOST_SECONDS_FROM_LATER_PARTS
    workspace.deadline = min(planned + slack, end)  # A cold disk may take long over PyTorch's libraries.
    if not make_check(report, "setup", "Baton starts", lambda: set_up(workspace, report)):
        return
    for part in chosen:
        checks, seconds = PARTS[part]
        planned += scale * seconds
        workspace.deadline = min(planned + slack, end)
        for name, work in checks(workspace).items():
            make_check(report, part, name, work)


def main() -> int:
    arguments = parse_arguments()
    chosen = [part for part in PARTS if part in arguments.parts or not arguments.parts]
    report = Report(arguments.out, arguments.device, ["setup", *chosen])
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        with tempfile.TemporaryDirectory(prefix="baton-gpu-check-") as folder:
            run_parts(Workspace(Path(folder), arguments.device, arguments.out / "log.txt"), report, chosen)
    except KeyboardInterrupt:
        print(f"\nInterrupted. What was found so far is in {arguments.out / 'report.md'}.")
        return 1
    report.finished = True
    report.write()
    print(f"\nThe check {report.status}. Its report is {arguments.out / 'report.md'}.")
    return 1 if report.status == "failed" else 0
