"""Runs tests/launcher/api's program, which trains through the public interface."""

import json
import re
import shutil
from pathlib import Path

import pytest
from harness import THOROUGH, finish, mishap, the_error


def program(baton, ranks, *arguments, status=0, env=None):
    path = Path(shutil.which("baton")).parent.parent / "tests" / "library_test"
    launcher = ["mpirun", "-np", str(ranks)] if ranks > 1 else []
    return finish(baton.spawn([*launcher, path, "--gtest_brief=1", *arguments], env), status)


@pytest.mark.parametrize("ranks", [1, 2, 4] if THOROUGH else [1, 4])
def test_a_pipeline_matches_the_unsplit_model(baton, ranks):
    few_groups = mishap(groups="40")  # Far fewer than all its engines and saves make.
    assert program(baton, ranks, env=few_groups).stdout.count("[  PASSED  ]") == ranks

    facts = json.loads(baton("inspect", "relay-false", "--json").stdout)
    assert (facts["step"], facts["samples_consumed"], facts["parameters"]) == (4, 44, 3 * 42)
    assert "uses the library" in the_error(baton("generate", "relay-false", "--prompt", "a", status=2))


@pytest.mark.parametrize(
    ("scene", "words"),
    [
        ("throws", ["culprit", "no luck"]),
        ("throws-an-int", ["culprit", "unknown type"]),
        ("throws-backward", ["backward pass of culprit", "no luck"]),
        ("factory-changes", ["layer culprit", "another module"]),
        ("changes-its-weights", ["culprit.weight", "in place"]),
        ("spec-builds-nothing", ["layer culprit", "no layer"]),
        ("spec-returns-nothing", ["culprit", "no tensor"]),
        ("spec-turns-the-gradient", ["culprit", "[3, 2]", "[2, 3]"]),
        ("returns-nothing", ["culprit", "undefined tensor"]),
        ("is-not-deterministic", ["culprit", "put_ has no deterministic algorithm"]),
        ("breaks-the-gpt", ["culprit", "[3, 8, 3]", "[3, 8, 16]"]),
        ("loss-is-a-vector", ["culprit", "one real number"]),
        ("program-throws", ["rank 1", "my own fault"]),
        ("leaves", ["rank 1", "rank 0 calls train_batch"]),
        ("hangs", ["rank 1", "the program's own code"]),
        ("own-mpi-without-threads", ["MPI_Init_thread"]),
    ],
)
def test_a_mishap_ends_the_job_with_one_message(baton, scene, words):
    error = the_error(program(baton, 2, scene, status=1))
    assert all(word in error for word in words), error


def test_a_layer_is_named_without_mpirun_too(baton):
    assert "culprit" in the_error(program(baton, 1, "throws", status=1))


def test_time_that_all_ranks_spend_in_the_program_is_no_stall(baton):
    notices = program(baton, 2, "thinks").stderr
    assert notices.count("notice: ") == 1
    assert notices.endswith("no effect in a program that runs its own training loop: output_dir\n")


def test_a_program_logs_to_its_monitors(baton):
    result = program(baton, 2, "monitors")
    loss, evaluated = map(float, re.search(r"losses (\S+) (\S+)", result.stdout).groups())
    run = baton.run("watched")
    assert [(m["step"], m["samples"]) for m in run.metrics()] == [(1, 11), (2, 22), (3, 32)]
    assert [m.get("validation_loss") for m in run.metrics()] == [None, None, pytest.approx(evaluated)]
    assert len((run.path / "metrics-1.jsonl").read_text().splitlines()) == 4

    rows = (run.path / "csv_monitor/DeepSpeedJobName/Train_Samples_train_loss.csv").read_text().split()
    assert [row.split(",")[0] for row in rows[1:]] == ["11", "22", "32"]
    assert float(rows[-1].split(",")[1]) == pytest.approx(loss)
    assert "stage 1" in result.stdout
    assert json.loads((run.path / "trace.json").read_text())["traceEvents"]
    assert "the second engine is at step 0" in result.stdout
    assert "no effect" not in result.stderr
    baton("report", run.path)


def test_a_program_may_start_and_end_mpi_itself(baton):
    program(baton, 2, "own-mpi")
