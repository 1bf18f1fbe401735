"""Training on real text: it learns, it gives the same bits on two ranks, and it survives a kill."""

import math
import statistics
from collections import Counter
from functools import partial
from typing import Any

from gpu_check.report import Checks, Failed, Finding
from gpu_check.text_runs import TextRun
from gpu_check.workspace import BUNDLE, Workspace

STEPS = 100


def learns(run: TextRun) -> Finding:
    result = run.train()
    # No model that ignores the context can do better than the entropy of the text's bytes.
    counts = Counter((BUNDLE / "text.txt").read_bytes())
    entropy = -sum(count * math.log(count / counts.total()) for count in counts.values()) / counts.total()
    loss = statistics.fmean(run.losses()[-10:])
    detail = f"the loss falls from {run.losses()[0]:.2f} to {loss:.2f}; "
    detail += f"ignoring the context would give {entropy:.2f}"
    if not loss < entropy - 0.2:
        raise Failed(detail)
    if "unfused" in result.stderr and all(gpu["bf16"] for gpu in run.workspace.gpus):
        raise Failed(f"packed documents did not take flash attention\n{result.stderr}")
    return Finding(detail, {"loss": loss, "entropy": entropy}, result.stderr)


def on_two_ranks(alone: TextRun, name: str, layout: dict[str, Any]) -> Finding:
    run = TextRun(alone.workspace, name, STEPS, layout)
    run.train(ranks=2)
    return run.require_bits_of(alone)


def with_settings(workspace: Workspace, name: str, settings: dict[str, Any]) -> Finding:
    alone = TextRun(workspace, name, STEPS // 10, settings)
    alone.train()
    sharded = TextRun(
        workspace, f"{name}-sharded", alone.steps, settings | {"zero_optimization": {"stage": 3}}
    )
    sharded.train(ranks=2)
    return sharded.require_bits_of(alone)


def killed_and_resumed(alone: TextRun) -> Finding:
    run = TextRun(alone.workspace, "killed", STEPS)
    latest = run.path / "checkpoints/latest"
    killed = run.train(kill_if=lambda: latest.exists() and len(run.logged_lines()) > STEPS // 4)
    if killed.status == 0:
        raise Failed("the run ended before it could be killed")
    if "resuming from" not in run.train().stdout:
        raise Failed("the run started afresh")
    return run.require_bits_of(alone)


def checks(workspace: Workspace) -> Checks:
    alone = TextRun(workspace, "alone", STEPS)
    return {
        "one rank learns": partial(learns, alone),
        "two stages": partial(on_two_ranks, alone, "stages", {"pipeline": {"stages": 2}}),
        "two replicas with ZeRO 1": partial(
            on_two_ranks, alone, "replicas", {"zero_optimization": {"stage": 1}}
        ),
        "a kill and a resume": partial(killed_and_resumed, alone),
        "QLoRA with ZeRO 3": partial(
            with_settings, workspace, "qlora", {"lora": {"r": 8, "dropout": 0.1, "base_dtype": "nf4"}}
        ),
        "Muon with ZeRO 3": partial(with_settings, workspace, "muon", {"optimizer": {"type": "Muon"}}),
    }
