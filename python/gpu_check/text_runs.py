"""Runs of a small model on real text, and all that the same-bits promise covers of them."""

import json
from collections.abc import Callable
from typing import Any

from gpu_check.report import Failed, Finding
from gpu_check.workspace import BUNDLE, Result, Workspace, mpirun


class TextRun:
    """Its documents are the text's paragraphs, packed, so on a GPU it takes the variable-length attention."""

    def __init__(
        self, workspace: Workspace, name: str, steps: int, settings: dict[str, Any] | None = None
    ) -> None:
        self.workspace = workspace
        self.name = name
        self.steps = steps
        self.settings = settings or {}
        self.path = workspace.folder / name

    def config(self) -> dict[str, Any]:
        documents = self.workspace.folder / "paragraphs.jsonl"
        paragraphs = (BUNDLE / "text.txt").read_text(encoding="utf-8").split("\n\n")
        if not documents.exists():
            documents.write_text("".join(json.dumps({"text": text + "\n\n"}) + "\n" for text in paragraphs))
        scale = 2 if self.workspace.on_gpu else 1
        return {
            "model": {
                "num_layers": 2 * scale,
                "hidden_size": 128 * scale,
                "num_attention_heads": 2 * scale,
                "seq_length": 64 * scale**2,
                "hidden_dropout": 0.05,
                "tie_embeddings": True,
            },
            "data": {"train": str(documents), "tokenizer": "bytes", "isolate_documents": True},
            "output_dir": str(self.path),
            "train_steps": self.steps,
            "train_batch_size": 16,
            "train_micro_batch_size_per_gpu": 4,
            "gradient_groups": 2,
            "optimizer": {"type": "AdamW", "params": {"lr": 2e-3 / scale, "betas": [0.9, 0.95]}},
            "bf16": {"enabled": "auto"},
            "checkpoint": {"interval": 10, "async": True},
            "threads": 1,
        } | self.settings

    def train(self, ranks: int = 1, gpus: int = 1, kill_if: Callable[[], bool] | None = None) -> Result:
        launcher = mpirun("-np", ranks) if ranks > 1 else []
        command = [*launcher, "baton", self.workspace.write_config(self.name, self.config())]
        return self.workspace.run(command, self.workspace.visible_gpus(gpus), kill_if)

    def logged_lines(self) -> list[str]:
        file = self.path / "metrics.jsonl"
        return file.read_text().split("\n")[:-1] if file.exists() else []

    def losses(self) -> list[Any]:
        return [json.loads(line)["loss"] for line in self.logged_lines()]

    def digests(self) -> tuple[str, str]:
        facts = json.loads(self.workspace.run(["baton", "inspect", self.path, "--json"]).stdout)
        return facts["weights_digest"], facts["optimizer_digest"]

    def require_bits_of(self, other: "TextRun") -> Finding:
        for step, (own, expected) in enumerate(zip(self.losses(), other.losses(), strict=True), 1):
            if own != expected:
                raise Failed(f"step {step} has the loss {own}, where one unbroken rank has {expected}")
        if self.digests() != other.digests():
            raise Failed(
                "the losses are those of one unbroken rank, but the weights or optimizer state are not"
            )
        return Finding(
            f"after {self.steps} steps, the losses, weights and optimizer state are one unbroken rank's"
        )
