"""`baton prepare` beside `datasets.map` with `apply_chat_template`, and what packing does to a step's time.

    scripts/run PYTHON benchmarks/conversations.py MODEL TEXT_FILE

PYTHON has `datasets` and `transformers`, and MODEL has a chat template. The conversations have one to four
exchanges, whose messages are pieces of the text with log-normal lengths. Baton is timed from its start until
its samples are packed. `datasets.map` is timed alone, at its best of one process and one for each core.
"""

import json
import os
import random
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import datasets
from transformers import AutoTokenizer

CONVERSATIONS = 40_000
LONG_SAMPLE = 4096


def write_conversations(path: Path, text: str, count: int) -> None:
    rng = random.Random(0)

    def message(role: str, median: float) -> dict[str, str]:
        length = min(int(median * rng.lognormvariate(0, 0.8)) + 5, 2500)
        start = rng.randrange(len(text) - length)
        return {"role": role, "content": text[start : start + length]}

    with path.open("w") as file:
        for _ in range(count):
            turns = [message(*turn) for turn in [("user", 120), ("assistant", 400)] * rng.randint(1, 4)]
            file.write(json.dumps({"messages": turns}) + "\n")


def write_config(folder: Path, seq_length: int, data: dict[str, Any]) -> Path:
    model = {"num_layers": 4, "hidden_size": 256, "num_attention_heads": 4, "seq_length": seq_length}
    config = {"model": model, "data": data | {"cache_dir": str(folder)}, "output_dir": str(folder / "run")}
    batch = {"train_steps": 6, "train_batch_size": LONG_SAMPLE // seq_length}
    (folder / "config.json").write_text(json.dumps(config | batch))
    return folder / "config.json"


def prepare(file: Path, model: str) -> tuple[float, str]:
    """Seconds with an empty cache, and a line with them, the peak memory and Baton's summary."""
    with tempfile.TemporaryDirectory() as folder:
        config = write_config(Path(folder), LONG_SAMPLE, {"train": str(file), "tokenizer": model})
        start = time.perf_counter()
        process = subprocess.Popen(["baton", "prepare", config], stdout=subprocess.PIPE, text=True)
        peak = 0
        while process.poll() is None:
            status = Path(f"/proc/{process.pid}/status").read_text().partition("VmHWM:")[2]
            peak = int(status.split()[0]) // 1024 if status else peak
            time.sleep(0.01)
        seconds = time.perf_counter() - start
        summary = process.communicate()[0].rpartition(": ")[2].strip()
        assert process.returncode == 0
        return seconds, f"{seconds:.2f} s, {peak} MiB; {summary}"


def peer_seconds(file: Path, model: str, processes: int | None) -> float:
    tokenizer = AutoTokenizer.from_pretrained(model)
    rows = datasets.load_dataset("json", data_files=str(file), cache_dir=str(file.parent / "peer"))["train"]
    start = time.perf_counter()
    rows.map(
        lambda batch: {"ids": tokenizer.apply_chat_template(batch["messages"])["input_ids"]},
        batched=True,
        num_proc=processes,
        remove_columns=rows.column_names,
        load_from_cache_file=False,
    )
    return time.perf_counter() - start


def tokens_per_second(text: str, seq_length: int, example_bytes: int) -> float:
    """Of training on examples of that many byte tokens."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        plain = text.encode("ascii", "ignore").decode()
        pieces = (plain[at : at + example_bytes - 1] for at in range(0, 200_000, example_bytes))
        (folder / "a.jsonl").write_text(
            "".join(json.dumps({"prompt": ">", "completion": p}) + "\n" for p in pieces)
        )
        config = write_config(folder, seq_length, {"train": str(folder / "a.jsonl")})
        subprocess.run(["baton", config], check=True, capture_output=True)
        steps = (folder / "run/metrics.jsonl").read_text().splitlines()[1:]
        return statistics.median(float(json.loads(step)["tokens_per_second"]) for step in steps)


def main() -> None:
    model, text = sys.argv[1], Path(sys.argv[2]).read_text()
    datasets.disable_progress_bars()
    with tempfile.TemporaryDirectory() as scratch:
        file = Path(scratch, "chats.jsonl")
        write_conversations(file, text, CONVERSATIONS)
        AutoTokenizer.from_pretrained(model).save_pretrained(model := f"{scratch}/tokenizer")
        seconds, line = prepare(file, model)
        print(f"baton prepare, {file.stat().st_size / 1e6:.0f} MB: {line}")
        peer = min(peer_seconds(file, model, processes) for processes in (None, os.cpu_count()))
        print(f"datasets.map: {peer:.1f} s, {peer / seconds:.1f} times as long")
        write_conversations(file, text, 10 * CONVERSATIONS)
        print(f"baton prepare, ten times as many: {prepare(file, model)[1]}")

    for seq_length, example in [(128, 128), (LONG_SAMPLE, 128), (LONG_SAMPLE, LONG_SAMPLE)]:
        rate = tokens_per_second(text, seq_length, example)
        print(f"examples of {example} tokens in samples of {seq_length}: {rate:,.0f} tokens/s")


if __name__ == "__main__":
    main()
