"""`baton plan` against published tables and against what a job really holds."""

import json
import math
import os
import re
import resource

import pytest
from harness import THOROUGH, finish, the_error

PYTHIA = {
    "14m": 14_067_712,
    "31m": 30_494_720,
    "70m": 70_426_624,
    "160m": 162_322_944,
    "410m": 405_334_016,
    "1b": 1_011_781_632,
    "1.4b": 1_414_647_808,
    "2.8b": 2_775_208_960,
    "6.9b": 6_857_302_016,
    "12b": 11_846_072_320,
}

# A plan assumes an even load, which only a token that goes to every expert guarantees.
EXPERTS = {"model.moe.num_experts": 4, "model.moe.top_k": 4}
RECOMPUTE = {"activation_checkpointing.mode": "always"}
WIDER_LAYOUTS = [
    (1, EXPERTS | {"model.moe.top_k": 2, "model.moe.capacity_factor": 1, "bf16.enabled": True}),
    (2, {"zero_optimization.stage": 3, "zero_optimization.offload_optimizer.device": "cpu", "device": "cpu"}),
    (2, {"pipeline.stages": 2, "freeze.layers": 3, "freeze.cache": False}),
    (4, RECOMPUTE | {"tensor_parallel.size": 4, "bf16.enabled": True}),
    (4, RECOMPUTE | {"tensor_parallel.size": 2, "zero_optimization.stage": 3, "model.type": "llama"}),
    (4, {"pipeline.stages": 2, "pipeline.schedule": "zero_bubble", "zero_optimization.stage": 3}),
    (4, EXPERTS | {"pipeline.stages": 2, "pipeline.schedule": "zero_bubble", "expert_parallel.size": 2}),
    (
        4,
        EXPERTS
        | RECOMPUTE
        | {"expert_parallel.size": 2, "zero_optimization.stage": 3, "train_batch_size": 8},
    ),
    (4, EXPERTS | {"tensor_parallel.size": 2, "expert_parallel.size": 2}),
]


def plan(baton, *arguments, settings=None):
    return json.loads(baton("plan", *arguments, "--json", settings=settings).stdout)


def preset(baton, name):
    baton("init", name, "--preset", name)
    return f"{name}/config.json"


def test_pythias_parameter_counts(baton):
    assert {size: plan(baton, preset(baton, f"pythia-{size}"))["parameters"] for size in PYTHIA} == PYTHIA


@pytest.mark.parametrize(
    ("ranks", "layout"),
    [
        (1, {}),
        (2, {"pipeline.stages": 2, "pipeline.schedule": "gpipe", "activation_checkpointing.mode": "always"}),
        (2, {"pipeline.stages": 2, "pipeline.schedule": "zero_bubble_v", "bf16.enabled": True}),
        (3, {"pipeline.stages": 3, "pipeline.schedule": "zero_bubble", "model.tie_embeddings": False}),
        (2, {"zero_optimization.stage": 2, "gradient_groups": 6}),
        (4, {"pipeline.stages": 2, "pipeline.schedule": "interleaved", "zero_optimization.stage": 1}),
        (4, {"pipeline.stages": 2, "tensor_parallel.size": 2, "model.type": "llama"}),
        (3, {"zero_optimization.stage": 3, "gradient_groups": 6, "bf16.enabled": True}),
        (2, EXPERTS | {"expert_parallel.size": 2, "zero_optimization.stage": 1}),
        *(WIDER_LAYOUTS if THOROUGH else []),
    ],
)
def test_planned_memory_is_within_a_tenth_of_the_measured_peak(baton, ranks, layout):
    layout = layout | {"model.hidden_size": 128, "model.seq_length": 128, "model.vocab_size": 2000}
    layout |= {"checkpoint.interval": 1, "checkpoint.async": ranks != 3}
    planned = [
        rank["peak_bytes"] for rank in plan(baton, "tiny.json", "--ranks", ranks, settings=layout)["ranks"]
    ]
    baton.train("run", layout | {"stop.at_step": 1}, ranks)
    resumed = baton.train("run", layout, ranks)
    assert resumed.metrics()[-1]["peak_tensor_bytes"] == pytest.approx(planned, rel=0.1)


