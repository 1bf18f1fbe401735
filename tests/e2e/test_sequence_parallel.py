"""Replicas that divide each sample's positions train the model that one rank does, in less memory."""

import json
import math
import random

import pytest
from harness import THOROUGH, the_error
from test_large_models import RECOMPUTE, SGD, ZERO_BUBBLE, assert_close, experts, tensor

STRICT = {"transport": "mpi_strict"}
MOE = SGD | {"model.moe": {"num_experts": 4, "aux_loss_weight": 0.1, "capacity_factor": 0.9}}


def sequence(size):
    return {"sequence_parallel.size": size}


def zero(stage):
    return {"zero_optimization.stage": stage}


def generated(run):
    return run.result.stdout.split("Once upon a time")[1][:30]


def test_four_sequence_ranks_match_one_rank(trained):
    settings = SGD | {"model.num_kv_heads": 2, "generate_interval": 5, "generate_prompt": "Once upon a time"}
    run, alone = trained(settings | sequence(4) | zero(3), 4), trained(settings)
    assert_close(run, alone)
    assert "positions over 4 replicas" in run.result.stdout
    assert generated(run) == generated(alone)


def test_packed_examples_under_sliding_windows_match_one_rank(baton):
    rng = random.Random(0)

    def words():
        return "".join(rng.choices("abcd ", k=rng.randint(1, 8)))

    records = [json.dumps({"prompt": words(), "completion": words()}) for _ in range(3000)]
    (baton.folder / "examples.jsonl").write_text("\n".join(records))
    settings = SGD | {
        "data.train": "examples.jsonl",
        "model.vocab_size": None,
        "model.sliding_window": {"size": 5},
        "model.qk_norm": "full",
    }
    run = baton.train("divided", settings | sequence(2) | tensor(2), 4)
    assert_close(run, baton.train("alone", settings))


def layouts():
    three_groups = {"gradient_groups": 3}
    yield {}, 8, ZERO_BUBBLE | RECOMPUTE | zero(1)
    yield three_groups, 4, zero(3) | {"audit.interval": 2}
    yield {"optimizer": {"type": "Muon", "params": {"lr": 0.01}}, "bf16.enabled": True}, 4, zero(1)
    if not THOROUGH:
        return
    yield {"model.vocab_size": 8000, "gradient_groups": 1}, 4, {"pipeline.stages": 2}  # They divide the head.
    for schedule in ("1f1b", "gpipe", "interleaved", "zero_bubble_v"):
        yield {}, 4, {"pipeline.stages": 2, "pipeline.schedule": schedule, "pipeline.partition": "profile"}
    for stage in range(4):
        yield {"gradient_groups": 6}, 8, zero(stage) | STRICT
        yield three_groups, 6, zero(stage)
        yield {"gradient_groups": 5}, 8, zero(stage)


@pytest.mark.parametrize(("numerics", "ranks", "layout"), list(layouts()))
def test_layouts_of_one_sequence_size_give_the_same_bits(trained, numerics, ranks, layout):
    settings = SGD | numerics | sequence(2)
    assert trained(settings | layout, ranks).bits() == trained(settings, 2).bits()


@pytest.mark.parametrize(
    ("size", "expert_size"), [(2, 4), (4, 2), *([(2, 2), (2, 1), (2, 3)] if THOROUGH else [])]
)
def test_experts_balance_and_drop_as_on_one_rank(trained, size, expert_size):
    settings = MOE | {"gradient_groups": 4, "model.moe.num_experts": 12}
    ranks = math.lcm(size, expert_size)
    divided = settings | sequence(size) | experts(expert_size)
    run = trained(divided | zero(1) | STRICT, ranks)
    assert_close(run, trained(settings), ("loss", "grad_norm", "aux_loss", "expert_load", "dropped_fraction"))
    if THOROUGH and ranks <= 4:
        assert trained(divided, 2 * ranks).bits() == run.bits()


def test_a_run_resumes_at_another_size(baton, trained):
    settings = SGD | {"optimizer": {"type": "SGD", "params": {"lr": 0.1, "momentum": 0.5}}}
    baton.train("run", settings | sequence(4) | zero(1) | {"stop.at_step": 2}, 4)
    run = baton.train("run", settings | sequence(2), 2)
    assert "sequence_parallel.size" in run.result.stdout + run.result.stderr
    assert_close(run, trained(settings))


