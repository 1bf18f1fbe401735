"""`baton verify` replays a run from its history, and tells where and why the replay differs."""

import json
import shutil
from pathlib import Path

import pytest
from harness import THOROUGH, Baton, faulty_hardware, finish, the_error

FIXTURES = Path(__file__).parent.parent / "fixtures"
SMALL = {"model.num_layers": 2, "train_batch_size": 4, "gradient_groups": 2}
RUN = SMALL | {"train_steps": 12, "checkpoint.interval": 4, "checkpoint.keep": 0, "data.train": "text.txt"}


def verify(baton, name, *options, status=0, **how):
    """The JSON of a verification, which must leave the run as it was."""
    before = baton.run(name).files()
    result = json.loads(baton("verify", name, "--json", *options, status=status, **how).stdout)
    assert baton.run(name).files() == before
    assert result["verified"] == (status == 0) == (result["first_difference"] is None)
    return result


def difference(baton, name, *options, **how):
    found = verify(baton, name, *options, status=1, **how)["first_difference"]
    return found["step"], found["cause"]


def refusal(baton, name, *options, **how):
    before = baton.run(name).files()
    error = the_error(baton("verify", name, *options, status=2, **how))
    assert baton.run(name).files() == before
    return error


def history(run):
    return [json.loads(line) for line in (run.path / "history.jsonl").read_text().splitlines()]


def rewrite_log(run, lines):
    (run.path / "metrics.jsonl").write_text("".join(json.dumps(line) + "\n" for line in lines))


@pytest.fixture(scope="module")
def clean_folder(shared_baton, text_file):
    shutil.copy(text_file, shared_baton.folder)
    shared_baton.train("run", RUN)
    return shared_baton.folder


@pytest.fixture
def run(baton, clean_folder):
    shutil.copytree(clean_folder, baton.folder, dirs_exist_ok=True)
    return baton.run("run")


@pytest.mark.parametrize(
    "ranks, layout",
    [
        (1, {}),
        (2, {"zero_optimization.stage": 3}),
        (2, {"pipeline.stages": 2, "pipeline.schedule": "zero_bubble"}),
        (3, {}),  # More than its gradient groups, so it has to choose a pipeline.
    ],
)
def test_a_clean_run_passes_on_any_layout(baton, run, ranks, layout):
    result = verify(baton, "run", ranks=ranks, settings=layout)
    assert (result["from"], result["to"], result["checkpoints"]) == (4, 8, ["global_step8"])


def test_a_run_finds_its_data_from_another_directory(baton, clean_folder):
    assert "Verified" in baton("verify", clean_folder / "run").stdout


def test_a_run_replays_from_its_first_weights_to_its_end(baton, run):
    result = baton("verify", "run", "--from", 0, "--steps", 100)
    assert "Verified steps 1 to 12" in result.stdout and "global_step12" in result.stdout
    assert "ends at step 12" in result.stderr


@pytest.mark.parametrize(
    "tensor, settings, ranks, step",
    [
        ("blocks.1.mlp.up.weight", {}, 1, 7),
        # No loss shows this one: the bit is rounded away in bf16, on a rank that has no other copy.
        ("blocks.1.mlp.down.weight", {"bf16.enabled": True, "pipeline.stages": 2}, 2, 7),
        # A moment reaches the weights by way of the update, if at all, and so shows in the checkpoint.
        ("optimizer.exp_avg_sq.head.norm.weight", {}, 1, 8),
    ],
)
def test_it_finds_the_step_at_which_a_bit_flipped_in_memory(baton, run, tensor, settings, ranks, step):
    values = baton.train("twin", RUN | settings | {"stop.at_step": 6}, ranks=ranks).tensors()[tensor]
    env = faulty_hardware(baton.run("hit"), after=6, rank=ranks - 1, flips=values)
    baton.train("hit", RUN | settings, ranks=ranks, env=env)
    assert difference(baton, "hit") == (step, "corruption")
    verify(baton, "hit", "--steps", 2)


def test_it_finds_the_step_that_read_a_changed_token(baton, text_file):
    shutil.copy(text_file, baton.folder)
    run = baton.train("run", RUN)
    text = bytearray(text_file.read_bytes())
    text[20482] ^= 1  # A second run shows which step reads it.
    (baton.folder / "text.txt").write_bytes(text)
    other = baton.train("other", RUN).metrics()
    step = next(a["step"] for a, b in zip(run.metrics(), other, strict=True) if a["loss"] != b["loss"])
    assert 5 < step <= 8
    assert difference(baton, "run") == (step, "changed data")
    assert verify(baton, "run", "--steps", 1)["data_changed"]


