"""Small models of each family that GGUF can hold."""

import json

import torch
from transformers import AutoConfig, AutoModelForCausalLM

SIZES = {
    "num_hidden_layers": 3,
    "hidden_size": 64,
    "num_attention_heads": 4,
    "intermediate_size": 96,
    "max_position_embeddings": 256,
}
GROUPED = SIZES | {"num_key_value_heads": 2, "rms_norm_eps": 1e-2}
GEMMA = GROUPED | {
    "head_dim": 32,
    "sliding_window": 6,
    "query_pre_attn_scalar": 20,
    "final_logit_softcapping": 3.0,
}
EXPERTS = GROUPED | {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 32, "head_dim": 32}


def rope(kind="default", **more):
    original = {} if kind in ("default", "linear") else {"original_max_position_embeddings": 16}
    return {"rope_parameters": {"rope_type": kind, "rope_theta": 100.0} | original | more}


def longrope(pairs, **more):
    short, long = ([1 + step * pair for pair in range(pairs)] for step in (0.1, 0.7))
    return rope("longrope", factor=16.0, short_factor=short, long_factor=long, **more)


def by_layer_type(**full):
    kinds = {"full_attention": rope(**full), "sliding_attention": rope(rope_theta=20.0)}
    return {"rope_parameters": {kind: settings["rope_parameters"] for kind, settings in kinds.items()}}


# llama.cpp's architecture, and transformers' config. What follows a hyphen names a variant of the family.
MODELS = {
    "gpt2": ("gpt2", {"n_layer": 3, "n_embd": 64, "n_head": 4, "scale_attn_by_inverse_layer_idx": True}),
    "gpt_neox": ("gptneox", SIZES | {"hidden_act": "gelu_new"} | rope(partial_rotary_factor=0.5)),
    "llama": (
        "llama",
        GROUPED
        | {"head_dim": 32, "tie_word_embeddings": True, "attention_bias": True, "mlp_bias": True}
        | rope("llama3", factor=8.0, low_freq_factor=0.5, high_freq_factor=2.0),
    ),
    "mixtral": (
        "llama",
        GROUPED | {"num_local_experts": 4, "num_experts_per_tok": 3} | rope("linear", factor=3.0),
    ),
    "mistral": (
        "mimo2",
        GROUPED | {"sliding_window": 6, "head_dim": 32, "tie_word_embeddings": True} | rope(),
    ),
    "qwen2": ("qwen2", GROUPED | rope("yarn", factor=16.0)),
    "qwen3": ("qwen3", GROUPED | {"head_dim": 32} | rope("yarn", factor=16.0, attention_factor=0.8)),
    "qwen3_moe": ("qwen3moe", EXPERTS | {"norm_topk_prob": True}),
    "gemma2": ("gemma2", GEMMA | {"attn_logit_softcapping": 2.0} | rope("linear", factor=2.0)),
    "gemma3_text": (
        "gemma3",
        GEMMA | {"sliding_window_pattern": 3} | by_layer_type(kind="linear", factor=4.0),
    ),
    "phi3": (
        "phi3",
        GROUPED | {"original_max_position_embeddings": 16} | longrope(4, partial_rotary_factor=0.5),
    ),
    "olmo2": ("olmo2", GROUPED | {"tie_word_embeddings": True}),
    "qwen3_moe-options": ("glm4moe", EXPERTS | {"norm_topk_prob": False, "mlp_only_layers": [0]}),
    "gpt2-untied": (
        "gpt2",
        {"n_layer": 2, "n_embd": 64, "n_head": 4, "tie_word_embeddings": False, "scale_attn_weights": False},
    ),
    "gpt_neox-sequential": (
        "gptneox",
        SIZES
        | {"use_parallel_residual": False, "tie_word_embeddings": True, "attention_bias": False}
        | rope("yarn", factor=16.0, partial_rotary_factor=0.5),
    ),
    "llama-yarn": (
        "llama",
        GROUPED | rope("yarn", factor=16.0, beta_fast=2.0, beta_slow=0.2, truncate=False),
    ),
    "llama-longrope": ("llama", GROUPED | longrope(8)),
    "mistral-unwindowed": ("llama", GROUPED),
    "mistral-mixed": (
        "mimo2",
        GROUPED | {"sliding_window": 6, "layer_types": ["full_attention"] + ["sliding_attention"] * 2},
    ),
    "qwen2-wide": ("llama", GROUPED | {"head_dim": 32}),
    "gemma2-27b": ("gemma2", GEMMA | {"num_hidden_layers": 46}),
    "gemma2-46-with-zeros": (
        "gemma2",
        GEMMA | {"num_hidden_layers": 45, "layer_types": ["sliding_attention"] * 45},
    ),
    "gemma2-windowed": (
        "gemma2",
        GEMMA | {"layer_types": ["sliding_attention"] * 3} | rope("yarn", factor=16.0),
    ),
    "gemma2-unwindowed": ("gemma2", GEMMA | {"layer_types": ["full_attention"] * 3}),
    "gemma3_text-27b": ("gemma3", GEMMA | {"num_hidden_layers": 62, "tie_word_embeddings": False}),
    "gemma3_text-yarn": (
        "gemma3",
        GEMMA | {"sliding_window_pattern": 2} | by_layer_type(kind="yarn", factor=16.0),
    ),
    "gemma3_text-unwindowed": ("gemma3", GEMMA | {"layer_types": ["full_attention"] * 3}),
    "phi3-windowed": ("mimo2", GROUPED | {"sliding_window": 6} | rope(partial_rotary_factor=0.5)),
}
QUICK = [name for name in MODELS if "-" not in name or name == "qwen3_moe-options"]


def save_model(folder, tokenizer, name="llama", rows=None, **settings):
    """Saves a model whose weights, unlike fresh ones, are large enough for any mix-up to show."""
    torch.manual_seed(0)
    ids = {"vocab_size": rows or tokenizer.get_vocab_size(), "bos_token_id": None, "eos_token_id": None}
    settings = json.loads(json.dumps(MODELS[name][1] | ids | {"pad_token_id": None} | settings))
    config = AutoConfig.for_model(name.partition("-")[0], **settings)
    model = AutoModelForCausalLM.from_config(config, attn_implementation="eager")
    for key, parameter in model.named_parameters():
        is_gain = parameter.ndim == 1 and key.endswith("weight") and "gemma" not in name
        torch.nn.init.normal_(parameter, mean=1 if is_gain else 0, std=0.15)
    model.save_pretrained(folder)
    tokenizer.save(str(folder / "tokenizer.json"))
    return model.eval()