def test_adapters_match_one_rank(baton, trained):
    base = trained(SGD)
    settings = SGD | {"init_from": str(base.path), "lora": {"r": 4, "dropout": 0.1}}
    run = baton.train("divided", settings | sequence(2) | zero(3), 2)
    assert_close(run, baton.train("alone", settings))


def test_the_activation_cache_holds_each_ranks_own_positions(baton):
    (baton.folder / "short.txt").write_text("".join(random.Random(0).choices("abcdefgh", k=24 * 24 + 1)))
    settings = (
        SGD | sequence(2) | {"data.train": "short.txt", "data.validation_fraction": 0, "freeze.layers": 1}
    )
    cached = baton.train("cached", settings, 2)
    assert cached.metrics()[-1]["cache_hit_rate"] == 1
    assert cached.bits() == baton.train("uncached", settings | {"freeze.cache": False}, 2).bits()


def test_freezing_turns_a_stage_into_another_group(baton):
    settings = SGD | sequence(2) | zero(1) | {"model.num_layers": 6, "freeze": {"alpha": 0.5, "interval": 2}}
    run = baton.train("elastic", settings | {"pipeline.stages": 2}, 4)
    assert [run.metrics()[step]["replicas"] for step in (0, -1)] == [2, 4]
    assert run.bits() == baton.train("fixed", settings, 2).bits()


@pytest.mark.parametrize("vocabulary", [{}, {"model.vocab_size": 32000}])
def test_four_ranks_each_hold_at_most_three_tenths_of_the_activations(baton, vocabulary):
    long = vocabulary | {
        "model.seq_length": 1024,
        "model.attention_dropout": 0,
        "train_batch_size": 2,
        "train_steps": 1,
        "data.validation_fraction": 0,
    }
    planned, measured = {}, {}
    for size in (1, 4):
        settings = long | sequence(size)
        plan = json.loads(baton("plan", "tiny.json", "--json", settings=settings).stdout)["ranks"]
        peaks = baton.train(f"run{size}", settings, size).metrics()[-1]["peak_tensor_bytes"]
        assert peaks == pytest.approx([rank["peak_bytes"] for rank in plan], rel=0.1)
        planned[size] = plan[0]["activations"]
        measured[size] = max(peaks) - sum(plan[0][kind] for kind in ("weights", "gradients", "optimizer"))
    assert planned[4] <= 0.3 * planned[1] and measured[4] <= 0.3 * measured[1]

    # In two passes through five blocks, a rank sends three quarters of four tensors like the residual stream.
    assert plan[0]["sent_bytes"]["sequence"] == pytest.approx(2 * 5 * 0.75 * 4 * (2 * 256 * 48 * 4), rel=1e-3)


def test_deepspeeds_keys_are_read_with_its_rule_for_the_batch(baton):
    settings = {
        "sequence_parallel_size": 2,
        "data_parallel_size": 3,
        "train_batch_size": None,
        "gradient_accumulation_steps": 5,
    }
    plan = json.loads(baton("plan", "tiny.json", "--json", "--ranks", 6, settings=settings).stdout)
    assert plan["train_batch_size"] == 2 * 5 * 3 and plan["ranks"][0]["sent_bytes"]["sequence"] > 0


@pytest.mark.parametrize(
    ("settings", "ranks", "advice"),
    [
        (sequence(3), 3, "does not divide the 4 attention heads. Use 1, 2 or 4."),
        (sequence(4) | {"model.seq_length": 26}, 4, "does not divide model.seq_length, 26. Use 1 or 2."),
        (sequence(4) | tensor(2), 8, "2 attention heads that each of the 2 tensor ranks has. Use 1 or 2."),
        (sequence(4), 6, "Use 4 or 8 ranks (mpirun -np 8), or a size of 1 or 2."),
    ],
)
def test_a_size_that_does_not_divide_names_those_that_would(baton, settings, ranks, advice):
    error = the_error(baton("plan", "tiny.json", "--ranks", ranks, settings=settings, status=2))
    assert "sequence_parallel.size" in error and advice in error, error
