"""The second promise: whatever happens, the same command ends at the same bits."""

import itertools
import json
import os
import random
import shutil
import signal
import time
from pathlib import Path

import pytest
from harness import THOROUGH, faulty_disk, finish, is_alive, rank_pids, the_error, wait_until

EVERY_STEP = {"checkpoint.interval": 1, "checkpoint.keep": 1}


def test_kills_at_random_moments_on_changing_layouts(baton):
    kills = 100 if THOROUGH else 6
    fixed = {"train_steps": 10 * kills, "gradient_groups": 3, "eval_interval": 7}
    layouts = [
        (1, {}),
        (2, {"pipeline.stages": 2}),
        (2, {"zero_optimization.stage": 1}),
        (3, {"pipeline.stages": 3, "pipeline.schedule": "zero_bubble", "checkpoint.async": False}),
        (4, {"pipeline.stages": 2, "zero_optimization.stage": 1, "activation_checkpointing.mode": "always"}),
    ]
    rng = random.Random(4)
    run = baton.run("run")
    for _ in range(kills):
        ranks, layout = rng.choice(layouts)
        logged = len(run.metrics())
        process = baton.start("run", fixed | EVERY_STEP | layout, ranks)
        if rng.random() < 0.2:
            time.sleep(rng.uniform(0.05, 0.4))  # During start-up.
        else:
            run.wait_for_step(logged + rng.randint(1, 3), process)
            time.sleep(rng.uniform(0, 0.04))
        pids = list(rank_pids(process).values())
        for pid in [rng.choice(pids)] if pids and rng.random() < 0.5 else [*pids, process.pid]:
            os.kill(pid, signal.SIGKILL)
        result = finish(process, status=None)
        assert result.returncode != 0 and "damaged" not in result.stderr, result.stderr
    assert baton.train("run", fixed | EVERY_STEP).bits() == baton.train("clean", fixed).bits()
    assert sorted(p.name for p in run.checkpoints.iterdir()) == [f"global_step{10 * kills}", "latest"]


@pytest.mark.parametrize("mode", ["full", "once", "kill"])
def test_a_failure_at_each_file_operation_of_a_save_leaves_a_run_that_resumes(baton, mode):
    small = EVERY_STEP | {"model.num_layers": 1, "train_steps": 3, "optimizer.type": "SGD"}
    expected = baton.train("clean", small).bits()
    start = baton.train("start", small | {"stop.at_step": 1})
    rng = random.Random(mode)
    operations = set()
    for at in itertools.count(1):
        if not THOROUGH and rng.random() > 0.15:
            continue
        shutil.rmtree(baton.folder / "run", ignore_errors=True)
        shutil.copytree(start.path, baton.folder / "run")
        fault = faulty_disk("run/checkpoints", at, mode)
        hurt = baton.train("run", small | {"stop.at_step": 2}, status=None, env=fault).result
        if "injected fault" not in hurt.stderr:
            break
        operations.add(hurt.stderr.split("injected fault: ")[1].split()[0])
        if mode != "kill":
            cause = "No space left" if mode == "full" else "Input/output error"
            assert (
                cause in hurt.stderr
                and "run/checkpoints" in hurt.stderr.split("injected fault")[1].split("\n", 1)[1]
            )
        resumed = baton.train("run", small)
        assert "resuming from" in resumed.result.stdout and "damaged" not in resumed.result.stderr
        assert resumed.bits() == expected, hurt.stderr
    assert at > 30
    assert not THOROUGH or operations == {"mkdir", "open", "write", "fsync", "rename", "unlink", "rmdir"}


def test_a_full_disk_on_one_rank_ends_all_with_one_message(baton):
    layout = EVERY_STEP | {"zero_optimization.stage": 1, "gradient_groups": 2, "train_steps": 500}
    run = baton.train("run", layout | {"stop.at_step": 1}, ranks=2)
    fault = faulty_disk("run/checkpoints", 2, "full", rank=1)
    message = the_error(baton.train("run", layout, ranks=2, status=1, env=fault).result)
    assert "rank 1" in message and ".safetensors" in message and "No space left" in message
    assert sorted(p.name for p in run.checkpoints.iterdir()) == ["global_step1", "latest"]


