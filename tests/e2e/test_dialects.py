"""Other tools' configs, where the result depends on more than the config's text."""

import json

from harness import the_error
from tokenizers import ByteLevelBPETokenizer, Tokenizer

NEOX = {
    "num_layers": 1,
    "hidden_size": 32,
    "num_attention_heads": 2,
    "seq_length": 16,
    "train_iters": 1,
    "train_micro_batch_size_per_gpu": 2,
    "eval_iters": 0,
}


def neox_config(baton, **keys):
    (baton.folder / "neox.yml").write_text(json.dumps(NEOX | keys))
    return "neox.yml"


def test_neox_trains_with_its_own_vocabulary_and_merges(baton, text_file):
    own = ByteLevelBPETokenizer()
    own.train([str(text_file)], vocab_size=300, special_tokens=["<|endoftext|>"], show_progress=False)
    vocab, merges = own.save_model(str(baton.folder), "gpt2")
    run = baton.train(
        "run", config=neox_config(baton, vocab_file=vocab, merge_file=merges, data_path=str(text_file))
    )

    text = "the runner passes the baton, naïvely.\n<|endoftext|>"
    saved = Tokenizer.from_file(str(run.checkpoints / "global_step1/tokenizer.json"))
    assert saved.encode(text).ids == own.encode(text).ids
    assert saved.decode(saved.encode(text).ids, skip_special_tokens=False) == text


def test_neox_is_planned_without_the_tokenizer_that_training_needs(baton, text_file):
    config = neox_config(baton, tokenizer_type="HFTokenizer", padded_vocab_size=512, data_path=str(text_file))
    assert json.loads(baton("plan", config, "--json").stdout)["parameters"] > 512 * 32
    assert "vocab_file" in the_error(baton.train("run", config=config, status=2).result)


def test_keys_without_a_use_are_the_last_notice(baton):
    config = neox_config(
        baton, clip_grad=0.5, hostfile="hosts", data_impl="mmap", zero_optimization={"stage": 1}
    )
    notices = baton("plan", config).stderr.splitlines()
    assert "clip_grad" in notices[0] and "ZeRO" in notices[-2]
    assert "hostfile" in notices[-1] and "data_impl" in notices[-1]
