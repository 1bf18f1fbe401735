"""Qwen, Mistral, Gemma, Phi-3 and OLMo 2 against transformers, and under Baton's own promises."""

import json
import os
import sys
from pathlib import Path
from typing import Any

import pytest
import torch
from harness import THOROUGH, finish, the_error
from test_gpu import PORTABLE, fake_gpu
from test_transformers import (
    COMMON,
    PROMPT,
    Corpus,
    corpus,  # noqa: F401
    loss_of,
    saved_tensors,
    three_sgd_steps,
)
from transformers import AutoConfig, AutoModelForCausalLM, Gemma3ForConditionalGeneration

SLIDING, FULL = "sliding_attention", "full_attention"
SIZES = COMMON | {
    "num_hidden_layers": 3,
    "hidden_size": 48,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "intermediate_size": 56,
    "max_position_embeddings": 64,
    "rms_norm_eps": 1e-2,
    "pad_token_id": 30,  # The text has it, and transformers gives its embedding no gradient.
}
YARN = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 16, "rope_theta": 100.0}


def longrope(pairs: int) -> dict[str, Any]:
    return {
        "rope_type": "longrope",
        "rope_theta": 100.0,
        "short_factor": [1 + pair / 4 for pair in range(pairs)],
        "long_factor": [2.0 + pair for pair in range(pairs)],
    }


# Every window is shorter than the samples and the prompt.
MODELS: dict[str, dict[str, Any]] = {
    "qwen2": {
        "use_sliding_window": True,
        "sliding_window": 5,
        "max_window_layers": 1,
        "rope_parameters": YARN,
    },
    "qwen3": {"head_dim": 20, "attention_bias": True, "tie_word_embeddings": True},
    "qwen3_moe": {
        "num_experts": 5,
        "num_experts_per_tok": 2,
        "moe_intermediate_size": 20,
        "mlp_only_layers": [1],
        "use_sliding_window": True,
        "sliding_window": 7,
    },
    "mistral": {"head_dim": 8, "sliding_window": 3},
    "gemma2": {
        "head_dim": 16,
        "query_pre_attn_scalar": 5,
        "sliding_window": 6,
        "attn_logit_softcapping": 2.0,
        "final_logit_softcapping": 3.0,
    },
    "gemma3_text": {
        "head_dim": 16,
        "query_pre_attn_scalar": 24,
        "sliding_window": 4,
        "layer_types": [SLIDING, FULL, SLIDING],
        "rope_parameters": {
            FULL: {"rope_type": "linear", "factor": 8.0, "rope_theta": 500.0},
            SLIDING: {"rope_type": "default", "rope_theta": 20.0},
        },
    },
    # The samples take the short factors. The prompt starts with them too, and its continuation outgrows them.
    "phi3": {
        "original_max_position_embeddings": 32,
        "partial_rotary_factor": 0.5,
        "rope_parameters": longrope(3),
        "sliding_window": 9,
    },
    "olmo2": {"attention_bias": True},
}
if THOROUGH:
    MODELS |= {
        "qwen3-yarn": {
            "head_dim": 16,
            "use_sliding_window": True,
            "sliding_window": 1,
            "layer_types": [SLIDING, FULL, FULL],
            "rope_parameters": YARN
            | {"truncate": False, "beta_fast": 2.0, "mscale": 2.0, "mscale_all_dim": 1.0},
        },
        "qwen3_moe-sparse": {
            "num_experts": 4,
            "num_experts_per_tok": 3,
            "moe_intermediate_size": 12,
            "decoder_sparse_step": 2,
            "norm_topk_prob": True,
        },
        "mistral-full": {"sliding_window": None, "hidden_size": 50, "head_dim": 8, "hidden_act": "gelu_new"},
        "gemma2-plain": {
            "head_dim": 8,
            "layer_types": [FULL] * 3,
            "attn_logit_softcapping": None,
            "final_logit_softcapping": None,
            "tie_word_embeddings": False,
            "attention_bias": True,
        },
        "gemma3_text-local": {
            "head_dim": 8,
            "sliding_window": 11,
            "sliding_window_pattern": 2,
            "final_logit_softcapping": 30.0,
            "attn_logit_softcapping": 1.0,
            "rope_parameters": {
                FULL: YARN,
                SLIDING: {"rope_type": "linear", "factor": 2.0, "rope_theta": 9.0},
            },
        },
        "phi3-long": {"original_max_position_embeddings": 8, "rope_parameters": longrope(6)},
        "olmo2-yarn": {"head_dim": 6, "rope_parameters": YARN | {"attention_factor": 1.5}},
    }
