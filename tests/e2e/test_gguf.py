"""llama.cpp gets the ids, logits and text from an export that Baton and transformers get from its source."""

import json
import math
import os
import random
import re
import subprocess
import tempfile
from importlib.resources import files
from pathlib import Path

import gguf
import numpy as np
import pytest
import torch
from harness import THOROUGH, the_error
from safetensors.torch import load_file, save_file
from tokenizers import AddedToken, Regex, Tokenizer, decoders, models, normalizers, processors, trainers
from tokenizers.pre_tokenizers import ByteLevel, Digits, Metaspace, Sequence, Split
from transformers import AutoConfig, AutoModelForCausalLM, LlamaTokenizer

ROOT = Path(__file__).resolve().parents[2]
PROMPT = "the runner passes the baton, and every rank waits for the next batch of 1024 tokens. Why"
ROWS = 512


def thorough(*values):
    return pytest.param(*values, marks=pytest.mark.skipif(not THOROUGH, reason="needs BATON_THOROUGH=1"))


# --- llama.cpp


def llama(tool, model, *arguments, last_words=b""):
    """A tool can exit before its printing thread is done, so one that omits its last words is run again."""
    command = [Path(os.environ["BATON_LLAMA_CPP"]) / f"llama-{tool}", "-m", model, *map(str, arguments)]
    for _ in range(10):
        result = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, timeout=600)
        assert result.returncode == 0, result.stderr.decode(errors="replace")[-3000:]
        if last_words in result.stdout + result.stderr:
            return result
    pytest.fail(f"{command} never printed {last_words}")


# By default, its KV cache is in fp16.
EXACTLY = ("-c", 256, "-t", 1, "-fa", "off", "-ctk", "f32", "-ctv", "f32", "-fit", "off", "--no-warmup")


def llama_ids(model, text):
    file = model.with_suffix(".txt")
    file.write_bytes(text.encode())
    return json.loads(llama("tokenize", model, "-f", file, "--ids", "--no-escape", "--log-disable").stdout)


def llama_logits(model, prompt=PROMPT):
    llama("debug", model, *EXACTLY, "-p", prompt, "--save-logits", "--logits-output-dir", model.parent)
    return np.fromfile(model.parent / f"llamacpp-{model.stem}.bin", np.float32)


def llama_text(model, count, prompt=PROMPT):
    options = ("-no-cnv", "--no-display-prompt", "--temp", 0, "-n", count, "-p", prompt)
    result = llama("completion", model, *EXACTLY, *options, last_words=b"total time")
    return result.stdout.decode(errors="replace").removesuffix("\n\n").removesuffix(" [end of text]\n")


def llama_perplexity(model, text, chunks):
    result = llama(
        "perplexity",
        model,
        "-f",
        text,
        "-c",
        128,
        "-b",
        128,
        "-t",
        1,
        "--chunks",
        chunks,
        last_words=b"PPL = ",
    )
    return float(re.search(rb"PPL = ([\d.]+)", result.stdout + result.stderr)[1])


def export(baton, source, *options, out="model.gguf"):
    baton("export", source, "--format", "gguf", "--out", out, *options)
    return baton.folder / out


def baton_text(baton, source, count, prompt=PROMPT):
    options = ("--prompt", prompt, "--temperature", 0, "--max-new-tokens", count)
    return baton("generate", source, *options).stdout.removesuffix("\n")


def keys_of(model):
    return {name: field.contents() for name, field in gguf.GGUFReader(model).fields.items()}


# --- Tokenizers


def mixed_text(seed, added=()):
    """Prose, code, several scripts and runs of white space. It is in NFC, and does not start with a space."""
    rng = random.Random(seed)
    words = (ROOT / "LICENSE").read_text().split() + PROMPT.split()
    words += [
        "I'LL",
        "don't",
        "12345",
        "3.14",
        "naïve",
        "Straße",
        "привет",
        "日本語",
        "مرحبا",
        "🙂",
        "a/b",
        *added,
    ]
    gaps = [" "] * 8 + ["", "  ", "     ", "\n", "\n\n", " \n", "\r\n", "\t"]
    return "".join(rng.choice(words) + rng.choice(gaps) for _ in range(3000)) + "."


