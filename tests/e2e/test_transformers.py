"""Models made by transformers compute, train and export in Baton as they do there."""

import json
import os
import random
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pytest
import torch
from harness import Baton, finish
from safetensors.torch import load_file
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer, PreTrainedTokenizerFast
from transformers.models.mixtral.modeling_mixtral import load_balancing_loss_func

OLD_RUN = Path(__file__).parent.parent / "fixtures" / "format-1" / "run"
SEQ_LENGTH = 16
BATCH = 8
VOCAB_SIZE = 80
END = "<|endoftext|>"
WORDS = [
    "the",
    "baton",
    "passes",
    "from",
    "one",
    "stage",
    "to",
    "next,",
    "and",
    "back",
    "again.",
    "Why",
    "not?",
]
PROMPT = "Why not? the baton passes from one stage to the next, and back"
SHORT_PROMPT = "the one"

COMMON = {"vocab_size": VOCAB_SIZE, "bos_token_id": None, "eos_token_id": 0}
SIZES = {
    "num_hidden_layers": 3,
    "hidden_size": 48,
    "num_attention_heads": 4,
    "intermediate_size": 56,
    "max_position_embeddings": 64,
}
GPT2 = {
    "n_layer": 3,
    "n_embd": 48,
    "n_head": 4,
    "n_positions": 40,
    "resid_pdrop": 0,
    "embd_pdrop": 0,
    "attn_pdrop": 0,
}
LLAMA3_SCALING = {
    "rope_type": "llama3",
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 32,  # With base 100, each of its three bands has frequencies.
}

# Between them, every setting that changes the maths is seen away from its default.
MODELS: dict[str, dict[str, Any]] = {
    "neox": {
        "model_type": "gpt_neox",
        **SIZES,
        "rotary_pct": 0.5,
        "rotary_emb_base": 200,
        "layer_norm_eps": 1e-2,
    },
    "neox-relu2": {"model_type": "gpt_neox", **SIZES, "rotary_pct": 0.5, "hidden_act": "relu2"},
    "neox-sequential": {
        "model_type": "gpt_neox",
        **SIZES,
        "use_parallel_residual": False,
        "tie_word_embeddings": True,
        "attention_bias": False,
        "hidden_act": "gelu_fast",
        "rotary_pct": 1.0,
        "rope_scaling": {"rope_type": "linear", "factor": 3.0},
    },
    "gpt2": {
        "model_type": "gpt2",
        **GPT2,
        "scale_attn_by_inverse_layer_idx": True,
        "layer_norm_epsilon": 1e-2,
    },
    "gpt2-untied": {
        "model_type": "gpt2",
        **GPT2,
        "n_inner": 40,
        "tie_word_embeddings": False,
        "scale_attn_weights": False,
        "activation_function": "gelu",
    },
    "llama": {
        "model_type": "llama",
        **SIZES,
        "num_key_value_heads": 2,
        "head_dim": 16,
        "rms_norm_eps": 1e-2,
        "tie_word_embeddings": True,
        "rope_theta": 100.0,
        "rope_scaling": LLAMA3_SCALING,
    },
    "llama-biased": {
        "model_type": "llama",
        **SIZES,
        "num_key_value_heads": 1,
        "attention_bias": True,
        "mlp_bias": True,
        "hidden_act": "gelu",
    },
    "mixtral": {
        "model_type": "mixtral",
        **SIZES,
        "num_key_value_heads": 2,
        "num_local_experts": 4,
        "num_experts_per_tok": 3,
        "router_aux_loss_coef": 0.0,
    },
}


@dataclass
class Corpus:
    tokenizer: PreTrainedTokenizerFast
    path: Path
    samples: torch.Tensor  # [BATCH, SEQ_LENGTH + 1]: all that the file holds, so their order cannot matter.


