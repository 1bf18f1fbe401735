"""What each part of elastic freezing gains when fine-tuning, and what freezing costs in validation loss.

    scripts/run python3 benchmarks/freezing.py PRETRAINING.txt TUNING.txt [--ranks N]

Pretrains a 12-block byte-level model on the first text, then tunes it for 10 epochs on the start of the
second, and scores it on the end of that. A time runs from the start of the first step to the end of the last.
"""

import argparse
import json
import subprocess
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

EPOCHS = 10
HELD_OUT_BYTES = 64_000
COMMON = {
    "train_batch_size": 32,
    "train_micro_batch_size_per_gpu": 4,
    "scheduler": {"type": "WarmupCosineLR", "params": {"warmup_num_steps": 20}},
    "checkpoint": {"interval": 0},
    "threads": 1,
}


@dataclass
class Result:
    step_ends: list[float]  # In seconds since the first step began.
    loss: float
    digest: str

    @property
    def seconds(self) -> float:
        return self.step_ends[-1]


class Bench:
    def __init__(self, folder: Path, ranks: int) -> None:
        self.folder = folder
        self.ranks = ranks

    def ask(self, *arguments: str) -> Any:
        done = subprocess.run(
            ["baton", *arguments, "--json"], cwd=self.folder, check=True, capture_output=True
        )
        return json.loads(done.stdout)

    def train(self, name: str, config: dict[str, Any]) -> Result:
        config = COMMON | config | {"output_dir": name, "steps_per_print": 1}
        (self.folder / "config.json").write_text(json.dumps(config))
        command = ["mpirun", "-np", str(self.ranks), "baton", "config.json"]
        with subprocess.Popen(command, cwd=self.folder, stdout=subprocess.PIPE, text=True) as job:
            assert job.stdout is not None
            clock = [time.perf_counter() for line in job.stdout if line.startswith("step ")]
        if job.returncode != 0:
            raise SystemExit(f"the run {name} failed")
        with (self.folder / name / "metrics.jsonl").open() as log:
            start = clock[0] - json.loads(log.readline())["step_seconds"]
        loss = self.ask("eval", name, "--data", "held-out.txt")["loss"]
        return Result([moment - start for moment in clock], loss, self.ask("inspect", name)["weights_digest"])


def adamw(lr: float) -> dict[str, Any]:
    return {"type": "AdamW", "params": {"lr": lr, "betas": [0.9, 0.95], "weight_decay": 0.1}}


def ablate(bench: Bench, options: argparse.Namespace) -> None:
    model = {"num_layers": 12, "hidden_size": options.hidden, "num_attention_heads": 4, "seq_length": 128}
    pretraining = {
        "model": model,
        "data": {"train": str(options.pretraining.resolve())},
        "optimizer": adamw(3e-3),
    }
    pretrained = bench.train("pretrained", pretraining | {"train_steps": options.pretraining_steps})

    tuning = {"init_from": "pretrained", "data": {"train": "tuning.txt"}, "optimizer": adamw(1e-3)}
    tuning |= {"pipeline": {"stages": bench.ranks}}
    unfrozen = bench.train("unfrozen", tuning | {"train_epochs": EPOCHS})

    def row(label: str, result: Result) -> None:
        speed_up = unfrozen.seconds / result.seconds
        print(f"| {label} | {result.seconds:.1f} s | {speed_up:.2f} | {result.loss:.4f} |", flush=True)

    print(f"Before tuning, the validation loss is {pretrained.loss:.4f}.\n")
    print("| Run | Time | Speed-up | Validation loss |\n|---|---|---|---|")
    row(f"Unfrozen, {len(unfrozen.step_ends)} steps", unfrozen)
    parts: dict[str, dict[str, Any]] = {
        "Freezing alone": {"elastic": False, "cache": False},
        "With re-partitioning": {"min_stages": bench.ranks, "cache": False},
        "With replicas": {"cache": False},
        "With the cache": {},
    }
    results: list[Result] = []
    for label, freeze in parts.items():
        frozen = {"train_epochs": EPOCHS, "gradient_groups": bench.ranks, "freeze": {"alpha": 1 / 3} | freeze}
        results.append(bench.train(f"frozen{len(results)}", tuning | frozen))
        row(label, results[-1])

    # A run of its own, so that its learning rate too has decayed by the end.
    steps = max(1, sum(end <= results[-1].seconds for end in unfrozen.step_ends))
    row(f"Unfrozen at equal time, {steps} steps", bench.train("equal-time", tuning | {"train_steps": steps}))
    if len({result.digest for result in results}) > 1:
        raise SystemExit("the frozen runs ended with different weights")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("pretraining", type=Path)
    parser.add_argument("tuning", type=Path)
    parser.add_argument("--ranks", type=int, default=2)
    parser.add_argument("--hidden", type=int, default=64, help="the model's width, a multiple of 32")
    parser.add_argument("--pretraining-steps", type=int, default=400)
    parser.add_argument("--tuning-bytes", type=int, default=96 << 10, help="of the second text, an epoch")
    options = parser.parse_args()

    text = options.tuning.read_bytes()
    if len(text) <= options.tuning_bytes + HELD_OUT_BYTES:
        parser.error(f"{options.tuning} needs more than {options.tuning_bytes + HELD_OUT_BYTES} bytes")
    with tempfile.TemporaryDirectory() as scratch:
        # A cut may fall inside a character.
        for name, part in [
            ("tuning", text[: options.tuning_bytes + 1]),
            ("held-out", text[-HELD_OUT_BYTES:]),
        ]:
            Path(scratch, f"{name}.txt").write_bytes(part.decode(errors="ignore").encode())
        ablate(Bench(Path(scratch), options.ranks), options)


if __name__ == "__main__":
    main()
