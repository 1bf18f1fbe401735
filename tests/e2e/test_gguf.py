"""llama.cpp gets the ids, logits and text from an export that Baton and transformers get from its source."""

import json
import math
import os
import re
import subprocess
from pathlib import Path

import gguf
import numpy as np
import pytest
import torch
from gguf_models import MODELS, QUICK, save_model
from gguf_tokenizers import PROMPT, TOKENIZERS, like_gemma, like_mistral, mixed_text
from harness import THOROUGH, the_error
from safetensors.torch import load_file, save_file
from tokenizers import Tokenizer, decoders, models, trainers
from tokenizers.pre_tokenizers import ByteLevel
from transformers import AutoModelForCausalLM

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
