"""LoRA trains as peft does, NF4 has bitsandbytes' values, and both keep Baton's promises."""

import json
import shutil
from pathlib import Path

import pytest
import test_families
import test_transformers
import torch
from bitsandbytes.functional import dequantize_4bit, quantize_4bit
from harness import THOROUGH, finish, the_error
from peft import AutoPeftModelForCausalLM, LoraConfig, PeftModel, get_peft_model
from test_families import load
from test_gpu import PORTABLE, fake_gpu
from test_transformers import BATCH, SEQ_LENGTH, corpus, loss_of, saved_tensors  # noqa: F401

SPLIT = {"pipeline.stages": 2, "tensor_parallel.size": 2}

# Between them: separate and fused Q, K and V, rows ordered by head, transposed weights, and saved modules.
ADAPTERS = {
    "llama": {"target_modules": "all-linear", "lora_alpha": 12},
    "neox": {"target_modules": "all-linear", "use_rslora": True, "modules_to_save": ["embed_out"]},
    "gpt2": {"target_modules": ["c_attn", "mlp.c_proj"], "fan_in_fan_out": True, "modules_to_save": ["ln_2"]},
    "mistral": {
        "target_modules": ["k_proj", "up_proj"],
        "layers_to_transform": [0, 2],
        "modules_to_save": ["norm"],
    },
    "gemma3_text": {"target_modules": ["q_proj", "v_proj", "down_proj"], "modules_to_save": ["lm_head"]},
    "phi3": {"target_modules": "all-linear"},
    "qwen3_moe": {"target_modules": ["q_proj", "o_proj"]},
}
if THOROUGH:
    ADAPTERS |= {name: {"target_modules": "all-linear"} for name in ["qwen2", "qwen3", "gemma2", "olmo2"]}


@pytest.fixture
def tuning(baton, corpus):  # noqa: F811
    """`baton`, with a config.json for three SGD steps on the whole of `corpus`."""
    config = {
        "model": {"seq_length": SEQ_LENGTH},
        "data": {"train": str(corpus.path)},
        "train_steps": 3,
        "train_batch_size": BATCH,
        "train_micro_batch_size_per_gpu": 2,
        "optimizer": {"type": "SGD", "params": {"lr": 0.1}},
        "gradient_clipping": 0,
        "threads": 1,
    }
    (baton.folder / "tiny.json").write_text(json.dumps(config))
    baton.corpus = corpus
    return baton


def save_base(baton, name="llama"):
    module = test_transformers if name in test_transformers.MODELS else test_families
    return module.save_model(name, baton.corpus, baton.folder / "base")


def save_adapter(baton, name):
    """Its B is not zero, so that A has a gradient from the first step."""
    model = get_peft_model(
        load(save_base(baton, name)), LoraConfig(r=3, task_type="CAUSAL_LM", **ADAPTERS[name])
    )
    for parameter_name, parameter in model.named_parameters():
        if "lora_B" in parameter_name:
            torch.nn.init.normal_(parameter, std=0.1)
    model.save_pretrained(baton.folder / "adapter")
    return model


def eval_loss(baton, model, *flags):
    result = baton("eval", model, "--data", baton.corpus.path, "--seq-length", SEQ_LENGTH, "--json", *flags)
    return json.loads(result.stdout)["loss"]


@pytest.mark.filterwarnings("ignore:Model has `tie_word_embeddings")
@pytest.mark.parametrize("name", ADAPTERS)
def test_three_sgd_steps_give_pefts_adapter(tuning, name):
    reference, samples = save_adapter(tuning, name), tuning.corpus.samples
    optimizer = torch.optim.SGD([p for p in reference.parameters() if p.requires_grad], lr=0.1)
    for _ in range(3):
        optimizer.zero_grad()
        loss_of(reference, samples).backward()
        optimizer.step()
    reference.save_pretrained(tuning.folder / "expected")
    expected = saved_tensors(tuning.folder / "expected")

    for run, layout, ranks in [("split", SPLIT, 4), ("one", {}, 1)]:
        tuning.train(run, {"init_from": "adapter"} | layout, ranks)
        tuning("export", run, "--format", "peft", "--out", f"{run}-peft")
        torch.testing.assert_close(saved_tensors(tuning.folder / f"{run}-peft"), expected, atol=1e-5, rtol=0)

    loss = pytest.approx(loss_of(reference, samples).item(), abs=2e-5)
    assert (
        loss_of(
            PeftModel.from_pretrained(load(tuning.folder / "base"), tuning.folder / "one-peft"), samples
        ).item()
        == loss
    )
    tuning("export", "one", "--out", "merged")
    assert loss_of(load(tuning.folder / "merged"), samples).item() == loss
    assert eval_loss(tuning, "one") == loss and eval_loss(tuning, "expected") == loss


