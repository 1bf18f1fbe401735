"""`baton plan --hardware`, and the file that `baton bench` writes for it. No test depends on a speed."""

import json
import os
import re
from pathlib import Path

import pytest
from harness import the_error

ROOT = Path(__file__).resolve().parents[2]
PRESETS = ROOT / "configs/presets"
PAGE = ROOT / "docs/layouts.md"
H100_PEAK = 989e12
LLAMA_OPERATIONS = 6 * (32 * (4 * 4096**2 + 3 * 4096 * 11008 + 4096 * 2048) + 4096 * 32000)  # For each token.


def plan(baton, *arguments, settings=None):
    return json.loads(baton("plan", *arguments, "--json", settings=settings).stdout)


# The speeds are those of docs/performance.md.
@pytest.mark.parametrize(
    ("size", "micro", "deterministic", "measured"),
    [("410m", 8, True, 162_318), ("410m", 8, False, 177_589), ("1.4b", 4, True, 57_801)],
)
def test_the_built_in_h100_is_as_fast_as_the_real_one_was(baton, size, micro, deterministic, measured):
    settings = {"train_batch_size": 8 * micro, "train_micro_batch_size_per_gpu": micro}
    settings |= {"activation_checkpointing.mode": "never", "deterministic": deterministic}
    found = plan(baton, PRESETS / f"pythia-{size}.json", "--hardware", "h100", settings=settings)
    assert found["tokens_per_second"] == pytest.approx(measured, rel=0.03)


def layout_in_words(layout):
    sizes = {"tensor": "tensor_parallel_size", "sequence": "sequence_parallel_size", "stages": "stages"}
    words = [f"{name} {layout[key]}" for name, key in sizes.items() if layout[key] > 1]
    words += [f"`{layout['schedule']}`"] * (layout["stages"] > 1)
    words += [f"ZeRO {layout['zero_stage']}", f"micro-batch {layout['micro_batch_size']}"]
    return ", ".join(words + ["recomputing"] * (layout["recompute"] != "never"))


def figures(layout, gpus):
    """Millions of tokens a second, the percentage of the peak, days, and GB from a node in a step."""
    speed = layout["tokens_per_second"]
    share = speed * LLAMA_OPERATIONS / gpus / H100_PEAK
    return [speed / 1e6, 100 * share, layout["run_seconds"] / 86400, layout["network_bytes"] / 1e9]


@pytest.mark.parametrize("gpus", [8, 64, 512, 2048, 4096])
def test_the_manuals_table_of_llama_is_what_the_search_finds(baton, gpus):
    """BATON_UPDATE_DOCS=1 rewrites the table."""
    found = plan(baton, PRESETS / "llama-7b.json", "--hardware", "h100", "--ranks", gpus, "--search")
    best = found["layouts"][0]
    row = re.compile(rf"^\| {gpus:,} \| (.*?) \| (.*?) \| (.*?)% \| (.*?) \| (.*?) \|", re.MULTILINE)
    if os.environ.get("BATON_UPDATE_DOCS") == "1":
        cells = "| {:,} | {} | {:.3g} | {:.0f}% | {:.3g} | {:.3g} |"
        text = cells.format(gpus, layout_in_words(best), *figures(best, gpus))
        PAGE.write_text(row.sub(text, PAGE.read_text()))

    words, *numbers = row.search(PAGE.read_text()).groups()
    shown = next(layout for layout in found["layouts"] if layout_in_words(layout) == words)
    assert shown["step_seconds"] == pytest.approx(best["step_seconds"], rel=0.02)
    assert list(map(float, numbers)) == pytest.approx(figures(shown, gpus), rel=0.03)
    assert max(layout["peak_bytes"] for layout in found["layouts"]) <= 72e9
    if gpus <= 2048:
        assert "ZeRO 1 alone" in [layout.get("plain") for layout in found["layouts"]]


def test_an_estimate_says_that_it_is_one_and_adds_up(baton):
    arguments = [PRESETS / "llama-7b.json", "--ranks", 16]
    fast, slow = (plan(baton, *arguments, "--hardware", name) for name in ("h100", "a100"))
    assert fast["estimate"] and 1.5 < slow["step_seconds"] / fast["step_seconds"] < 3.2
    assert fast["tokens_per_second"] * fast["run_seconds"] == pytest.approx(250_000 * 2048 * 2048)
    assert sum(fast["seconds_by_cause"].values()) == pytest.approx(fast["step_seconds"])
    # Each of two nodes sends half of the fp32 gradients, and half of the bf16 weights.
    assert fast["network_bytes"] == pytest.approx(3 * fast["parameters"], rel=0.01)
    assert plan(baton, *arguments, "--ranks-per-node", 16)["network_bytes"] == 0

    (baton.folder / "slow.yml").write_text("base: h100\nnetwork:\n  gb_per_second: 0.01\n")
    text = baton("plan", *arguments, "--hardware", "slow.yml").stdout
    assert "An estimate" in text and "limited by data-parallel traffic" in text and "days" in text
    by_epochs = {"train_steps": None, "train_epochs": 1}
    assert plan(baton, "tiny.json", settings=by_epochs)["run_seconds"] is None


def test_bench_writes_a_file_that_plan_reads(baton):
    written = json.loads(baton("bench", "--write-hardware", "machine.json", "--json", ranks=2).stdout)
    assert written == json.loads((baton.folder / "machine.json").read_text())
    assert {"cores", "fp32", "bf16", "fp16", "node"} <= written.keys() and "network" not in written

    arguments = ["plan", "tiny.json", "--hardware", "machine.json", "--ranks", 6]
    one_node = baton(*arguments)
    assert "on 1 node of 6 ranks" in one_node.stdout and "assumed" not in one_node.stderr
    assert "no network.gb_per_second" in baton(*arguments, "--ranks-per-node", 3).stderr


def test_bench_overwrites_nothing_but_a_hardware_file(baton):
    config = (baton.folder / "tiny.json").read_text()
    for arguments, complaint in [
        (["tiny.json"], "is not a hardware file"),
        (["cpu"], "Name the file cpu.json"),
        (["nowhere/machine.json"], "does not exist"),
        (["machine.json", "--steps", 2], "--steps has no effect"),
    ]:
        assert complaint in the_error(baton("bench", "--write-hardware", *arguments, status=2))
    assert (baton.folder / "tiny.json").read_text() == config
