"""What a resumed run takes over from its checkpoint when the config has changed, and what it refuses."""

import json
import random
import shutil
import string
from pathlib import Path

import pytest
from harness import finish, the_error

SMALL = {"model.num_layers": 1}


@pytest.fixture
def blend(baton):
    """Gives the settings of a blend in which a step's loss names its one sample, as the weights stay put."""
    for name in "abc":
        rng = random.Random(name)
        (baton.folder / f"{name}.txt").write_text("".join(rng.choices(string.ascii_letters, k=24 * 100 + 1)))
    return lambda **weights: (
        SMALL
        | {
            "data.train": [{"path": f"{name}.txt", "weight": weight} for name, weight in weights.items()],
            "data.validation_fraction": 0,
            "checkpoint.allow_data_change": True,
            "model.hidden_dropout": 0,
            "model.attention_dropout": 0,
            "optimizer.params.lr": 1e-30,
            "train_batch_size": 1,
            "train_micro_batch_size_per_gpu": 1,
            "train_steps": 1000,
        }
    )


def test_each_source_keeps_its_place_when_the_blend_changes(baton, blend):
    for step, weights in [(50, {"a": 7, "b": 3}), (100, {"a": 3, "b": 7}), (140, {"c": 1, "b": 1})]:
        baton.train("run", blend(**weights) | {"stop.at_step": step})
    shutil.copytree(baton.folder / "run", baton.folder / "broken")
    run = baton.train("run", blend(b=1, a=2, c=1) | {"stop.at_step": 220})
    assert len({(m["loss"], m["grad_norm"]) for m in run.metrics()}) == 220

    baton.train("broken", blend(b=1, a=2, c=1) | {"stop.at_step": 173, "pipeline.stages": 2}, ranks=2)
    assert baton.train("broken", blend(b=1, a=2, c=1) | {"stop.at_step": 220}).bits() == run.bits()


@pytest.fixture(scope="module")
def models(shared_baton):
    shared_baton.train("first", SMALL)
    shared_baton.train("second", SMALL | {"seed": 2})
    shared_baton("export", "first", "--out", "first-hf", "--dtype", "fp32")
    shared_baton("export", "second", "--out", "second-hf", "--dtype", "fp32")
    shared_baton.train("tuned", SMALL | {"init_from": "first", "stop.at_step": 2})
    return shared_baton.folder


@pytest.fixture
def tuned(baton, models):
    shutil.copytree(models, baton.folder, dirs_exist_ok=True)
    return baton.run("tuned")


@pytest.mark.parametrize("other", ["second", "second-hf", "./absent", "tuned", None])
def test_another_init_from_is_refused(baton, tuned, other):
    before = tuned.files()
    error = the_error(baton.train("tuned", SMALL | {"init_from": other}, status=2).result)
    assert "started from the weights of first" in error and "init_from" in error
    assert tuned.files() == before


def test_init_from_is_refused_for_a_run_that_began_without_and_for_replaced_weights(baton, tuned):
    assert "random weights" in the_error(
        baton.train("second", SMALL | {"init_from": "first"}, status=2).result
    )
    shutil.rmtree(baton.folder / "first")
    (baton.folder / "second").rename(baton.folder / "first")
    assert "other weights" in the_error(baton.train("tuned", SMALL | {"init_from": "first"}, status=2).result)


def test_the_same_weights_resume_under_any_name(baton, tuned):
    baton.train("first", SMALL | {"train_steps": 5})
    names = ["first", "./first/", "first/checkpoints/global_step4", "first-hf"]
    for step, name in enumerate(names, 3):
        settings = SMALL | {"init_from": name, "train_steps": 9, "stop.at_step": step}
        result = baton.train("tuned", settings, ranks=2 if name == "first-hf" else 1).result
        assert f"after step {step - 1}" in result.stdout