def test_a_fresh_adapter_starts_as_its_base_and_is_all_that_is_saved(tuning):
    base = load(save_base(tuning))
    run = tuning.train("run", {"init_from": "base", "lora.r": 4, "optimizer.type": "AdamW"})
    losses = [m["loss"] for m in run.metrics()]
    assert (
        losses[0] == pytest.approx(loss_of(base, tuning.corpus.samples).item(), abs=1e-5)
        and losses[1] != losses[0]
    )

    trained, _ = get_peft_model(
        base, LoraConfig(r=4, target_modules="all-linear")
    ).get_nb_trainable_parameters()
    assert f"{trained:,} parameters train" in run.result.stdout and "notice" not in run.result.stderr
    assert sum(tensor.numel() for tensor in run.tensors().values()) == 3 * trained
    assert run.inspect()["base_digest"] == tuning.run("base").inspect()["weights_digest"]


def test_new_tokens_are_learnt_and_leave_with_the_adapter(tuning):
    save_base(tuning)
    run = tuning.train("run", {"init_from": "base", "lora.r": 2, "model.vocab_size": 96})
    assert "modules_to_save gains" in run.result.stderr
    assert (
        "resize_token_embeddings(96)" in tuning("export", "run", "--format", "peft", "--out", "peft").stderr
    )
    base = load(tuning.folder / "base")
    base.resize_token_embeddings(96)
    loss = pytest.approx(eval_loss(tuning, "run"), abs=1e-5)
    assert (
        loss_of(PeftModel.from_pretrained(base, tuning.folder / "peft"), tuning.corpus.samples).item() == loss
    )
    assert eval_loss(tuning, "peft") == loss


def test_peft_finds_the_base_by_itself_and_gguf_gets_the_merged_weights(tuning):
    save_adapter(tuning, "llama")
    tuning("export", "adapter", "--format", "peft", "--out", "again")
    loaded = AutoPeftModelForCausalLM.from_pretrained(tuning.folder / "again")
    assert loss_of(loaded, tuning.corpus.samples).item() == pytest.approx(
        eval_loss(tuning, "adapter"), abs=1e-5
    )

    from gguf import GGUFReader

    tuning("export", "adapter", "--out", "merged")
    files = {}
    for model in ["adapter", "merged", "base"]:
        tuning("export", model, "--format", "gguf", "--out", f"{model}.gguf", "--tokenizer", "base")
        files[model] = {t.name: t.data.tobytes() for t in GGUFReader(tuning.folder / f"{model}.gguf").tensors}
    assert files["adapter"] == files["merged"] != files["base"]


# In each of these, tensor ranks cut through blocks of 64.
@pytest.mark.parametrize("name", ["llama", "mixtral"])
@pytest.mark.parametrize("dtype", ["nf4", "bf16"])
def test_the_base_has_the_values_of_bitsandbytes(tuning, name, dtype):
    rounded = load(save_base(tuning, name))
    with torch.no_grad():
        for parameter_name, weight in rounded.named_parameters():
            if dtype == "bf16":
                weight.copy_(weight.bfloat16())
            elif "_proj" in parameter_name:
                weight.copy_(dequantize_4bit(*quantize_4bit(weight, quant_type="nf4", blocksize=64)))
    settings = {
        "init_from": "base",
        "lora.r": 2,
        "lora.base_dtype": dtype,
        "optimizer.params.lr": 0,
        "train_steps": 1,
    }
    run = tuning.train("run", settings | {"tensor_parallel.size": 2, "zero_optimization.stage": 3}, ranks=4)
    assert run.metrics()[0]["loss"] == pytest.approx(loss_of(rounded, tuning.corpus.samples).item(), abs=1e-5)
    assert dtype in tuning("export", "run", "--format", "peft", "--out", "peft").stderr
    tuning("export", "peft", "--out", "merged")
    torch.testing.assert_close(
        load(tuning.folder / "merged").state_dict(), rounded.state_dict(), atol=0, rtol=0
    )


