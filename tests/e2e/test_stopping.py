"""Jobs that are asked to stop, that go wrong, and that get stuck."""

import json
import os
import signal

import pytest
from harness import faulty_disk, finish, is_alive, mishap, rank_pids, the_error

ENDLESS = {"train_steps": 10**9, "gradient_groups": 2}


def stop_by(how, process, run):
    if how == "file":
        (run.path / "STOP").touch()
    elif how == "usr1-to-mpirun":
        process.send_signal(signal.SIGUSR1)
    elif how == "term-to-a-rank":
        os.kill(rank_pids(process)[1], signal.SIGTERM)
    elif how == "int":
        process.send_signal(signal.SIGINT)


@pytest.mark.parametrize("how", ["file", "usr1-to-mpirun", "term-to-a-rank", "int", "budget"])
def test_a_stop_saves_exits_75_and_resumes_to_the_same_bits(baton, how):
    run = baton.run("run")
    budget = {"stop.after_minutes": 0.001} if how == "budget" else {}
    process = baton.start("run", ENDLESS | budget, ranks=1 if how == "int" else 2)
    if how != "budget":
        run.wait_for_step(2, process)
        stop_by(how, process, run)
    assert "the same command resumes" in finish(process, status=75).stdout

    step = len(run.metrics())
    assert run.saved() == [f"global_step{step}"] and not (run.path / "STOP").exists()
    further = ENDLESS | {"stop.at_step": step + 2}
    assert baton.train("run", further).bits() == baton.train("clean", further).bits()


def test_an_overflow_is_skipped_by_all_ranks_with_the_state_untouched(baton):
    fp16 = {"fp16.enabled": True, "fp16.initial_scale_power": 30, "fp16.hysteresis": 1, "pipeline.stages": 2}
    run = baton.train(
        "run", fp16 | {"train_steps": 20, "checkpoint.interval": 1, "checkpoint.keep": 0}, ranks=4
    )
    skipped = [m["step"] for m in run.metrics() if m.get("skipped")]
    assert skipped[:3] == [1, 2, 3] and 20 not in skipped
    assert [m["loss_scale"] for m in run.metrics()[:3]] == [2**30, 2**29, 2**28]
    assert run.result.stderr.count("is skipped") == len(skipped)

    first, third = run.tensors("global_step1"), run.tensors("global_step3")
    assert all(first[name].equal(third[name]) for name in first)
    assert not any(t.any() for name, t in third.items() if name.startswith("optimizer."))
    assert run.metrics()[-1]["loss"] < run.metrics()[0]["loss"]


@pytest.mark.parametrize("fp16", [False, True], ids=["fp32", "fp16"])
def test_a_long_run_of_bad_steps_ends_the_job_and_keeps_the_good_checkpoint(baton, fp16):
    """Step 3 has a finite loss, but its update ruins the weights."""
    settings = {"checkpoint.interval": 1, "checkpoint.keep": 1, "pipeline.stages": 2, "train_steps": 100}
    settings |= {"fp16.enabled": True, "fp16.initial_scale_power": 4} if fp16 else {}
    run = baton.train("run", settings | {"stop.at_step": 2}, ranks=2)
    good = run.inspect()
    result = baton.train("run", settings | {"optimizer.params.lr": 1e12}, ranks=2, status=1).result
    assert "25 steps" in the_error(result)
    assert json.loads(baton("inspect", run.checkpoints / "global_step2", "--json").stdout) == good
    assert run.metrics()[-1]["loss"] is None


def test_a_run_that_ends_on_bad_steps_has_failed(baton):
    ruinous = {"optimizer.params.lr": 1e12, "checkpoint.interval": 1, "checkpoint.keep": 1}
    for _ in range(2):
        run = baton.train("run", ruinous, status=1)
        assert "not finite" in the_error(run.result)
    assert run.saved()[0] == "global_step1"


@pytest.mark.parametrize(
    ("victim", "fate"),
    [(2, signal.SIGSTOP), (0, signal.SIGSTOP), (1, signal.SIGKILL)],
    ids=["frozen", "first", "killed"],
)
def test_a_lost_rank_is_named_and_no_process_stays(baton, victim, fate):
    process = baton.start("run", ENDLESS | {"pipeline.stages": 2, "timeout_seconds": 5}, ranks=4)
    baton.run("run").wait_for_heartbeats(process)
    pids = rank_pids(process)
    os.kill(pids[victim], fate)
    result = finish(process, status=None)
    assert result.returncode not in (0, 75)
    assert f"rank {victim} " in result.stderr
    if fate == signal.SIGSTOP:
        message = the_error(result).splitlines()[0]
        assert message.count("rank ") == 1 and f"({os.uname().nodename}, stage {victim % 2})" in message
        assert "in step" in message
    assert not any(map(is_alive, pids.values()))


def test_a_rank_that_is_stuck_saving_is_named_and_not_those_that_wait_for_it(baton):
    settings = {"pipeline.stages": 3, "timeout_seconds": 5, "checkpoint.interval": 2}
    fault = faulty_disk("run/checkpoints", 2, "hang", rank=2)
    message = the_error(baton.train("run", settings, ranks=3, status=1, env=fault).result).splitlines()[0]
    assert message.startswith("error: rank 2 ") and message.count("rank ") == 1
    assert "global_step2" in message
    assert len(baton.train("run", settings, ranks=3).metrics()) == 4


def test_a_rank_that_is_stuck_preparing_data_is_named(baton):
    settings = {"timeout_seconds": 5, "data.cache_dir": "prepared"}
    fault = faulty_disk("prepared/", 1, "hang", rank=0)
    message = the_error(baton.train("run", settings, ranks=2, status=1, env=fault).result).splitlines()[0]
    assert message.startswith("error: rank 0 ") and "made no progress" in message


def test_a_short_command_names_a_frozen_rank_too(baton):
    options = {"settings": {"timeout_seconds": 5}, "env": mishap(frozen="1")}
    result = baton("plan", "tiny.json", "--ranks", 2, ranks=2, status=1, **options)
    assert the_error(result).startswith("error: rank 1 ")


def test_a_rank_that_never_starts_ends_the_job(baton):
    command = baton.command("tiny.json", settings={"timeout_seconds": 2})
    result = finish(baton.spawn(["mpirun", "-np", "2", *command, ":", "-np", "1", "sleep", "600"]), status=1)
    assert "while starting MPI" in the_error(result)