def test_an_update_waits_until_a_slow_background_save_has_copied_the_state(baton):
    settings = {"model.num_layers": 1, "checkpoint.interval": 2, "checkpoint.async": True}
    slow = baton.train("slow", settings, env=faulty_disk(".staging", 1, "slow"))
    assert "injected fault" in slow.result.stderr
    expected = baton.train("stopped", settings | {"stop.at_step": 2}).tensors()
    assert all(tensor.equal(expected[name]) for name, tensor in slow.tensors("global_step2").items())


def test_every_file_is_synced_before_its_checkpoint_gets_its_name(baton):
    run = baton.train("run", {"train_steps": 1}, env=faulty_disk(".staging", 1, "trace"))
    traced = [line.split()[1:] for line in run.result.stderr.splitlines() if line.startswith("traced: ")]
    commit = max(i for i, (operation, _) in enumerate(traced) if operation == "rename")
    synced = {Path(path).name for operation, path in traced[:commit] if operation == "fsync"}
    assert {file.name for file in (run.checkpoints / "global_step1").iterdir()} <= synced


def test_checkpoints_are_the_same_files_however_they_are_written(baton):
    fixed = {"checkpoint.interval": 1, "checkpoint.keep": 0, "gradient_groups": 2, "bf16.enabled": True}
    blocking = baton.train("blocking", fixed | {"checkpoint.async": False})
    background = baton.train(
        "background", fixed | {"pipeline.stages": 2, "zero_optimization.stage": 1}, ranks=4
    )

    def tensor_files(run):
        return {path: data for path, data in run.files().items() if path.suffix == ".safetensors"}

    assert len(blocking.saved()) == 4
    assert tensor_files(blocking) == tensor_files(background)


@pytest.fixture(scope="module")
def saved_run(shared_baton):
    """Checkpoints 2 and 4 of a run of 6 steps on 2 stages x 2 replicas, and that run's final bits."""
    settings = {"train_steps": 6, "checkpoint.interval": 2}
    layout = {"pipeline.stages": 2, "zero_optimization.stage": 1}
    stopped = shared_baton.train("stopped", settings | layout | {"stop.at_step": 4}, ranks=4)
    return stopped, settings, shared_baton.train("whole", settings | {"gradient_groups": 2}).bits()


@pytest.fixture
def copy(baton, saved_run):
    shutil.copytree(saved_run[0].path, baton.folder / "run")
    return baton.run("run"), *saved_run[1:]


@pytest.mark.parametrize(("stages", "replicas"), [(1, 1), (4, 1), (1, 3)])
def test_resumes_on_any_layout(baton, copy, stages, replicas):
    _, settings, expected = copy
    run = baton.train("run", settings | {"pipeline.stages": stages}, ranks=stages * replicas)
    if replicas <= 2:
        assert run.bits() == expected
    else:
        assert "rounding" in run.result.stderr
        assert [m["loss"] for m in run.metrics()] == pytest.approx(
            [step[1] for step in expected[2]], rel=1e-5
        )


def flip_a_bit(path):
    data = bytearray(path.read_bytes())
    data[-5] ^= 1
    path.write_bytes(data)


DAMAGE = {
    "flipped": ("blocks.3.safetensors", flip_a_bit),
    "truncated": ("head.optimizer.safetensors", lambda path: os.truncate(path, 100)),
    "absurd-header": ("blocks.0.safetensors", lambda p: p.write_bytes(b"\xff" * 8 + p.read_bytes()[8:])),
    "no-manifest": ("manifest.json", Path.unlink),
    "half-a-manifest": ("manifest.json", lambda path: os.truncate(path, 300)),
}