def test_the_search_prints_flags_that_reproduce_its_best_layout(baton):
    config = preset(baton, "gpt-neox-20b")
    found = baton("plan", config, "--ranks", 96, "--search", "--device-memory", "40GB").stdout
    flags = [word.strip("'") for word in found[found.index("--set") :].splitlines()[0].split()]
    assert max(rank["peak_bytes"] for rank in plan(baton, config, "--ranks", 96, *flags)["ranks"]) <= 40e9

    nothing = baton("plan", config, "--ranks", 2, "--search", "--device-memory", "16GB", status=2)
    assert "GiB" in the_error(nothing)


def test_a_layout_that_the_model_or_the_ranks_do_not_allow_lists_those_that_work(baton):
    for settings, flags, advice in [
        ({"tensor_parallel.size": 3}, [], "4 attention heads. Use 1, 2 or 4."),
        ({"tensor_parallel.size": 4, "model.num_kv_heads": 2}, [], "2 KV heads. Use 1 or 2."),
        (EXPERTS | {"expert_parallel.size": 3}, [], "4 experts. Use 1, 2 or 4."),
        (EXPERTS | {"expert_parallel.size": 4}, ["--ranks", 6], "a size of 1 or 2."),
        ({"tensor_parallel.size": 4}, ["--ranks", 12, "--ranks-per-node", 6], "a size of 1 or 2."),
    ]:
        assert advice in the_error(baton("plan", "tiny.json", *flags, settings=settings, status=2))


def test_training_warns_when_the_plan_exceeds_the_memory(baton):
    huge = {"model.hidden_size": 2**17, "model.vocab_size": 2**24}
    result = baton.train("run", huge, status=1).result
    assert "warning: the plan needs" in result.stderr and "memory" in the_error(result)


def out_of_memory(baton, limit, settings):
    """The error of a dry run whose address space is limited."""
    process = baton.spawn(
        baton.command("tiny.json", "--dry-run", settings=settings),
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_AS, (limit, limit)),
    )
    return the_error(finish(process, status=1))


@pytest.mark.skipif("ASAN_OPTIONS" in os.environ, reason="the sanitizer needs unlimited address space")
def test_no_layout_is_advised_when_the_tokenizer_or_the_threads_take_the_memory(baton):
    # What Baton needs to start depends on the build, so it is worked out from what a first job has left.
    huge = {"model.hidden_size": 1024, "model.vocab_size": 2**23}
    error = out_of_memory(baton, 16 << 30, huge)
    assert "vocabulary of 8,388,608 ids" in error and "layout" not in error
    started = int((16 - float(re.search(r"([\d.]+) GiB was free", error)[1])) * 2**30)

    (baton.folder / "words.txt").write_text("".join(f"w{number}\n" for number in range(4_000_000)))
    error = out_of_memory(
        baton, started + (150 << 20), {"data.train": "words.txt", "data.tokenizer": "words"}
    )
    assert "out of memory while" in error and "layout" not in error

    wide = {"model.hidden_size": 512, "model.num_layers": 4, "threads": 8}
    error = out_of_memory(baton, started + (600 << 20), wide)
    assert "lower `threads`" in error and "layout" not in error


