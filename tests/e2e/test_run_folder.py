"""One job at a time owns an output_dir, and it touches nothing there once it has lost it."""

import shutil
import signal
from contextlib import contextmanager
from pathlib import Path

import pytest
from harness import faulty_disk, finish, mishap, the_error, wait_until

SMALL = {"model.num_layers": 1}
ENDLESS = SMALL | {"train_steps": 10**9, "checkpoint.interval": 1, "checkpoint.keep": 1}


@contextmanager
def running(baton, settings, **options):
    process = baton.start("run", settings, **options)
    try:
        baton.run("run").wait_for_step(3, process)
        yield process
    finally:
        process.kill()
        process.communicate()


def test_a_second_job_is_kept_out_where_locks_do_not_reach_it(baton):
    with running(baton, ENDLESS) as first:
        result = baton.train("run", SMALL, status=2, env=mishap(local_locks="1")).result
        assert f"in use by another job (process {first.pid}" in the_error(result)
        assert first.poll() is None


@pytest.mark.parametrize("in_a_save", [False, True])
def test_a_job_whose_folder_was_replaced_stops_and_harms_nothing(baton, in_a_save):
    monitors = {"wall_clock_breakdown": True}
    staging = ".staging-global_step3-"
    env = faulty_disk(staging, 2, "slow") if in_a_save else None
    with running(baton, ENDLESS | monitors | {"checkpoint.async": False}, env=env) as first:
        if in_a_save:  # Any later save will do too, if this test is slow to look.
            wait_until(lambda: any(baton.run("run").checkpoints.glob(".staging-*")))
        first.send_signal(signal.SIGSTOP)
        wait_until(lambda: "State:\tT" in Path(f"/proc/{first.pid}/status").read_text())
        shutil.rmtree(baton.folder / "run")
        second = baton.train("run", SMALL | {"checkpoint.interval": 1})
        (second.path / "STOP").touch()
        before = second.files()
        first.send_signal(signal.SIGCONT)
        assert "no longer this job's folder" in the_error(finish(first, status=1, timeout=60))
        assert second.files() == before


@pytest.mark.parametrize("ranks", [1, 2])
def test_a_job_whose_log_was_replaced_saves_and_stops(baton, ranks):
    run = baton.run("run")
    with running(baton, ENDLESS | {"checkpoint.interval": 0}, ranks=ranks) as job:
        (run.path / "metrics.jsonl").rename(run.path / "moved.jsonl")
        assert "metrics.jsonl was deleted or replaced" in the_error(finish(job, status=1, timeout=60))
    assert run.inspect()["step"] > len((run.path / "moved.jsonl").read_text().splitlines())


def test_the_clock_saves_on_all_ranks_together(baton):
    never = SMALL | {"checkpoint.interval": 0, "checkpoint.keep": 0, "pipeline.stages": 2, "train_steps": 40}
    timed = baton.train("timed", never | {"checkpoint.interval_minutes": 1e-4}, ranks=2)
    plain = baton.train("plain", never | {"checkpoint.interval_minutes": 0}, ranks=2)
    assert len(timed.saved()) > 1 and plain.saved() == ["global_step40"]
    assert timed.bits() == plain.bits()


def test_a_read_error_is_no_damage(baton):
    settings = SMALL | {"checkpoint.interval": 1}
    run = baton.train("run", settings | {"stop.at_step": 2})
    before = run.files()
    lasting = mishap(unreadable="global_step2/head", read_errors="1000")
    assert "Input/output error" in the_error(baton.train("run", settings, status=1, env=lasting).result)
    assert run.files() == before

    result = baton.train("run", settings, env=lasting | {"MISHAP_READ_ERRORS": "1"}).result
    assert "after step 2" in result.stdout and "damaged" not in result.stderr