@pytest.mark.parametrize("step, field", [(6, "loss"), (8, "grad_norm")])
def test_it_finds_an_edited_line_of_the_log(baton, run, step, field):
    lines = run.metrics()
    lines[step - 1][field] *= 1 + 2**-52
    rewrite_log(run, lines)
    assert difference(baton, "run") == (step, "corruption")
    text = baton("verify", "run", status=1).stdout
    assert f"Step {step} differs: {field} is" in text and "the model is unharmed" in text


def test_it_finds_a_lost_line_and_a_damaged_checkpoint(baton, run):
    rewrite_log(run, [line for line in run.metrics() if line["step"] != 10])
    assert difference(baton, "run", "--from", 8) == (10, "corruption")
    file = run.checkpoints / "global_step8" / "head.safetensors"
    file.write_bytes(file.read_bytes()[:-1] + b"\x7f")
    assert difference(baton, "run") == difference(baton, "run", "--from", 8) == (8, "corruption")


def test_it_tells_another_build_from_corruption(baton, run):
    other = baton.train("other", RUN, env=faulty_hardware(baton.run("other"), after=1))
    assert difference(baton, "other") == (5, "corruption")
    entry = history(other)[0]
    entry["environment"]["the build"] = "one that rounds upwards"
    (other.path / "history.jsonl").write_text(json.dumps(entry) + "\n")
    assert difference(baton, "other") == (5, "another build")


def test_it_replays_across_changes_of_settings(baton, run):
    (baton.folder / "more.txt").write_text((baton.folder / "text.txt").read_text().upper())
    blend = [{"path": "text.txt", "weight": 1}, {"path": "more.txt", "weight": 2}]
    settings = RUN | {
        "scheduler": {"type": "WarmupDecayLR", "params": {"warmup_num_steps": 2}},
        "checkpoint.allow_data_change": True,
        "skip_spikes": {"sigma": 1, "window": 2},
    }
    jobs = [
        {"train_steps": 3},
        {"train_steps": 7, "optimizer.params.lr": 0.01, "fp16.enabled": True},
        {"train_steps": 14, "train_batch_size": 8, "data.train": blend, "stop.at_step": 10},
        {"optimizer": {"type": "SGD", "params": {"lr": 0.1}}, "kernels": "portable", "stop.at_step": 0},
    ]
    for changes in jobs:
        settings |= changes
        changed = baton.train("changed", settings)
    assert [entry["step"] for entry in history(changed)] == [0, 3, 7, 10]
    assert history(changed)[1]["changes"]["train_steps"] == {"from": 3, "to": 7}
    assert any(line.get("skipped") for line in changed.metrics())
    verify(baton, "changed", "--from", 0, "--steps", 14)

    for name in changed.saved()[:-1]:
        shutil.rmtree(changed.checkpoints / name)
    (baton.folder / "scratch").mkdir()
    env = {"TMPDIR": str(baton.folder / "scratch")}
    assert verify(baton, "changed", "--from", 0, ranks=2, env=env)["checkpoints"] == ["global_step14"]
    assert not list((baton.folder / "scratch").glob("baton*"))


def test_the_history_has_only_the_steps_that_are_part_of_the_run(baton, run):
    endless = baton.start("run", RUN | {"train_steps": 10**9, "checkpoint.interval": 0, "seed": 5})
    run.wait_for_step(14, endless)
    endless.kill()
    finish(endless, status=None)
    verify(baton, "run", "--from", 12, "--steps", 2)  # No checkpoint has these steps' settings.

    baton.train("run", RUN | {"train_steps": 13})
    assert [list(entry["changes"]) for entry in history(run)] == [[], ["train_steps"]]
    baton.train("run", RUN | {"checkpoint.resume_from": "global_step4", "gradient_clipping": 0.1})
    assert [entry["step"] for entry in history(run)] == [0, 4]
    assert (run.checkpoints / "rewound-to-global_step4" / "history.jsonl").exists()
    verify(baton, "run", "--from", 0, "--steps", 12)


def test_a_damaged_history_stops_a_replay_but_not_the_run(baton, run):
    (run.path / "history.jsonl").write_text('{"step": 0, "chan')
    assert "line 1 of run/history.jsonl" in refusal(baton, "run")
    assert "damaged-history.jsonl" in baton.train("run", RUN | {"train_steps": 14}).result.stderr
    verify(baton, "run", "--steps", 10)