def test_a_start_that_saved_nothing_settles_nothing(baton):
    sizes = {"train_batch_size": None, "gradient_accumulation_steps": 3}
    first = baton.start("run", sizes | SMALL | {"train_steps": 10**9, "checkpoint.interval": 0})
    baton.run("run").wait_for_step(1, first)
    first.kill()
    finish(first, status=None)
    for name, shape in [("same-model", SMALL), ("other-model", {"model.num_layers": 2})]:
        shutil.copytree(baton.folder / "run", baton.folder / name)
        again = sizes | shape | {"gradient_accumulation_steps": 5}
        assert baton.train(name, again).bits() == baton.train(f"clean-{name}", again).bits()


def test_epochs_count_samples_whatever_the_batch_size(baton, blend):
    epochs = blend(a=1) | {"train_steps": None, "train_epochs": 2}
    baton.train("run", epochs | {"train_batch_size": 2, "stop.at_step": 30})
    baton.train("run", epochs | {"train_batch_size": 10, "stop.at_step": 40})
    run = baton.train("run", epochs | {"train_batch_size": 4})
    assert (run.metrics()[-1]["step"], run.metrics()[-1]["samples"]) == (50, 200)
    assert "already at step 50" in baton.train("run", epochs | {"train_batch_size": 1}).result.stdout


def test_a_run_keeps_as_many_checkpoints_as_it_was_last_told(baton):
    settings = SMALL | {"checkpoint.interval": 1, "train_steps": 9}
    baton.train("run", settings | {"checkpoint.keep": 0, "stop.at_step": 4})
    assert len(baton.train("run", settings | {"stop.at_step": 6}).saved()) == 6
    assert len(baton.train("run", settings | {"stop.at_step": 6}).saved()) == 6
    assert len(baton.train("run", settings | {"checkpoint.keep": 3}).saved()) == 3


def test_an_extended_run_keeps_its_final_checkpoint(baton):
    settings = SMALL | {"checkpoint.interval": 1, "checkpoint.keep": 1}
    baton.train("run", settings)
    baton.train("run", settings | {"train_steps": 9, "stop.at_step": 6})
    assert baton.train("run", settings | {"train_steps": 9}).saved() == ["global_step4", "global_step9"]


def test_the_weightiest_change_is_told_first(baton):
    baton.train("run", SMALL | {"stop.at_step": 2})
    changes = {"data.train": "synthetic", "checkpoint.allow_data_change": True, "gradient_clipping": 2}
    notices = baton.train("run", SMALL | changes).result.stderr
    places = [notices.index(text) for text in ("data has changed", "gradient_clipping", "stop.at_step")]
    assert places == sorted(places)


def test_a_run_of_format_1_hears_once_that_its_epochs_are_counted_anew(baton):
    """Its first two steps took 4 samples each, and its third took 2."""
    shutil.copytree(Path(__file__).parent.parent / "fixtures" / "format-1", baton.folder, dirs_exist_ok=True)
    epochs = json.loads((baton.folder / "epochs" / "config.json").read_text())["train_epochs"]
    wanted = epochs * (((baton.folder / "text.txt").stat().st_size - 1) // 8)
    assert "train_epochs now counts" in baton("epochs/config.json", settings={"stop.at_step": 4}).stderr
    assert "corrected" not in baton("epochs/config.json", settings={"stop.at_step": 0}).stderr
    assert wanted <= baton.run("epochs").metrics()[-1]["samples"] < wanted + 2


def test_a_run_of_format_1_goes_on_with_the_right_rates_and_its_own_experts(baton):
    shutil.copytree(Path(__file__).parent.parent / "fixtures" / "format-1", baton.folder, dirs_exist_ok=True)
    settings = {"data.tokenizer": "bytes", "stop.at_step": 4}
    told = baton("experts.yml", settings=settings).stderr
    for words in [
        "peaks at",
        "default warm-up",
        "Lamb corrects",
        "auxiliary loss",
        "experts of another shape",
    ]:
        assert told.count(words) == 1, told
    assert "effect on the results" not in told
    assert baton.run("experts").metrics()[-1]["lr"] == pytest.approx(2e-5)

    again = baton("experts.yml", settings=settings | {"stop.at_step": 5}).stderr
    assert "corrected" not in again and "shape" not in again