@pytest.mark.parametrize("kind", DAMAGE)
def test_a_damaged_checkpoint_is_set_aside_and_the_one_before_is_used(baton, copy, kind):
    run, settings, expected = copy
    name, damage = DAMAGE[kind]
    damage(run.checkpoints / "global_step4" / name)
    assert name in the_error(baton("inspect", run.checkpoints / "global_step4", status=2))

    run = baton.train("run", settings, ranks=2)
    assert name in run.result.stderr and "global_step2" in run.result.stdout
    assert run.bits() == expected
    assert len(list(run.checkpoints.glob("*damaged*/blocks.1.safetensors"))) == 1


def test_with_no_intact_checkpoint_the_run_is_refused(baton, copy):
    run, settings, _ = copy
    for name in run.saved():
        flip_a_bit(run.checkpoints / name / "head.safetensors")
    before = run.files()
    assert "no intact checkpoint" in the_error(baton.train("run", settings, ranks=2, status=2).result)
    assert run.files() == before


def test_a_run_whose_checkpoints_are_gone_is_not_started_afresh(baton, copy):
    run, settings, _ = copy
    for name in run.saved():
        shutil.rmtree(run.checkpoints / name)
    before = run.files()
    assert "checkpoints/latest" in the_error(baton.train("run", settings, status=2).result)
    assert run.files() == before


def test_a_run_whose_checkpoints_were_taken_away_keeps_its_log(baton, copy):
    run, settings, expected = copy
    logged = run.metrics()
    shutil.rmtree(run.checkpoints)
    run.checkpoints.symlink_to("unmounted/scratch")
    assert "is a link to a folder that is not there" in the_error(
        baton.train("run", settings, status=2).result
    )
    assert run.metrics() == logged

    run.checkpoints.unlink()
    assert "kept in run/earlier-run" in baton.train("run", settings | {"gradient_groups": 2}).result.stderr
    assert run.bits() == expected
    assert baton.run("run/earlier-run").metrics() == logged


def test_a_run_outlives_the_model_that_it_started_from_and_its_own_newest_checkpoint(baton, copy):
    settings = {"init_from": "run", "checkpoint.interval": 2}
    tuned = baton.train("tuned", settings)
    expected = tuned.bits()
    shutil.rmtree(copy[0].path)
    os.truncate(tuned.checkpoints / "global_step4" / "manifest.json", 300)
    result = baton.train("tuned", settings).result
    assert "init_from cannot be opened" in result.stderr and "after step 2" in result.stdout
    assert tuned.bits() == expected


def test_a_changed_url_is_named_without_its_secrets(baton, copy, text_file):
    _, settings, _ = copy
    signed = "https://user:secret@localhost/text.txt"  # Behind "./" it is a path, so nothing is fetched.
    (baton.folder / signed).parent.mkdir(parents=True)
    shutil.copy(text_file, baton.folder / signed)
    result = baton.train("run", settings | {"data.train": f"./{signed}"}).result
    (notice,) = [line for line in result.stderr.splitlines() if "data.train" in line]
    assert "secret" not in notice


def test_damaged_weights_are_never_used(baton):
    run = baton.train(
        "run", {"model.vocab_size": 100_000, "model.num_layers": 1, "optimizer.type": "SGD", "train_steps": 1}
    )
    flip_a_bit(run.checkpoints / "global_step1" / "embedding.tokens.weight.safetensors")
    for command in (["generate", "run"], ["export", "run", "--out", "out"]):
        assert "embedding.tokens.weight.safetensors" in the_error(baton(*command, status=2))


def test_a_latest_that_points_nowhere_is_reported_and_mended(baton, copy):
    run, settings, expected = copy
    (run.checkpoints / "latest").write_text("global_step999")
    run = baton.train("run", settings)
    assert "global_step999" in run.result.stderr
    assert run.bits() == expected