def test_every_sample_config_is_planned_or_refused_by_name(baton, samples):
    folder = samples / "configs"
    (baton.folder / "model.json").write_text(
        json.dumps(
            {"model": {"num_layers": 4, "hidden_size": 64, "num_attention_heads": 4, "seq_length": 32}}
        )
    )
    early = folder / "early-neox"
    cases = [[path, baton.folder / "model.json"] for path in sorted(folder.glob("deepspeed/*.json"))]
    cases += [[path, folder / "neox/local_setup.yml"] for path in sorted(folder.glob("neox/[0-9p]*.yml"))]
    cases += [[folder / "neox/llama-7B.yml", folder / "neox/llama-train_config.yml"]]
    cases += [[early / "base_model.json", early / "base_deepspeed.json"]]
    cases += [[early / "gpt3_small.json", early / f"deepspeed_zero{n}.json"] for n in (1, 2)]
    cases += [[early / "base_model.json", early / "checkpoints_config.json"]]
    missing = {
        "examples-bert-lamb.json": "sparse attention",
        "examples-bf16-full.json": "master",
        "125M-dmoe.yml": "Sinkhorn",
        **{f"pythia-{size}m.yml": "would not be saved" for size in (14, 70, 160)},
        "deepspeed_zero2.json": "OneBitAdam",
        "checkpoints_config.json": "OneBitAdam",
    }
    for files in cases:
        feature = next((missing[file.name] for file in files if file.name in missing), None)
        result = baton("plan", *files, status=2 if feature else 0)
        assert feature in the_error(result) if feature else "Bubble" in result.stdout


LLAMA_7B = {
    "type": "llama",
    "num_layers": 32,
    "hidden_size": 4096,
    "num_attention_heads": 32,
    "seq_length": 512,
}
SMALL = {
    "model.num_layers": 2,
    "model.hidden_size": 32,
    "model.num_attention_heads": 4,
    "model.seq_length": 16,
}


@pytest.mark.parametrize(
    ("name", "full_ranks", "expected", "ranks", "settings", "layout"),
    [
        (
            "neox/20B.yml",
            96,
            {"parameters": 20_554_567_680, "tensor_parallel_size": 2, "stages": 4, "train_batch_size": 1536},
            4,
            {"pipe_parallel_size": 2, "gradient_accumulation_steps": 2, "eval_iters": 1},
            "2 tensor ranks x 2 stages",
        ),
        (
            "neox/125M-dmoe.yml",
            8,
            # Each block of the dense model gains seven MLPs and a router, and its own MLP loses its biases.
            {"parameters": 162_322_944 + 12 * (7 * 8 * 768**2 + 8 * 768 - 5 * 768)},
            2,
            {"expert_parallel.size": 2},
            "experts over 2 replicas",
        ),
        ("deepspeed/alpaca-zero3-offload-auto.json", 4, {"offload_optimizer": True}, 2, {}, "ZeRO 3"),
        ("deepspeed/deepspeed-zero3.json", 8, {"zero_stage": 3}, 2, {}, "ZeRO 3"),
        ("deepspeed/deepspeed-gpt2-zero2-offload.json", 8, {"offload_optimizer": True}, 2, {}, "ZeRO 2"),
        ("deepspeed/examples-tensor-parallel.json", 8, {"replicas": 2}, 4, {}, "4 tensor ranks"),
    ],
)
def test_large_sample_configs_plan_at_full_size_and_train_scaled_down(
    baton, samples, text_file, name, full_ranks, expected, ranks, settings, layout
):
    path = samples / "configs" / name
    model = {"model": LLAMA_7B} if name.startswith("deepspeed") else {}
    router = {"moe_router_type": "topk"} if "moe" in name else {}
    full = plan(baton, path, "--ranks", full_ranks, settings=model | router)
    assert {key: full[key] for key in expected} == expected and len(full["ranks"]) == full_ranks

    data = {"data.train": str(text_file), "data.tokenizer": "bytes", "train_steps": 3, "threads": 1}
    run = baton.train("run", SMALL | data | router | settings, ranks, config=path)
    assert layout in run.result.stdout
    assert ("offload has no effect on the CPU" in run.result.stderr) == ("offload" in name)
    assert [m["loss"] for m in run.metrics()] == pytest.approx([math.log(256)] * 3, rel=0.15)
