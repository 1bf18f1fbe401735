"""`baton launch` starts a job, starts it again when that can help, and leaves no process behind."""

import json
import os
import random
import shutil
import signal
import time
import uuid
from pathlib import Path

import pytest
from harness import THOROUGH, faulty_hardware, finish, is_alive, the_error, wait_until
from test_gpu import fake_gpu

ENDLESS = {"train_steps": 10**9, "gradient_groups": 2}


class Launched:
    """A `baton launch` in a process group of its own, as a shell starts it."""

    def __init__(self, baton, settings, *flags):
        self.run = baton.run("run")
        self.mark = uuid.uuid4().hex
        command = baton.command("launch", "tiny.json", *flags, settings={"output_dir": "run"} | settings)
        self.process = baton.spawn(command, {"LAUNCH_MARK": self.mark}, process_group=0)

    def processes(self):
        """The environment of each process that has come from it, by its id."""
        found = {}
        for folder in Path("/proc").glob("[0-9]*"):
            try:
                variables = (folder / "environ").read_text(errors="replace")
            except OSError:
                continue
            if self.mark in variables and is_alive(folder.name):
                found[int(folder.name)] = variables
        return found

    def ranks(self):
        return sorted(
            pid for pid, variables in self.processes().items() if "OMPI_COMM_WORLD_RANK=" in variables
        )

    def mpirun(self):
        return int(Path(f"/proc/{self.ranks()[0]}/stat").read_text().rpartition(")")[2].split()[1])

    def press_ctrl_c(self):
        os.killpg(self.process.pid, signal.SIGINT)

    def end(self, status):
        result = finish(self.process, status)
        assert self.processes() == {}
        return result


@pytest.fixture
def launch(baton):
    started = []

    def start(settings, *flags):
        started.append(Launched(baton, settings, *flags))
        return started[-1]

    yield start
    for job in started:
        job.process.kill()


def jobs(run):
    file = run.path / "jobs.jsonl"
    lines = file.read_text().split("\n")[:-1] if file.exists() else []
    return [job for job in map(json.loads, lines) if "started" in job]


def test_a_run_whose_ranks_are_killed_at_random_ends_with_the_bits_of_a_clean_one(baton, launch):
    kills = 20 if THOROUGH else 3
    settings = ENDLESS | {"checkpoint.interval": 2, "pipeline.stages": 2}
    job = launch(settings, "-np", 2, "--restarts", kills)
    rng = random.Random(0)
    for kill in range(kills):
        earlier = len(jobs(job.run))
        wait_until(lambda: len(job.ranks()) == 2)
        if kill % 4 != 1:  # The others hit a job that is still starting.
            wait_until(lambda: len(jobs(job.run)) > earlier)  # noqa: B023
        time.sleep(rng.uniform(0, 0.2))
        ranks = job.ranks()
        os.kill(job.mpirun() if kill % 8 == 2 else rng.choice(ranks), signal.SIGKILL)
        wait_until(lambda: not any(map(is_alive, ranks)))  # noqa: B023
    last = len(job.run.metrics()) + 3
    job.run.wait_for_step(last, job.process)
    (job.run.path / "STOP").touch()
    assert job.end(75).stderr.count("the job was killed") == kills

    clean = baton.train("clean", ENDLESS | {"stop.at_step": len(job.run.metrics())})
    assert job.run.bits() == clean.bits()


@pytest.mark.parametrize("how", ["ctrl-c", "term"])
def test_ctrl_c_loses_no_finished_step(launch, how):
    job = launch(ENDLESS, "-np", 2)
    job.run.wait_for_step(2, job.process)
    job.press_ctrl_c() if how == "ctrl-c" else job.process.terminate()
    assert "the same command resumes" in job.end(75).stdout
    assert job.run.saved() == [f"global_step{len(job.run.metrics())}"] and len(jobs(job.run)) == 1


def test_ctrl_c_stops_a_job_that_is_still_starting(launch):
    job = launch(ENDLESS, "-np", 2)
    wait_until(lambda: len(job.processes()) > 1)
    job.press_ctrl_c()
    job.end(75)
    assert len(job.run.saved()) == (1 if job.run.metrics() else 0)


def test_a_second_ctrl_c_kills_a_job_that_cannot_save(launch):
    job = launch(ENDLESS, "-np", 2)
    job.run.wait_for_step(1, job.process)
    os.kill(job.ranks()[0], signal.SIGSTOP)
    wait_until(lambda: job.press_ctrl_c() or time.sleep(0.3) or job.process.poll() is not None)
    assert "is not restarted" in the_error(job.end(1))


def test_the_job_is_suspended_with_launch_and_dies_with_it(launch):
    job = launch(ENDLESS, "-np", 2)
    job.run.wait_for_step(1, job.process)
    ranks = job.ranks()
    job.process.send_signal(signal.SIGTSTP)
    wait_until(lambda: all("(stopped)" in Path(f"/proc/{pid}/status").read_text() for pid in ranks))
    job.process.send_signal(signal.SIGCONT)
    job.run.wait_for_step(len(job.run.metrics()) + 2, job.process)
    job.process.kill()
    wait_until(lambda: not job.processes())
    job.end(-signal.SIGKILL)