@pytest.fixture(scope="module")
def corpus(tmp_path_factory: pytest.TempPathFactory) -> Corpus:
    text = " ".join(random.Random(0).choices(WORDS, k=500))
    bpe = Tokenizer(models.BPE())
    bpe.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    bpe.decoder = decoders.ByteLevel()
    bpe.train_from_iterator([text], trainers.BpeTrainer(vocab_size=56, special_tokens=[END]))
    path = tmp_path_factory.mktemp("corpus") / "text.txt"
    path.write_text(bpe.decode(bpe.encode(text).ids[: BATCH * SEQ_LENGTH + 4]))
    ids = torch.tensor(bpe.encode(path.read_text()).ids)
    samples = ids.unfold(0, SEQ_LENGTH + 1, SEQ_LENGTH)
    assert len(samples) == BATCH
    return Corpus(PreTrainedTokenizerFast(tokenizer_object=bpe, eos_token=END), path, samples)


def save_model(kind: str, corpus: Corpus, folder: Path) -> Path:
    """Saves a model whose weights, unlike fresh ones, are large enough for any mix-up to show."""
    torch.manual_seed(0)
    model = AutoModelForCausalLM.from_config(AutoConfig.for_model(**COMMON, **MODELS[kind]))
    for name, parameter in model.named_parameters():
        is_gain = parameter.ndim == 1 and name.endswith("weight")
        torch.nn.init.normal_(parameter, mean=1 if is_gain else 0, std=0.15)
    model.save_pretrained(folder, max_shard_size="60KB" if "-" in kind else "1GB")
    corpus.tokenizer.save_pretrained(folder)
    return folder


@pytest.fixture(scope="module", params=MODELS)
def source(request: pytest.FixtureRequest, corpus: Corpus, tmp_path_factory: pytest.TempPathFactory) -> Path:
    return save_model(request.param, corpus, tmp_path_factory.mktemp(request.param))


def load(folder: Path) -> Any:
    model, report = AutoModelForCausalLM.from_pretrained(
        folder, dtype=torch.float32, output_loading_info=True
    )
    assert not any(report.values()), report
    return model.eval()


def saved_tensors(folder: Path) -> dict[str, torch.Tensor]:
    return {name: tensor for file in folder.glob("*.safetensors") for name, tensor in load_file(file).items()}


def loss_of(model: Any, samples: torch.Tensor) -> torch.Tensor:
    return torch.nn.functional.cross_entropy(
        model(samples[:, :-1]).logits.flatten(0, 1), samples[:, 1:].flatten()
    )


def assert_same_logits(baton: Baton, folder: Path, reference: Any, prompt: list[int]) -> None:
    ours = torch.tensor(json.loads(baton("generate", folder, "--prompt", PROMPT, "--logits").stdout))
    torch.testing.assert_close(ours, reference(torch.tensor([prompt])).logits[0, -1], atol=1e-4, rtol=0)


def test_inference_matches(baton: Baton, source: Path, corpus: Corpus) -> None:
    reference = load(source)
    prompt = corpus.tokenizer.encode(PROMPT)
    assert_same_logits(baton, source, reference, prompt)

    scored = baton("eval", source, "--data", corpus.path, "--seq-length", SEQ_LENGTH, "--json")
    assert json.loads(scored.stdout)["tokens"] == BATCH * SEQ_LENGTH
    assert json.loads(scored.stdout)["loss"] == pytest.approx(
        loss_of(reference, corpus.samples).item(), abs=1e-5
    )

    padding = list(range(len(corpus.tokenizer), VOCAB_SIZE))  # Baton never picks a row that has no token.
    ids = reference.generate(
        torch.tensor([prompt]), max_new_tokens=12, do_sample=False, suppress_tokens=padding
    )
    greedy = ids[0, len(prompt) :]
    text = baton("generate", source, "--prompt", PROMPT, "--max-new-tokens", 12, "--temperature", 0).stdout
    assert text == corpus.tokenizer.decode(greedy, skip_special_tokens=True) + "\n"