OWN = {
    "model.type": "llama",
    "lora.r": 4,
    "lora.dropout": 0.2,
    "lora.modules_to_save": ["post_attention_layernorm"],
    "gradient_groups": 2,
}
LAYOUTS = [
    (4, {"pipeline.stages": 2, "pipeline.schedule": "zero_bubble", "zero_optimization.stage": 3}),
    (3, {"pipeline.stages": 3, "activation_checkpointing.mode": "always"}),
    (2, {"zero_optimization.stage": 1}),
    (4, {"pipeline.stages": 2, "pipeline.schedule": "gpipe", "zero_optimization.stage": 2}),
    (2, {"pipeline.stages": 2, "pipeline.schedule": "interleaved"}),
]


@pytest.mark.parametrize("precision", [{"lora.base_dtype": "nf4"}, {"bf16.enabled": True}])
def test_layouts_stops_and_kills_give_the_same_bits(baton, precision):
    settings = OWN | precision | {"train_steps": 40, "checkpoint.interval": 2}
    expected = baton.train("one", settings).bits()
    assert baton.train("plain", settings | {"lora.dropout": 0}).bits() != expected
    for number, (ranks, layout) in enumerate(LAYOUTS, start=1):
        baton.train("run", settings | layout | {"stop.at_step": 2 * number}, ranks)
    process = baton.start("run", settings | {"stop.at_step": 39})
    baton.run("run").wait_for_step(13, process)
    process.kill()
    finish(process, None)
    assert baton.train("run", settings).bits() == expected


def test_freezing_stops_adapters_and_moves_a_quantized_base(baton):
    settings = OWN | {"lora.base_dtype": "nf4", "train_steps": 8, "freeze.alpha": 0.5, "freeze.interval": 2}
    expected = baton.train("one", settings).bits()
    run = baton.train("run", settings | {"pipeline.stages": 2, "zero_optimization.stage": 3}, ranks=2)
    assert run.bits() == expected and run.metrics()[-1]["frozen_layers"] > 0


def test_the_fake_gpu_gives_the_cpus_bits(baton):
    settings = (
        OWN
        | PORTABLE
        | {"lora.base_dtype": "nf4", "tensor_parallel.size": 2, "gradient_groups": 1, "generate_interval": 2}
    )
    on_gpu = baton.train("gpu", settings, ranks=2, env=fake_gpu(count=2))
    assert on_gpu.bits() == baton.train("cpu", settings | {"device": "cpu"}, ranks=2).bits()


@pytest.mark.parametrize(
    "layout",
    [
        {"lora.base_dtype": "nf4", "pipeline.stages": 2},
        {
            "lora.base_dtype": "bf16",
            "tensor_parallel.size": 2,
            "gradient_groups": 1,
            "lora.target_modules": "v_proj",
        },
        {"lora.base_dtype": "nf4", "zero_optimization.stage": 3, "bf16.enabled": True},
    ],
)
def test_planned_memory_is_within_a_tenth_of_the_measured_peak(baton, layout):
    sizes = {"model.hidden_size": 256, "model.seq_length": 64, "model.vocab_size": 2000, "train_steps": 2}
    settings = OWN | sizes | layout
    plan = json.loads(baton("plan", "tiny.json", "--ranks", 2, "--json", settings=settings).stdout)
    measured = baton.train("run", settings, ranks=2).metrics()[-1]["peak_tensor_bytes"]
    assert measured == pytest.approx([rank["peak_bytes"] for rank in plan["ranks"]], rel=0.1)


def test_a_base_that_has_moved_or_changed_is_named(tuning):
    base, copy = save_base(tuning), tuning.folder / "copy"
    settings = {"init_from": "base", "lora.r": 2}
    expected = tuning.train("whole", settings).bits()
    tuning.train("run", settings | {"stop.at_step": 1})
    tuning("export", "run", "--format", "peft", "--out", "peft")
    loss = eval_loss(tuning, "run")

    def refusals():
        yield the_error(tuning.train("run", settings, status=2).result)
        yield from (
            the_error(tuning("generate", model, "--prompt", "the", status=2)) for model in ["run", "peft"]
        )

    base.rename(copy)
    assert all(str(base) in error and "--base" in error for error in refusals())
    assert tuning.run("run").inspect()["base"] == str(base)
    changed = load(copy)
    changed.model.norm.weight.data[0] += 1e-6
    shutil.copytree(copy, base)
    changed.save_pretrained(base)
    assert all("other weights" in error and "--base" in error for error in refusals())

    assert eval_loss(tuning, "run", "--base", "copy") == eval_loss(tuning, "peft", "--base", "copy") == loss
    tuning("tiny.json", "--base", "copy", settings=settings | {"output_dir": "run", "stop.at_step": 2})
    copy.rename(tuning.folder / "third")
    assert tuning.train("run", settings | {"init_from": "third"}).bits() == expected
    assert "is the base" in the_error(tuning("export", "run", "--out", "third", status=2))