def test_ctrl_c_saves_under_the_scripts_mpirun_too(baton):
    run = baton.run("run")
    process = baton.start("run", ENDLESS, ranks=2)
    run.wait_for_step(2, process)
    process.send_signal(signal.SIGINT)
    finish(process, 75)
    assert run.saved() == [f"global_step{len(run.metrics())}"]


def test_the_default_is_the_fewest_ranks_and_needs_none_of_mpiruns_settings(baton, monkeypatch):
    for name in list(os.environ):
        if name.startswith(("OMPI_", "PRTE_")):
            monkeypatch.delenv(name)
    settings = {"output_dir": "run", "pipeline.stages": 3, "train_steps": 1}
    assert "bound to" not in baton("launch", "tiny.json", settings=settings).stderr
    assert [job["ranks"] for job in jobs(baton.run("run"))] == [3]


def test_a_step_that_fails_twice_is_not_tried_again(launch):
    job = launch({"optimizer.params.lr": 1e12, "stop.after_skipped_steps": 2, "train_steps": 100})
    assert "the job before it failed there too" in job.end(1).stderr
    assert len(jobs(job.run)) == 2


def test_a_run_whose_last_step_is_not_finite_is_not_restarted(launch):
    job = launch({"optimizer.params.lr": 1e12, "stop.after_skipped_steps": 0, "train_steps": 4})
    result = job.end(1)
    assert "the run ends at step 4" in the_error(result) and "restart" not in result.stderr


def test_a_restart_keeps_the_time_limit_and_leaves_the_config_alone(launch):
    seconds = 6
    job = launch(ENDLESS | {"stop.after_minutes": seconds / 60})
    wait_until(lambda: len(job.ranks()) == 1)
    rank = job.ranks()[0]
    os.kill(rank, signal.SIGSTOP)
    time.sleep(seconds)
    os.kill(rank, signal.SIGKILL)
    assert "stop.after_minutes has passed" in job.end(75).stdout
    assert len(job.run.metrics()) == jobs(job.run)[-1]["step"] + 1
    assert json.loads((job.run.path / "config.json").read_text())["stop"]["after_minutes"] == seconds / 60


def test_a_run_that_an_audit_stops_is_not_restarted(baton):
    run = baton.run("run")
    settings = {"output_dir": "run", "audit.interval": 2}
    result = baton("launch", "tiny.json", settings=settings, env=faulty_hardware(run, after=1), status=1)
    assert "the audit has found faulty" in result.stderr and len(jobs(run)) == 1


def test_a_deleted_run_is_not_begun_again(launch):
    job = launch(ENDLESS)
    job.run.wait_for_heartbeats(job.process)
    shutil.move(job.run.path, job.run.path.with_name("moved"))
    assert "its output_dir is gone" in job.end(1).stderr and not job.run.path.exists()


@pytest.mark.parametrize(
    "words, says",
    [
        (["--set", "train_stepz=1"], "train_stepz"),
        (["-np", "0"], "-np is"),
        (["--", "--no-such-flag"], "mpirun could not start the job"),
        (["--", "-np", "2"], "before the --"),
    ],
)
def test_bad_input_is_refused_once(baton, words, says):
    result = baton("launch", "tiny.json", *words, status=2)
    assert says in the_error(result) and "restart 1" not in result.stderr


def test_launch_inside_mpirun_or_without_one_says_what_to_do(baton):
    assert "`baton launch -np 2 CONFIG`" in the_error(baton("launch", "tiny.json", ranks=2, status=2))
    alone = {"PATH": str(Path(shutil.which("baton")).parent)}
    assert "cannot run mpirun" in the_error(baton("launch", "tiny.json", env=alone, status=2))


def test_each_gpu_gets_a_rank(baton):
    """An mpirun that only prints its arguments stands in for the other machines."""
    stand_in = baton.folder / "mpirun"
    stand_in.write_text('#!/bin/sh\necho "$@" "btl=$OMPI_MCA_btl" "pml=$OMPI_MCA_pml"\n')
    stand_in.chmod(0o755)
    env = fake_gpu(count=4) | {"OMPI_MCA_btl": "self,sm", "OMPI_MCA_pml": "ob1"}  # As in a scripts/run shell.
    env["PATH"] = f"{baton.folder}:{env['PATH']}"

    def asked(*words, status=0):
        return baton("launch", "tiny.json", *words, env=env, status=status)

    assert asked().stdout.startswith("-np 4 ")
    assert asked("--set", "device=cpu").stdout.startswith("-np 1 ")
    assert "this machine has 4 GPUs. Use -np 4" in the_error(asked("-np", 6, status=2))
    assert asked("-np", 6, "--", "--oversubscribe").stdout.startswith("-np 6 ")
    spread = asked("--", "--hostfile", "hosts").stdout
    assert "ppr:4:node" in spread and "-x PATH" in spread and "-np" not in spread
    assert spread.split()[-2:] == ["btl=", "pml="]