def three_sgd_steps(
    baton: Baton, source: Path, corpus: Corpus, tmp_path: Path, settings: dict[str, Any]
) -> None:
    """Trains on four ranks into `run`, and exports that to `export`."""
    config = {
        "init_from": str(source),
        "model": {"seq_length": SEQ_LENGTH},
        "data": {"train": str(corpus.path)},
        "output_dir": str(tmp_path / "run"),
        "train_steps": 3,
        "train_batch_size": BATCH,
        "train_micro_batch_size_per_gpu": 2,
        "optimizer": {"type": "SGD", "params": {"lr": 0.1}},
        "gradient_clipping": 0,
        "threads": 1,
    }
    (tmp_path / "config.json").write_text(json.dumps(config))
    baton(tmp_path / "config.json", ranks=4, settings=settings)
    baton("export", tmp_path / "run", "--out", tmp_path / "export")


def test_three_sgd_steps_match(baton: Baton, source: Path, corpus: Corpus, tmp_path: Path) -> None:
    three_sgd_steps(baton, source, corpus, tmp_path, {"pipeline.stages": 2})
    reference = load(source)
    optimizer = torch.optim.SGD(reference.parameters(), lr=0.1)
    for _ in range(3):
        optimizer.zero_grad()
        loss_of(reference, corpus.samples).backward()
        optimizer.step()
    exported = load(tmp_path / "export")
    torch.testing.assert_close(exported.state_dict(), reference.state_dict(), atol=1e-5, rtol=0)
    torch.testing.assert_close(
        exported(corpus.samples).logits, reference(corpus.samples).logits, atol=1e-4, rtol=0
    )
    assert AutoTokenizer.from_pretrained(tmp_path / "export").encode(PROMPT) == corpus.tokenizer.encode(
        PROMPT
    )


@pytest.mark.parametrize("source", ["mixtral"], indirect=True)
def test_divided_experts_and_their_auxiliary_loss_match(
    baton: Baton, source: Path, corpus: Corpus, tmp_path: Path
) -> None:
    reference = load(source)
    reference.config.router_aux_loss_coef = weight = 0.5
    reference.config.output_router_logits = True
    stacked = tmp_path / "stacked"
    reference.save_pretrained(stacked, save_original_format=False)
    corpus.tokenizer.save_pretrained(stacked)
    assert "model.layers.0.mlp.experts.gate_up_proj" in saved_tensors(stacked)
    layout = {"tensor_parallel.size": 2, "expert_parallel.size": 2, "train_micro_batch_size_per_gpu": 1}
    three_sgd_steps(baton, stacked, corpus, tmp_path, layout)

    optimizer = torch.optim.SGD(reference.parameters(), lr=0.1)
    for step in baton.run("run").metrics():
        optimizer.zero_grad()
        blocks = reference(corpus.samples[:, :-1], output_router_logits=True).router_logits
        terms = [load_balancing_loss_func((rows,), 4, 3) for block in blocks for rows in block.chunk(BATCH)]
        loss, auxiliary = loss_of(reference, corpus.samples), torch.stack(terms).mean()
        assert (step["loss"], step["aux_loss"]) == pytest.approx((loss.item(), auxiliary.item()), abs=1e-5)
        (loss + weight * auxiliary).backward()
        optimizer.step()
    exported = load(tmp_path / "export")
    assert exported.config.router_aux_loss_coef == weight
    torch.testing.assert_close(exported.state_dict(), reference.state_dict(), atol=1e-5, rtol=0)


def test_import_then_export_changes_nothing(
    baton: Baton, source: Path, corpus: Corpus, tmp_path: Path
) -> None:
    out = tmp_path / "export"
    baton("export", source, "--out", out)
    torch.testing.assert_close(saved_tensors(out), saved_tensors(source), atol=0, rtol=0)
    # Not to the bit: transformers has several spellings of tanh GELU, which round differently.
    logits = [load(folder)(corpus.samples).logits for folder in (out, source)]
    torch.testing.assert_close(logits[0], logits[1], atol=2e-5, rtol=0)

    tokenizer = AutoTokenizer.from_pretrained(out)
    assert tokenizer.encode(PROMPT + END) == corpus.tokenizer.encode(PROMPT + END)
    assert tokenizer.decode(tokenizer.encode(PROMPT)) == PROMPT
    assert tokenizer.eos_token_id == load(out).generation_config.eos_token_id == 0