def test_a_newer_format_is_refused_and_not_called_damaged(baton, copy):
    run, settings, _ = copy
    manifest = run.checkpoints / "global_step4" / "manifest.json"
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | {"format_version": 99}))
    before = run.files()
    assert "99" in the_error(baton.train("run", settings, status=2).result)
    assert run.files() == before


@pytest.mark.parametrize(
    ("change", "told"),
    [
        ({"model.hidden_size": 64}, "model.hidden_size from 48 to 64"),
        ({"data.train": "synthetic"}, "checkpoint.allow_data_change"),
        ({"optimizer.type": "Adagrad"}, "init_from"),
        ({"checkpoint.resume_from": "global_step3"}, "global_step4, global_step2"),
    ],
)
def test_another_run_is_refused_and_the_folder_left_untouched(baton, copy, change, told):
    run, settings, _ = copy
    before = run.files()
    assert told in the_error(baton.train("run", settings | change, ranks=2, status=2).result)
    assert run.files() == before


def test_changes_are_listed_and_a_run_can_be_extended(baton, copy):
    _, settings, _ = copy
    changes = {"optimizer.params.lr": 0.5, "data.train": "synthetic", "checkpoint.allow_data_change": True}
    run = baton.train("run", settings | changes | {"train_steps": 7})
    assert "optimizer.params.lr from 0.003 to 0.5" in run.result.stderr
    assert "train_steps from 6 to 7" in run.result.stderr
    assert [m["lr"] for m in run.metrics()] == [0.003] * 4 + [0.5] * 3


def test_a_finished_run_exits_at_once_and_its_config_repeats_it(baton, copy):
    _, settings, expected = copy
    run = baton.train("run", settings)
    logged = run.metrics()
    assert "already at step 6" in baton.train("run", settings).result.stdout
    assert run.metrics() == logged
    assert baton.train("again", config="run/config.json").bits() == expected


def test_going_back_keeps_the_later_checkpoints_and_happens_once(baton, copy):
    run, settings, expected = copy
    later = (run.checkpoints / "global_step4" / "manifest.json").read_bytes()
    back = settings | {"checkpoint.resume_from": "global_step2"}
    assert "after step 2" in baton.train("run", back | {"stop.at_step": 3}).result.stdout
    assert "after step 3" in baton.train("run", back).result.stdout
    assert run.bits() == expected
    assert [p.read_bytes() for p in run.checkpoints.glob("*/global_step4/manifest.json")] == [later]


def test_two_jobs_cannot_write_one_folder_and_a_killed_one_leaves_no_lock(baton):
    first = baton.start("run", {"train_steps": 10**9})
    try:
        baton.run("run").wait_for_step(1, first)
        assert str(first.pid) in the_error(baton.train("run", status=2).result)
    finally:
        first.kill()
        finish(first, status=None)
    assert len(baton.train("run").metrics()) == 4


def test_ranks_do_not_outlive_a_killed_mpirun(baton):
    process = baton.start("run", {"train_steps": 10**9}, ranks=2)
    baton.run("run").wait_for_step(1, process)
    pids = rank_pids(process).values()
    process.kill()
    finish(process, status=None)
    assert len(pids) == 2
    wait_until(lambda: not any(map(is_alive, pids)))


@pytest.mark.parametrize("version", [1, 2])
def test_every_checkpoint_format_still_opens_and_resumes(baton, version):
    fixture = Path(__file__).parent.parent / "fixtures" / f"format-{version}"
    shutil.copytree(fixture, baton.folder, dirs_exist_ok=True)
    expected = json.loads((fixture / "expected.json").read_text())
    run = baton.run("run")
    assert run.inspect()["weights_digest"] == expected["weights_digest"]
    baton("run/config.json", settings={"stop.at_step": 0})
    assert [m["loss"] for m in run.metrics()] == pytest.approx(expected["losses"], rel=1e-5)
    # The file lacks every later key, and is still known as Baton's own and replaced.
    assert json.loads((baton.folder / "run" / "config.json").read_text())["stop"]["at_step"] == 0