FEATURES = {
    "freezing": (2, {"pipeline.stages": 2, "freeze.alpha": 0.4, "freeze.interval": 4}),
    "lora": (1, {"init_from": "run", "lora.r": 2, "lora.base_dtype": "nf4"}),
    "branch": (1, {"checkpoint.resume_from": "run/checkpoints/global_step4", "optimizer.params.lr": 0.01}),
}
if THOROUGH:
    FEATURES |= {
        "gradient-norm": (1, {"freeze": {"alpha": 0.4, "interval": 3, "rule": "gradient_norm"}}),
        "muon": (2, {"optimizer": {"type": "Muon"}, "zero_optimization.stage": 1}),
        "divided-head": (2, {"pipeline.stages": 2, "model.vocab_size": 50304}),
        "sequence": (2, {"sequence_parallel.size": 2}),
        "tensor": (2, {"tensor_parallel.size": 2}),
        "experts": (2, {"model.moe.num_experts": 4, "expert_parallel.size": 2}),
    }


@pytest.mark.parametrize("feature", FEATURES)
def test_it_replays_a_run_with(baton, run, feature):
    ranks, settings = FEATURES[feature]
    start = history(baton.train("other", RUN | settings, ranks=ranks))[0]["step"]
    fewest = ranks if feature in ("sequence", "tensor", "experts") else 1
    assert verify(baton, "other", "--from", start, "--steps", 12, ranks=fewest)["to"] == 12
    verify(baton, "other", "--from", 8, ranks=2)


def test_a_branch_from_a_copied_checkpoint_is_replayed_from_its_start(baton, run):
    shutil.copytree(run.checkpoints / "global_step4", baton.folder / "copy")
    baton.train("branch", RUN | {"checkpoint.resume_from": "copy"})
    assert verify(baton, "branch", "--from", 4)["checkpoints"] == ["global_step8"]
    assert "which branched from copy" in refusal(baton, "branch", "--from", 0)


def test_a_run_that_has_moved_finds_the_data_that_it_left_behind(baton, text_file):
    shutil.copy(text_file, baton.folder)
    baton.train("run", RUN)
    (baton.folder / "elsewhere").mkdir()
    elsewhere = Baton(baton.folder / "elsewhere", text_file)
    shutil.move(baton.folder / "run", elsewhere.folder)
    assert not (elsewhere.folder / "text.txt").exists() and verify(elsewhere, "run")["to"] == 8


def test_what_cannot_be_replayed_is_refused(baton, run):
    assert "those of step 4, 8 and 12" in refusal(baton, "run", "--from", 5)
    assert "no checkpoint in range" in refusal(baton, "run", "--from", 12)
    assert "--steps" in refusal(baton, "run", "--steps", 0)
    assert "would change the bits" in refusal(baton, "run", settings={"seed": 1})
    assert "2 gradient groups" in refusal(baton, "run", ranks=3, settings={"pipeline.stages": 1})
    assert "not a run's output_dir" in refusal(baton, "run/checkpoints")


def test_data_that_has_moved_is_named_with_set(baton, text_file):
    shutil.copy(text_file, baton.folder)
    baton.train("run", RUN)
    (baton.folder / "text.txt").rename(baton.folder / "moved.txt")
    assert "needs the run's data" in refusal(baton, "run")
    assert not verify(baton, "run", settings={"data.train": "moved.txt"})["data_changed"]


def test_a_run_of_an_earlier_version_is_verified_as_far_as_it_can_be(baton):
    shutil.copytree(FIXTURES / "format-2", baton.folder, dirs_exist_ok=True)
    assert "no checkpoint in range" in refusal(baton, "run")
    assert "settings of step 1 of the run in run are not known" in refusal(baton, "run", "--from", 0)
    baton("run/config.json", settings={"stop.at_step": 0, "checkpoint.keep": 0})
    assert verify(baton, "run")["checkpoints"] == ["global_step4"]

    # Its bits are those of the machine that made it.
    shutil.copytree(FIXTURES / "format-1", baton.folder / "old")
    result = baton("verify", "old/run", "--from", 0, settings={"data.train": "old/text.txt"}, status=None)
    assert "taken from the checkpoints" in result.stderr
    assert ("Verified" if result.returncode == 0 else "another build") in result.stdout
