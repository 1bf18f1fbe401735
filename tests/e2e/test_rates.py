"""The learning rate of a run that leaves its peak or its warm-up to the defaults."""

import json

import pytest


def rates(run):
    return [metrics["lr"] for metrics in run.metrics()]


def test_a_short_run_of_epochs_peaks_at_the_stated_rate(baton):
    settings = {"optimizer.params.lr": 2e-5, "scheduler.type": "WarmupDecayLR", "train_epochs": 0.2}
    run = baton.train("run", settings | {"model.num_layers": 1})
    assert max(rates(run)) == pytest.approx(2e-5)
    stored = json.loads((run.path / "config.json").read_text())
    assert stored["scheduler"]["params"]["warmup_num_steps"] == len(rates(run)) // 10 > 2


def test_extending_a_run_does_not_warm_it_up_again(baton):
    settings = {"scheduler.type": "WarmupLR", "model.num_layers": 1}
    baton.train("run", settings | {"train_steps": 30})
    run = baton.train("run", settings | {"train_steps": 20_000, "stop.at_step": 32})
    assert rates(run)[-3:] == pytest.approx([3e-3] * 3)
    assert "warmup_num_steps" not in run.result.stderr
