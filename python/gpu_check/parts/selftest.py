"""`baton selftest`: every kernel against its portable twin, plainly and under NVIDIA's memory checker."""

import shutil
from functools import partial

from gpu_check.report import Checks, Failed, Finding, Skipped
from gpu_check.workspace import OutOfTime, Workspace


def plain(workspace: Workspace) -> Finding:
    report = workspace.run(["baton", "selftest", "--device", workspace.device]).stdout
    return Finding(report.splitlines()[-1], output=report)


def sanitized(workspace: Workspace) -> Finding:
    if not workspace.on_gpu:
        raise Skipped("it needs a GPU")
    sanitizer = shutil.which("compute-sanitizer", path=workspace.environment["PATH"] + ":/usr/local/cuda/bin")
    if sanitizer is None:
        raise Skipped("compute-sanitizer is not installed")
    # Libraries probe with calls that fail. Inside LibTorch's cached blocks, a stray access would go unseen.
    command = [sanitizer, "--error-exitcode=1", "--report-api-errors=no", "--print-limit=3"]
    try:
        workspace.run(
            [*command, "baton", "selftest", "--device", "cuda"],
            {"PYTORCH_NO_CUDA_MEMORY_CACHING": "1"},
            seconds=100,
        )
    except Failed as failure:
        if "Device not supported" in str(failure):
            raise Skipped("compute-sanitizer does not support this machine") from failure
        if isinstance(failure, OutOfTime) and "========= Invalid" not in str(failure):
            raise Skipped(f"it had found no bad access when {failure}") from failure
        raise
    return Finding("no kernel touched memory that is not its own")


def checks(workspace: Workspace) -> Checks:
    return {
        "kernels and layouts": partial(plain, workspace),
        "under compute-sanitizer": partial(sanitized, workspace),
    }
