"""Small tokenizers of each kind that GGUF can hold, and text that tests them."""

import json
import random
import re
import tempfile
from importlib.resources import files
from pathlib import Path

from tokenizers import AddedToken, Regex, Tokenizer, decoders, models, normalizers, processors, trainers
from tokenizers.pre_tokenizers import ByteLevel, Digits, Metaspace, Sequence, Split
from transformers import LlamaTokenizer

ROOT = Path(__file__).resolve().parents[2]
PROMPT = "the runner passes the baton, and every rank waits for the next batch of 1024 tokens. Why"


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
