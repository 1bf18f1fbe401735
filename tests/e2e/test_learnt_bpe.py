"""`bpe:N` learns what Hugging Face's trainer learns, and a run keeps it."""

import json
import os
import random
import shutil

import pytest
from harness import finish, the_error
from tokenizers import Tokenizer, models, pre_tokenizers, trainers
from transformers import AutoTokenizer

END = "<|endoftext|>"


def trained_by_tokenizers(text, size):
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(
        vocab_size=size, special_tokens=[END], initial_alphabet=alphabet, show_progress=False
    )
    tokenizer.train_from_iterator(text.split(END), trainer)
    return tokenizer


def mixed_text(seed, pieces):
    rng = random.Random(seed)
    parts = [*"aaabeinrst", "th", "é", "日本", "語", "при", "😀", "'s", "19", "7", ".", "==", "\n", *" " * 6]
    return "".join(END if rng.random() < 0.002 else rng.choice(parts) for _ in range(pieces))


def require_as_tokenizers_has_it(baton, text, held_out, size):
    (baton.folder / "train.txt").write_text(text)
    (baton.folder / "held-out.txt").write_text(held_out)
    baton.train("run", {"data.train": "train.txt", "data.tokenizer": f"bpe:{size}", "train_steps": 1})
    baton("export", "run", "--out", "export")
    ours, theirs = AutoTokenizer.from_pretrained(baton.folder / "export"), trained_by_tokenizers(text, size)
    assert (len(ours), ours.eos_token, ours.eos_token_id) == (size, END, size - 1)

    ids = [int(word) for word in baton("tokenize", "held-out.txt", "--tokenizer", "run").stdout.split()]
    assert ours.encode(held_out) == ids and ours.decode(ids) == held_out
    assert len(ids) == pytest.approx(len(theirs.encode(held_out)), rel=0.01)
    merges = [json.loads(each.to_str())["model"]["merges"] for each in (ours.backend_tokenizer, theirs)]
    assert merges[0] == merges[1]


def test_it_has_the_merges_of_tokenizers_and_transformers_loads_it(baton):
    require_as_tokenizers_has_it(baton, mixed_text(0, 250_000), mixed_text(1, 5000), 2000)


def test_it_compresses_real_text_as_tokenizers_does(baton, samples):
    text = (samples / "data" / "wikitext-2-valid.txt").read_text()
    require_as_tokenizers_has_it(baton, text[:-100_000], text[-100_000:], 8192)


def test_any_ranks_and_cores_learn_the_same_and_a_run_keeps_it(baton):
    def tokenizer_of(run):
        return (run.checkpoints / run.saved()[-1] / "tokenizer.json").read_text()

    (baton.folder / "first.txt").write_text(mixed_text(0, 20_000))
    (baton.folder / "other.txt").write_text(mixed_text(1, 20_000))
    settings = {"data.train": "first.txt", "data.tokenizer": "bpe:500", "data.add_tokens": ["<a>"]}
    alone = settings | {"output_dir": "alone", "data.cache_dir": "own-cache"}
    core = str(min(os.sched_getaffinity(0)))
    finish(baton.spawn(["taskset", "-c", core, *baton.command("tiny.json", settings=alone)]))
    settings["data.cache_dir"] = "cache"
    run = baton.train("run", settings | {"pipeline.stages": 2}, ranks=2)
    learnt = tokenizer_of(run)
    assert (learnt, run.bits()) == (tokenizer_of(baton.run("alone")), baton.run("alone").bits())
    assert len(list((baton.folder / "cache").rglob("tokenizer.json"))) == 1

    shutil.rmtree(baton.folder / "cache")
    settings["data.train"] = "other.txt"
    baton.train("run", settings | {"train_steps": 5, "checkpoint.allow_data_change": True})
    tuned = baton.train("tuned", settings | {"init_from": "run", "train_steps": 1})
    assert tokenizer_of(run) == tokenizer_of(tuned) == learnt

    settings["data.tokenizer"] = "bpe:501"
    assert 'Restore data.tokenizer to "bpe:500"' in the_error(baton.train("run", settings, status=2).result)
    unlike = baton.train("unlike", settings | {"init_from": "run"}, status=2)
    assert "cannot be that of run" in the_error(unlike.result)
    assert not list((baton.folder / "cache").rglob("tokenizer.json"))


def test_a_size_that_the_text_cannot_fill_is_refused_with_one_that_it_can(baton, text_file):
    most = trained_by_tokenizers(text_file.read_text(), 4096).get_vocab_size()
    refused = baton.train("run", {"data.tokenizer": "bpe:4096"}, ranks=2, status=2)
    assert f'Use "bpe:{most}" or less' in the_error(refused.result)
    baton("tokenize", text_file, "--tokenizer", f"bpe:{most}")


def test_a_plan_needs_no_text(baton):
    settings = {"data.tokenizer": "bpe:4096", "data.train": "absent.txt"}
    stated = baton("plan", "tiny.json", "--json", settings=settings | {"model.vocab_size": 4096})
    assert baton("plan", "tiny.json", "--json", settings=settings).stdout == stated.stdout