def beginning_with(token, tokenizer):
    special_tokens = [(token, tokenizer.token_to_id(token))]
    tokenizer.post_processor = processors.TemplateProcessing(f"{token} $A", special_tokens=special_tokens)
    return tokenizer


def byte_level(pattern=None, digits=False, ignore_merges=False):
    tokenizer = Tokenizer(models.BPE(ignore_merges=ignore_merges))
    steps = [Digits(individual_digits=True)] * digits + (
        [Split(Regex(pattern), "isolated")] if pattern else []
    )
    tokenizer.pre_tokenizer = Sequence([*steps, ByteLevel(add_prefix_space=False, use_regex=not pattern)])
    tokenizer.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        vocab_size=2000,
        special_tokens=["<|endoftext|>"],
        initial_alphabet=ByteLevel.alphabet(),
        show_progress=False,
    )
    # The merges are learnt from unsplit lines, so that a split in another place gives other ids.
    splitter, tokenizer.pre_tokenizer = tokenizer.pre_tokenizer, ByteLevel(False, use_regex=False)
    tokenizer.train_from_iterator(re.findall(r"(?s).{1,40}", mixed_text(0)), trainer)
    tokenizer.pre_tokenizer = splitter
    return tokenizer


def sentencepiece(prepend=True, splitter=None):
    """Unlike a converted SentencePiece model, it lists only one merge for each token."""
    learner = Tokenizer(models.BPE())
    learner.normalizer = normalizers.Replace(" ", "▁")
    trainer = trainers.BpeTrainer(vocab_size=900, limit_alphabet=70, show_progress=False)
    learner.train_from_iterator(re.findall(r"(?s).{1,40}", mixed_text(0).replace("<", "")), trainer)
    learnt = json.loads(learner.to_str())["model"]
    tokens = ["<unk>", "<s>", "</s>", *(f"<0x{byte:02X}>" for byte in range(256)), *learnt["vocab"]]
    vocab = {token: id for id, token in enumerate(tokens)}
    merges = list(map(tuple, learnt["merges"]))
    tokenizer = Tokenizer(models.BPE(vocab, merges, unk_token="<unk>", fuse_unk=True, byte_fallback=True))
    if not isinstance(splitter, Metaspace):
        steps = [normalizers.Prepend("▁")] * prepend + [normalizers.Replace(" ", "▁")]
        tokenizer.normalizer = normalizers.Sequence(steps)
    if splitter:
        tokenizer.pre_tokenizer = splitter
    steps = [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()]
    tokenizer.decoder = decoders.Sequence(steps + [decoders.Strip(" ", 1, 0)] * prepend)
    tokenizer.add_special_tokens(tokens[:3])
    return beginning_with("<s>", tokenizer)


def adding(tokenizer, *tokens):
    for token in tokens:
        (tokenizer.add_special_tokens if token.special else tokenizer.add_tokens)([token])
    return tokenizer


def plain(text, **flags):
    return AddedToken(text, normalized=False, **flags)


def like_phi3():
    tokenizer = adding(sentencepiece(), plain("<|endoftext|>", special=True))
    return adding(
        tokenizer, plain("</s>", special=True, rstrip=True), plain("<|end|>", special=True, rstrip=True)
    )


def like_gemma():
    tokenizer = sentencepiece(prepend=False, splitter=Split(" ", "merged_with_previous"))
    return adding(
        tokenizer, plain("▁▁"), plain("\n\n"), plain("<table>"), plain("<end_of_turn>", special=True)
    )


def like_mistral():
    """A real SentencePiece model, which transformers converts with a merge for each way to make a token."""
    with tempfile.TemporaryDirectory() as folder:
        real = files("mistral_common") / "data/mistral_instruct_tokenizer_240323.model.v3"
        Path(folder, "tokenizer.model").write_bytes(real.read_bytes())
        return LlamaTokenizer.from_pretrained(folder, add_bos_token=True).backend_tokenizer