@pytest.mark.parametrize("source", ["gpt2"], indirect=True)
@pytest.mark.parametrize(("name", "dtype"), [("bf16", torch.bfloat16), ("fp16", torch.float16)])
def test_narrow_exports_round_as_torch_does(
    baton: Baton, source: Path, corpus: Corpus, tmp_path: Path, name: str, dtype: torch.dtype
) -> None:
    out = tmp_path / "export"
    baton("export", source, "--out", out, "--dtype", name)
    rounded = {key: tensor.to(dtype) for key, tensor in saved_tensors(source).items()}
    torch.testing.assert_close(saved_tensors(out), rounded, atol=0, rtol=0)
    assert AutoModelForCausalLM.from_pretrained(out).dtype == dtype
    assert_same_logits(baton, out, load(out), corpus.tokenizer.encode(PROMPT))


@pytest.fixture(scope="module")
def exports(shared_baton: Baton, corpus: Corpus) -> dict[Path, tuple[list[int], torch.Tensor]]:
    """Exports of every kind of model and tokenizer, with Baton's own ids and logits for a short prompt."""
    baton, folder = shared_baton, shared_baton.folder
    sources = [save_model(kind, corpus, folder / kind) for kind in MODELS]

    # transformers checks the config's version only for a vocabulary of more than 100,000.
    large = json.loads(corpus.tokenizer.backend_tokenizer.to_str())
    large["model"]["vocab"] |= {f"x{number}": number for number in range(len(corpus.tokenizer), 100_100)}
    large["pre_tokenizer"]["add_prefix_space"] = True
    (folder / "large.json").write_text(json.dumps(large))
    plain = {"model.num_layers": 1, "model.hidden_size": 16, "train_steps": 1, "data.validation_fraction": 0}
    for name, tokenizer in {"large": "large.json", "words": "words"}.items():
        settings = plain | {
            "data.train": str(corpus.path),
            "data.tokenizer": tokenizer,
            "train_batch_size": 2,
        }
        sources.append(baton.train(name, settings).path)

    (folder / "prompt.txt").write_text(SHORT_PROMPT)
    expected = {}
    for source in [*sources, OLD_RUN]:
        out = folder / f"{source.name}-export"
        baton("export", source, "--out", out)
        ids = baton("tokenize", "prompt.txt", "--tokenizer", source).stdout.split()
        logits = json.loads(baton("generate", source, "--prompt", SHORT_PROMPT, "--logits").stdout)
        expected[out] = (list(map(int, ids)), torch.tensor(logits))
    return expected


@pytest.mark.parametrize("version", ["4", "5"])
def test_exports_work_in_both_versions_of_transformers(
    baton: Baton, exports: dict[Path, tuple[list[int], torch.Tensor]], version: str
) -> None:
    env = {"HF_HUB_OFFLINE": "1"}
    if version == "4":
        env["PYTHONPATH"] = os.environ.get("BATON_TRANSFORMERS_4") or pytest.skip(
            "BATON_TRANSFORMERS_4 is set by scripts/test"
        )
    script = Path(__file__).with_name("use_export.py")
    result = finish(baton.spawn([sys.executable, script, SHORT_PROMPT, *exports], env))
    assert "fix_mistral_regex" not in result.stderr

    used = json.loads(result.stdout)
    assert used["version"].startswith(f"{version}.")
    for (folder, (ids, logits)), found in zip(exports.items(), used["exports"], strict=True):
        assert (found["ids"], found["next"]) == (ids, logits.argmax().item()), folder.name
        assert (torch.tensor(found["logits"]) - logits).abs().max() < 1e-4, folder.name