FAMILIES = [name for name in MODELS if "-" not in name]


def randomized(model: Any) -> Any:
    """Unlike fresh weights, these are large enough for any mix-up to show."""
    torch.manual_seed(0)
    for name, parameter in model.named_parameters():
        is_gain = name.endswith("norm.weight") and not model.config.model_type.startswith("gemma")
        torch.nn.init.normal_(parameter, mean=1 if is_gain else 0, std=0.15)
    return model


def save_model(name: str, text: Corpus, folder: Path) -> Path:
    settings = json.loads(json.dumps(SIZES | MODELS[name]))  # transformers writes into its arguments.
    config = AutoConfig.for_model(name.partition("-")[0], **settings)
    randomized(AutoModelForCausalLM.from_config(config)).save_pretrained(folder)
    text.tokenizer.save_pretrained(folder)
    return folder


@pytest.fixture(scope="module")
def sources(corpus: Corpus, tmp_path_factory: pytest.TempPathFactory) -> dict[str, Path]:  # noqa: F811
    assert SIZES["pad_token_id"] in corpus.samples[:, :-1]
    return {name: save_model(name, corpus, tmp_path_factory.mktemp(name)) for name in MODELS}


def load(folder: Path) -> Any:
    """Only transformers' eager attention has the soft cap."""
    model, report = AutoModelForCausalLM.from_pretrained(
        folder, attn_implementation="eager", output_loading_info=True
    )
    assert not any(report.values()), report
    return model.eval()


@pytest.mark.parametrize("name", MODELS)
def test_three_sgd_steps_on_stages_and_tensor_ranks_match(baton, sources, corpus, tmp_path, name):  # noqa: F811
    layout = {"pipeline.stages": 2, "tensor_parallel.size": 2, "optimizer.params.weight_decay": 0.1}
    three_sgd_steps(baton, sources[name], corpus, tmp_path, layout)
    reference = load(sources[name])
    groups = [
        {"params": [p for p in reference.parameters() if p.ndim > 1], "weight_decay": 0.1},
        {"params": [p for p in reference.parameters() if p.ndim == 1]},
    ]
    optimizer = torch.optim.SGD(groups, lr=0.1)
    for _ in range(3):
        optimizer.zero_grad()
        loss_of(reference, corpus.samples).backward()
        optimizer.step()
    exported = load(tmp_path / "export")
    assert type(exported) is type(reference)
    torch.testing.assert_close(exported.state_dict(), reference.state_dict(), atol=1e-5, rtol=0)
    exported.load_state_dict(reference.state_dict())  # So that only its config can differ.
    long_text = corpus.samples.reshape(4, -1)
    torch.testing.assert_close(exported(long_text).logits, reference(long_text).logits, atol=1e-4, rtol=0)


@pytest.mark.parametrize("name", MODELS)
def test_greedy_text_matches_beyond_the_window(baton, sources, corpus, name):  # noqa: F811
    reference = load(sources[name])
    ids = corpus.tokenizer.encode(PROMPT)
    prompt_length = len(ids)
    assert 11 < prompt_length < 32
    while len(ids) < prompt_length + 30:
        token = reference(torch.tensor([ids])).logits[0, -1, : len(corpus.tokenizer)].argmax().item()
        if token == corpus.tokenizer.eos_token_id:
            break
        ids.append(token)
    text = baton(
        "generate", sources[name], "--prompt", PROMPT, "--max-new-tokens", 30, "--temperature", 0
    ).stdout
    assert text == corpus.tokenizer.decode(ids[prompt_length:]) + "\n"