CONTRACTIONS = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)"
LLAMA3 = (
    CONTRACTIONS + r"|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
UPPER, LOWER = r"[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
REST = r" ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+"
TEKKEN = rf"{UPPER}*{LOWER}+|{UPPER}+{LOWER}*|\p{{N}}|{REST}"
GPT4O = rf"{UPPER}*{LOWER}+{CONTRACTIONS}?|{UPPER}+{LOWER}*{CONTRACTIONS}?|\p{{N}}{{1,3}}|{REST}"

# A tokenizer, and the added tokens to put into the text.
TOKENIZERS = {
    "gpt2": (lambda: adding(byte_level(), AddedToken("   "), AddedToken("é!")), ["<|endoftext|>", "é!"]),
    "smollm": (lambda: byte_level(digits=True), []),
    "llama3": (lambda: beginning_with("<|endoftext|>", byte_level(LLAMA3, ignore_merges=True)), []),
    "olmo2": (lambda: byte_level(LLAMA3), []),
    "qwen2": (lambda: byte_level(LLAMA3.replace("{1,3}", "")), []),
    "tekken": (lambda: byte_level(TEKKEN, ignore_merges=True), []),
    "gpt4o": (lambda: byte_level(GPT4O), []),
    "llama2": (sentencepiece, ["</s>", "<s>"]),
    "split": (lambda: sentencepiece(prepend=False, splitter=Metaspace(prepend_scheme="never")), ["</s>"]),
    "phi3": (like_phi3, ["<|end|>", "</s>", "<|endoftext|>"]),
    "gemma": (like_gemma, ["<table>", "<end_of_turn>"]),
    "mistral": (like_mistral, []),
}


# --- Models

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


@pytest.fixture(scope="module")
def words():
    """Every token is whole characters, so whatever a random model says is text."""
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    text = re.sub(r"[^ -~]", " ", mixed_text(0))
    trainer = trainers.BpeTrainer(vocab_size=ROWS, special_tokens=["<|endoftext|>"], show_progress=False)
    tokenizer.train_from_iterator([text], trainer)
    assert tokenizer.get_vocab_size() == ROWS
    return tokenizer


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


# --- Tests


@pytest.mark.parametrize("name", [name if name in QUICK else thorough(name) for name in MODELS])
def test_a_family_computes_the_same(baton, words, text_file, name):
    reference = save_model(baton.folder / "source", words, name)
    if name == "mistral-mixed":  # transformers loads this one as another class.
        reference = AutoModelForCausalLM.from_pretrained(baton.folder / "source")
    model = export(baton, "source")
    assert keys_of(model)["general.architecture"] == MODELS[name][0]

    ids = words.encode(PROMPT).ids
    assert len(ids) > 16  # It is beyond each window and each original context.
    # llama.cpp looks GELU up in a table of fp16 values.
    tolerance = 1e-2 if name.startswith(("gpt", "gemma")) else 1e-4
    expected = reference(torch.tensor([ids])).logits[0, -1].detach().numpy()
    np.testing.assert_allclose(llama_logits(model), expected, atol=tolerance, rtol=0)
    assert llama_text(model, 12) == baton_text(baton, "source", 12)

    if THOROUGH and name in QUICK:
        quantized = export(baton, "source", "--dtype", "q8_0", out="q8_0.gguf")
        exact, rounded = (llama_perplexity(file, text_file, 8) for file in (model, quantized))
        assert rounded == pytest.approx(exact, rel=0.01)


# Each has scales, gains or biases that no class of transformers has, and the byte tokenizer.
@pytest.mark.parametrize(
    "settings",
    [
        {"type": "llama", "tie_embeddings": True, "scale_embeddings": True, "scale_attention_by_layer": True},
        thorough({"type": "gpt_neox", "scale_embeddings": True, "norm_unit_offset": True, "num_kv_heads": 2}),
        thorough({"type": "gpt2", "mlp_bias": False, "qkv_bias": False, "query_pre_attn_scalar": 3}),
        thorough({"type": "olmo2", "scale_attention": False, "norm_unit_offset": True}),
        thorough({"type": "gemma2", "num_layers": 1}),
        thorough({"type": "gemma3_text", "sliding_window": {"size": 6}}),
        thorough({"type": "qwen3_moe", "qkv_bias": True, "rotary_pct": 0.5, "moe": {"num_experts": 9}}),
        thorough(
            {"type": "gemma2", "scale_embeddings": False, "sliding_window": {"size": 6, "rotary_base": 9}}
        ),
    ],
    ids=lambda settings: settings["type"],
)
def test_a_run_with_settings_of_its_own_computes_the_same(baton, settings):
    config = json.loads((baton.folder / "tiny.json").read_text())
    config["model"] = {
        "num_layers": 2,
        "hidden_size": 64,
        "num_attention_heads": 4,
        "seq_length": 128,
    } | settings
    (baton.folder / "own.json").write_text(json.dumps(config))
    # One large step of Adam moves every gain and bias.
    baton.train("run", {"train_steps": 1, "optimizer.params.lr": 0.1}, config="own.json")
    expected = json.loads(baton("generate", "run", "--prompt", PROMPT, "--logits").stdout)
    model = export(baton, "run")
    tolerance = 1e-2 if settings["type"].startswith(("gpt", "gemma")) else 1e-3
    np.testing.assert_allclose(llama_logits(model), expected, atol=tolerance, rtol=0)
    assert llama_ids(model, "é\v\n") == list("é\v\n".encode())
    assert keys_of(model)["tokenizer.ggml.eos_token_id"] == 0xFF


@pytest.mark.parametrize("name", TOKENIZERS)
def test_a_tokenizer_gives_the_same_ids(baton, name):
    make, added = TOKENIZERS[name]
    tokenizer = make()
    save_model(baton.folder / "source", tokenizer, rows=tokenizer.get_vocab_size() + 3, num_hidden_layers=1)
    model = export(baton, "source")
    text = mixed_text(1, added)
    if name in ("tekken", "gpt4o"):  # llama.cpp knows the case of no other letters.
        text = re.sub(r"[^\0-~]", "", text)
    assert llama_ids(model, text) == tokenizer.encode(text).ids


def test_the_override_that_a_notice_names_gives_a_conversation_its_ids(baton):
    tokenizer = like_mistral()
    save_model(baton.folder / "source", tokenizer, num_hidden_layers=1)
    notice = baton("export", "source", "--format", "gguf", "--out", "model.gguf").stderr
    override = re.search(r"`(--override-kv .*?)`", notice)[1].split()
    text = "[INST] Who runs?[/INST]The runner.</s>"
    options = (*EXACTLY, *override, "-no-cnv", "-n", 1, "-p", text, "--verbose-prompt")
    log = llama("completion", baton.folder / "model.gguf", *options, last_words=b"total time").stderr
    ids = list(map(int, re.findall(rb" (\d+) -> '", log)))
    assert ids == tokenizer.encode(text).ids


def test_sentencepiece_text_is_printed_the_same(baton):
    tokenizer = like_gemma()
    save_model(baton.folder / "source", tokenizer, "gemma2")
    weights = load_file(baton.folder / "source/model.safetensors")
    weights["model.embed_tokens.weight"][:259] = 0  # The model never says a special token or a lone byte.
    save_file(weights, baton.folder / "source/model.safetensors")
    assert llama_text(export(baton, "source"), 30) == baton_text(baton, "source", 30)


def test_templates_and_every_end_token_are_kept(baton, words):
    source = baton.folder / "source"
    reference = save_model(source, words, rows=ROWS + 2)
    ids = torch.tensor([words.encode(PROMPT).ids])
    greedy = reference.generate(ids, max_new_tokens=8, do_sample=False)[0, ids.shape[1] :].tolist()
    last = next(token for token in greedy if token != greedy[0])
    others = [token for token in range(1, 20) if token not in greedy][:4]
    templates = {"default": "{{ messages[0].content }}", "tool_use": "{{ tools }}"}
    named = [{"name": name, "template": template} for name, template in templates.items()]
    (source / "tokenizer_config.json").write_text(
        json.dumps({"eos_token": "<|endoftext|>", "chat_template": named})
    )
    (source / "generation_config.json").write_text(json.dumps({"eos_token_id": [*others, last]}))

    model = export(baton, "source")
    keys = keys_of(model)
    assert keys["tokenizer.chat_template"] == templates["default"]
    assert keys["tokenizer.chat_template.tool_use"] == templates["tool_use"]
    assert keys["tokenizer.chat_templates"] == ["tool_use"]
    assert keys["tokenizer.ggml.eos_token_ids"] == [0, *others, last]
    assert keys["tokenizer.ggml.token_type"][-3:] == [gguf.TokenType.NORMAL, *[gguf.TokenType.UNUSED] * 2]
    assert llama_text(model, 8).startswith(words.decode(greedy[: greedy.index(last)]))
    assert len(llama_text(model, 8)) <= len(words.decode(greedy[: greedy.index(last) + 1]))


def test_each_dtype_rounds_as_the_gguf_package_does(baton, words, text_file):
    save_model(baton.folder / "source", words, "mixtral", intermediate_size=48)
    exact = export(baton, "source")
    tensors = {tensor.name: tensor.data for tensor in gguf.GGUFReader(exact).tensors}
    perplexity = llama_perplexity(exact, text_file, 16)
    Type = gguf.GGMLQuantizationType
    for dtype, kind in {"fp16": Type.F16, "bf16": Type.BF16, "q8_0": Type.Q8_0}.items():
        model = export(baton, "source", "--dtype", dtype, out=f"{dtype}.gguf")
        assert keys_of(model)["general.file_type"] == gguf.LlamaFileType[f"MOSTLY_{kind.name}"]
        for tensor in gguf.GGUFReader(model).tensors:
            values = tensors[tensor.name]
            if values.ndim == 1 or "gate_inp" in tensor.name:
                assert tensor.tensor_type == Type.F32
            else:
                assert tensor.tensor_type == (
                    Type.F16 if kind == Type.Q8_0 and "down" in tensor.name else kind
                )
            assert tensor.data.tobytes() == gguf.quantize(values, tensor.tensor_type).tobytes(), tensor.name
        assert llama_perplexity(model, text_file, 16) == pytest.approx(perplexity, rel=0.01)


def test_what_cannot_be_exported_leaves_nothing_behind(baton, words):
    source = baton.folder / "source"
    save_model(source, words, "qwen3")
    good = export(baton, "source").read_bytes()
    save_model(baton.folder / "relu", words, "gpt2", activation_function="relu")
    before = sorted(baton.folder.iterdir())

    def refusal(*arguments, ranks=1):
        message = the_error(baton("export", *arguments, status=2, ranks=ranks))
        assert sorted(baton.folder.iterdir()) == before
        assert (baton.folder / "model.gguf").read_bytes() == good
        return message

    assert "model.activation" in refusal("relu", "--format", "gguf", "--out", "new/new.gguf", ranks=2)
    assert "--format gguf" in refusal("source", "--dtype", "q8_0", "--out", "new")
    assert "--format gguf" in refusal("source", "--out", "new.gguf")
    assert "hf, peft or gguf" in refusal("source", "--format", "onnx", "--out", "new")

    weights = load_file(source / "model.safetensors")
    weights["model.layers.2.mlp.down_proj.weight"][5, 5] = math.nan
    save_file(weights, source / "model.safetensors")
    assert "would be lost" in refusal("source", "--format", "gguf", "--out", "model.gguf")
    assert "not finite" in refusal("source", "--format", "gguf", "--out", "new.gguf", "--dtype", "q8_0")
    (source / "tokenizer.json").unlink()
    assert "--tokenizer" in refusal("source", "--format", "gguf", "--out", "new.gguf")


@pytest.mark.parametrize(
    "name",
    list(
        map(
            thorough,
            ["HuggingFaceTB/SmolLM2-135M-Instruct", "openai-community/gpt2", "EleutherAI/pythia-70m"],
        )
    ),
)
def test_a_published_model(baton, samples, name):
    model = export(baton, name)
    text = (samples / "data/wikitext-2-valid.txt").read_text()[:200_000]
    (baton.folder / "text.txt").write_text(text)
    assert llama_ids(model, text) == list(
        map(int, baton("tokenize", "text.txt", "--tokenizer", name).stdout.split())
    )
    prompt = "The three laws of motion are"
    assert llama_text(model, 48, prompt) == baton_text(baton, name, 48, prompt)

    quantized = export(baton, name, "--dtype", "q8_0", out="q8_0.gguf")
    exact, rounded = (llama_perplexity(file, baton.folder / "text.txt", 24) for file in (model, quantized))
    print(f"{name}: perplexity {exact} in fp32, and {rounded} in q8_0")
    assert rounded == pytest.approx(exact, rel=0.02 if "gpt2" in name else 0.01)
