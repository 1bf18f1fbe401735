"""NCCL between ranks. Where GPUs are too few, a different NCCL_HOSTID for each rank lets them share one.

A rehearsal on the CPU runs the same jobs over MPI.
"""

import re
from functools import partial

from gpu_check.report import Checks, Failed, Finding
from gpu_check.text_runs import TextRun
from gpu_check.workspace import Workspace, mpirun


def transport_of(workspace: Workspace) -> str:
    return "NCCL" if workspace.on_gpu else "MPI"


def two_ranks(workspace: Workspace) -> Finding:
    def rank(number: int) -> list[str]:
        host = [] if len(workspace.gpus) > 1 else [f"NCCL_HOSTID=rank-{number}"]
        return ["-np", "1", "env", *host, "baton", "selftest", "--device", workspace.device]

    seconds = 50 if workspace.on_gpu else float("inf")  # A hang here must leave time for the next check.
    report = workspace.run(mpirun(*rank(0), ":", *rank(1)), workspace.visible_gpus(2), seconds=seconds).stdout
    row = re.search(rf"^ok +transport {transport_of(workspace)} +(.*)", report, re.MULTILINE)
    if row is None:
        raise Failed(f"the selftest did not use {transport_of(workspace)}\n{report}")
    return Finding(f"{transport_of(workspace)} carries {row[1]}. {report.splitlines()[-1]}", output=report)


def two_communicators(workspace: Workspace) -> Finding:
    """Each rank talks to a stage and to a replica at once, which needs the agreed order of launches."""
    layout = {
        "pipeline": {"stages": 2},
        "zero_optimization": {"stage": 1},
        "transport": transport_of(workspace).lower(),
    }
    alone, spread = TextRun(workspace, "short", 4), TextRun(workspace, "spread", 4, layout)
    alone.train()
    spread.train(ranks=4, gpus=4)
    return spread.require_bits_of(alone)


def checks(workspace: Workspace) -> Checks:
    return {
        "two ranks": partial(two_ranks, workspace),
        "two stages of two replicas": partial(two_communicators, workspace),
    }