@pytest.mark.parametrize("version", ["4", "5"])
def test_import_then_export_returns_every_tensor_to_both_versions_of_transformers(
    baton, sources, tmp_path, version
):
    env = {"HF_HUB_OFFLINE": "1"}
    if version == "4":
        env["PYTHONPATH"] = os.environ.get("BATON_TRANSFORMERS_4") or pytest.skip(
            "BATON_TRANSFORMERS_4 is set by scripts/test"
        )
    names = FAMILIES if version == "4" else list(MODELS)
    for name in names:
        baton("export", sources[name], "--out", name)
        torch.testing.assert_close(
            saved_tensors(tmp_path / name), saved_tensors(sources[name]), atol=0, rtol=0
        )

    script = Path(__file__).with_name("use_export.py")
    used = json.loads(finish(baton.spawn([sys.executable, script, PROMPT, *names], env)).stdout)
    assert used["version"].startswith(f"{version}.")
    for name, found in zip(names, used["exports"], strict=True):
        expected = load(sources[name])(torch.tensor([found["ids"]])).logits[0, -1]
        assert (torch.tensor(found["logits"]) - expected).abs().max() < 1e-4, name


@pytest.mark.parametrize("original_format", [True, False])
def test_a_multimodal_gemma_gives_its_language_model(baton, corpus, tmp_path, original_format):  # noqa: F811
    vision = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}
    config = AutoConfig.for_model(
        "gemma3",
        text_config=SIZES | MODELS["gemma3_text"],
        vision_config=vision | {"image_size": 8, "patch_size": 4},
        mm_tokens_per_image=4,
    )
    model = randomized(Gemma3ForConditionalGeneration(config)).eval()
    model.save_pretrained(tmp_path / "whole", save_original_format=original_format)
    corpus.tokenizer.save_pretrained(tmp_path / "whole")

    assert baton("export", "whole", "--out", "text").stderr.count("vision tower is left out") == 1
    expected = model(corpus.samples).logits
    torch.testing.assert_close(load(tmp_path / "text")(corpus.samples).logits, expected, atol=1e-5, rtol=0)

    # Without the multimodal config, the vision tower's tensors are left over.
    config.text_config.to_json_file(tmp_path / "whole" / "config.json")
    assert "Unexpected" in the_error(baton("export", "whole", "--out", "other", status=2))


# Published shapes, as transformers 4 spells them. Each has a preset of the same name.
def shape(
    family: str, layers: int, hidden: int, heads: int, kv_heads: int, width: int, vocabulary: int
) -> dict[str, Any]:
    return {
        "model_type": family,
        "num_hidden_layers": layers,
        "hidden_size": hidden,
        "num_attention_heads": heads,
        "num_key_value_heads": kv_heads,
        "intermediate_size": width,
        "vocab_size": vocabulary,
        "torch_dtype": "bfloat16",
    }


QWEN = {"rope_theta": 1e6, "rope_scaling": None, "use_sliding_window": False, "sliding_window": None}
PUBLISHED = {
    "qwen2.5-0.5b": shape("qwen2", 24, 896, 14, 2, 4864, 151936) | QWEN | {"tie_word_embeddings": True},
    "qwen3-4b": shape("qwen3", 36, 2560, 32, 8, 9728, 151936) | QWEN | {"tie_word_embeddings": True},
    "qwen3-30b-a3b": shape("qwen3_moe", 48, 2048, 32, 4, 6144, 151936)
    | QWEN
    | {"head_dim": 128, "num_experts": 128},
    "mistral-nemo-12b": shape("mistral", 40, 5120, 32, 8, 14336, 131072)
    | {"head_dim": 128, "sliding_window": None},
    "gemma2-27b": shape("gemma2", 46, 4608, 32, 16, 36864, 256000)
    | {"head_dim": 128, "query_pre_attn_scalar": 144},
    "gemma3-4b": {  # It leaves out all that has transformers' default.
        "model_type": "gemma3_text",
        "num_hidden_layers": 34,
        "hidden_size": 2560,
        "intermediate_size": 10240,
        "rope_scaling": {"factor": 8.0, "rope_type": "linear"},
        "sliding_window": 1024,
    },
    "phi3-mini": shape("phi3", 32, 3072, 32, 32, 8192, 32064)
    | {
        "max_position_embeddings": 131072,
        "rope_scaling": {"type": "longrope", "short_factor": [1.0] * 48, "long_factor": [2.0] * 48},
    },
    "olmo2-7b": shape("olmo2", 32, 4096, 32, 32, 11008, 100352) | {"rope_theta": 500000},
}