def test_a_trainers_folder_has_its_new_tokens_and_the_end_tokens_of_its_base(tuning):
    base = load(save_base(tuning))
    (tuning.folder / "base/generation_config.json").write_text('{"eos_token_id": [0, 47]}')
    base.resize_token_embeddings(90)
    config = LoraConfig(
        target_modules=["q_proj"], modules_to_save=["embed_tokens", "lm_head"], init_lora_weights=False
    )
    model = get_peft_model(base, config)
    model.save_pretrained(tuning.folder / "adapter")
    tuning.corpus.tokenizer.save_pretrained(tuning.folder / "adapter")
    assert eval_loss(tuning, "adapter") == pytest.approx(
        loss_of(model, tuning.corpus.samples).item(), abs=1e-5
    )
    tuning("export", "adapter", "--out", "merged")
    assert json.loads((tuning.folder / "merged/generation_config.json").read_text())["eos_token_id"] == [
        0,
        47,
    ]


def test_nothing_that_was_trained_is_lost_on_the_way(tuning):
    save_base(tuning, "mistral")
    tuning.train("run", {"init_from": "base", "lora.r": 2, "model.sliding_window.size": 9})
    assert "sliding_window.size 9" in tuning("export", "run", "--format", "peft", "--out", "peft").stderr
    assert eval_loss(tuning, "peft") == eval_loss(tuning, "run")
    assert "in the way" in the_error(tuning("export", "run", "--format", "peft", "--out", "run", status=2))
    settings = {"init_from": "peft", "lora.modules_to_save": "o_proj"}
    assert "other modules" in the_error(tuning.train("next", settings, status=2).result)


def test_a_random_base_outlives_its_seed(baton):
    first = baton.train("first", OWN)
    second = baton.train(
        "second", {"init_from": "first", "seed": 7, "optimizer.params.lr": 0, "train_steps": 1}
    )
    for run in (first, second):
        baton("export", run.path, "--out", f"{run.path}-merged")
    assert (
        baton.run("first-merged").inspect()["weights_digest"]
        == baton.run("second-merged").inspect()["weights_digest"]
    )


def test_what_baton_lacks_is_refused_by_name(tuning):
    save_adapter(tuning, "llama")
    file = Path(tuning.folder, "adapter", "adapter_config.json")
    config = json.loads(file.read_text())
    options = {
        "use_dora": True,
        "rank_pattern": {"q_proj": 8},
        "alpha_pattern": {"q_proj": 8},
        "bias": "all",
        "init_lora_weights": "pissa",
        "peft_type": "IA3",
        "a_later_option": 3,
        "r": 0,
        "lora_dropout": 1.0,
    }
    for key, value in options.items():
        file.write_text(json.dumps(config | {key: value}))
        assert f"{key} is" in the_error(
            tuning("plan", "tiny.json", settings={"init_from": "adapter"}, status=2)
        )
    file.write_text(json.dumps(config | {"r": 4}))
    assert "lora_A" in the_error(tuning("inspect", "adapter", status=2))

    get_peft_model(
        load(tuning.folder / "base"), LoraConfig(target_modules=["lm_head", "q_proj"])
    ).save_pretrained(tuning.folder / "head")
    assert 'adapts "lm_head"' in the_error(tuning("inspect", "head", status=2))

    settings = {"init_from": "base", "lora.r": 2, "lora.target_modules": ["q_proj", "query_key_value"]}
    error = the_error(tuning("plan", "tiny.json", settings=settings, status=2))
    assert "query_key_value" in error and "gate_proj" in error
    assert "has no adapter" in the_error(tuning("export", "base", "--format", "peft", "--out", "x", status=2))


def test_init_writes_a_config_that_trains_an_adapter(tuning):
    save_base(tuning)
    tuning("init", "--from", "base", "--data", tuning.corpus.path, "--lora")
    assert "parameters train" in tuning("config.json").stdout
    losses = [m["loss"] for m in tuning.run("runs/tuned").metrics()]
    assert losses[-1] < losses[0]
