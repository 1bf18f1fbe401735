"""What `baton export` replaces, and what it leaves alone."""

import shutil

from harness import the_error


def files_of(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def test_a_run_replaces_its_own_export_and_no_other(baton):
    out = baton.folder / "out"
    run = baton.train("run", {"stop.at_step": 1})
    baton("export", "run", "--out", out)
    first = files_of(out)

    # The run goes on, and no longer keeps the checkpoint that was exported.
    baton.train("run", {"stop.at_step": 2})
    shutil.rmtree(run.checkpoints / "global_step1")
    baton("export", run.checkpoints / "global_step2", "--out", out)
    second = files_of(out)
    assert second != first

    shutil.rmtree(run.path)
    baton.train("run", {"seed": 1, "stop.at_step": 1})
    assert "another run" in the_error(baton("export", "run", "--out", out, status=2))
    assert files_of(out) == second


def test_weights_that_overflow_do_not_replace_a_good_export(baton):
    baton.train("run", {"model.init_std": 1e5, "model.init_method": "normal", "train_steps": 1})
    baton("export", "run", "--out", "out")
    good = files_of(baton.folder / "out")
    assert "--dtype bf16" in the_error(baton("export", "run", "--out", "out", "--dtype", "fp16", status=2))
    assert files_of(baton.folder / "out") == good