@pytest.mark.parametrize("name", PUBLISHED)
def test_published_shapes_plan_to_transformers_parameter_count(baton, tmp_path, name):
    (tmp_path / "4").mkdir()
    (tmp_path / "4" / "config.json").write_text(json.dumps(PUBLISHED[name]))
    config = AutoConfig.from_pretrained(tmp_path / "4")
    config.save_pretrained(tmp_path / "5")
    with torch.device("meta"):
        expected = AutoModelForCausalLM.from_config(config).num_parameters()

    preset = Path(__file__).parents[2] / "configs" / "presets" / f"{name}.json"
    for version in "45":
        (tmp_path / f"{version}.json").write_text(json.dumps({"init_from": version}))
    for file in ["4.json", "5.json", preset]:
        assert json.loads(baton("plan", file, "--json").stdout)["parameters"] == expected, file


# Baton's own configs. The first two have every new part between them, and the others run only when thorough.
WINDOW = {"model.sliding_window.size": 7}
EXPERTS = {
    "model.moe.num_experts": 4,
    "model.moe.top_k": 4,
    "model.moe.intermediate_size": 40,
    "model.moe.dense_layers": [0],
}
OWN = {
    "gemma3_text": WINDOW
    | {"model.sliding_window.full_interval": 2, "model.attention_softcap": 2, "model.logit_softcap": 3},
    "olmo2": EXPERTS | {"model.rotary_scaling.type": "yarn", "model.rotary_scaling.factor": 4},
}
if THOROUGH:
    OWN |= {
        "qwen2": {},
        "qwen3": {},
        "qwen3_moe": EXPERTS,
        "mistral": WINDOW,
        "gemma2": WINDOW,
        "phi3": WINDOW,
    }


def own_model(family: str) -> dict[str, Any]:
    return {"model.type": family, "model.num_kv_heads": 2, "data.isolate_documents": True} | OWN[family]


@pytest.mark.parametrize("family", OWN)
def test_layouts_give_the_same_bits(baton, family):
    settings = own_model(family) | {"gradient_groups": 2, "train_steps": 2}
    expected = baton.train("one", settings).bits()
    layouts = [
        {"pipeline.stages": 2, "pipeline.schedule": "zero_bubble", "zero_optimization.stage": 3},
        {"pipeline.stages": 2, "zero_optimization.stage": 1, "activation_checkpointing.mode": "always"},
    ]
    for number, layout in enumerate(layouts if THOROUGH else layouts[:1]):
        assert baton.train(f"run{number}", settings | layout, ranks=4).bits() == expected, layout


@pytest.mark.parametrize("family", OWN)
def test_the_fake_gpu_gives_the_cpus_bits(baton, family):
    settings = (
        own_model(family) | PORTABLE | {"tensor_parallel.size": 2, "train_steps": 2, "generate_interval": 2}
    )
    on_gpu = baton.train("gpu", settings, ranks=2, env=fake_gpu(count=2))
    assert on_gpu.bits() == baton.train("cpu", settings | {"device": "cpu"}, ranks=2).bits()


@pytest.mark.parametrize("family", OWN)
@pytest.mark.parametrize(
    "layout",
    [{"tensor_parallel.size": 2}, *([{"pipeline.stages": 2, "bf16.enabled": True}] if THOROUGH else [])],
)
def test_planned_memory_is_within_a_tenth_of_the_measured_peak(baton, family, layout):
    sizes = {"model.hidden_size": 128, "model.seq_length": 128, "model.vocab_size": 2000, "train_steps": 2}
    settings = own_model(family) | sizes | layout
    plan = json.loads(baton("plan", "tiny.json", "--ranks", 2, "--json", settings=settings).stdout)
    measured = baton.train("run", settings, ranks=2).metrics()[-1]["peak_tensor_bytes"]
    assert measured == pytest.approx([rank["peak_bytes"] for rank in plan["ranks"]], rel=0.1)
