"""`baton tokenize` gives the ids of Hugging Face `tokenizers`."""

import os
import random
import subprocess
import sys
import unicodedata
from pathlib import Path

import pytest
from tokenizers import AddedToken, Regex, Tokenizer, models, normalizers, trainers
from tokenizers.pre_tokenizers import ByteLevel, Digits, Sequence, Split, WhitespaceSplit

LLAMA3 = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*"
    r"|\s*[\r\n]+|\s+(?!\S)|\s+"
)

FRAGMENTS = [
    *["the", "cat", "Cat", "CAT", "'s", "'S", "'ll", "'LL", "'re", "'ve", "'d", "'ſ", "42", "31415926"],
    *"'7½٣.,;!?()\"_=-",
    *["é", "e\u0301", "\u0323", "\u0338", "\u212b", "\u1100", "\u1161", "\u11a7", "\u11a8", "가", "İ", "Σ"],
    *["日本語", "。", "привет", "हिन्दी", "😀", "\u200d", "<br />", "<|endoftext|>", "<|endof", "<l>", "<r>"],
    *[" ", " ", " ", "  ", " " * 27, "\n", "\n\n", "\t", "\x0b", "\x1c", "\x85", "\xa0", "\u180e", "\u3000"],
]

# The planes that hold characters, without the surrogates.
CODE_POINTS = [*range(0x20, 0xD800), *range(0xE000, 0x33500), *range(0xE0000, 0xE0200), sys.maxunicode]


def random_text(seed: int, pieces: int) -> str:
    rng = random.Random(seed)
    return "start" + "".join(
        chr(rng.choice(CODE_POINTS)) if rng.random() < 0.1 else rng.choice(FRAGMENTS) for _ in range(pieces)
    )


def run_tokenize(tokenizer: Path, text: str, folder: Path) -> subprocess.CompletedProcess[str]:
    file = folder / "text.txt"
    file.write_bytes(text.encode())
    command = ["baton", "tokenize", "--tokenizer", str(tokenizer), str(file)]
    return subprocess.run(command, capture_output=True, text=True, timeout=120)


def assert_same_ids(tokenizer: Path, text: str, folder: Path) -> None:
    result = run_tokenize(tokenizer, text, folder)
    assert result.returncode == 0, result.stderr
    ours = [int(word) for word in result.stdout.split()]
    theirs = Tokenizer.from_file(str(tokenizer)).encode(text, add_special_tokens=False)
    ids = theirs.ids
    if ours != ids:
        at = next((i for i, (a, b) in enumerate(zip(ours, ids, strict=False)) if a != b), len(ids) - 1)
        offset = theirs.offsets[at][0]
        pytest.fail(f"the ids differ at token {at}, in {text[max(offset - 20, 0) : offset + 20]!a}")


def save(tokenizer: Tokenizer, folder: Path) -> Path:
    tokenizer.save(str(folder / "tokenizer.json"))
    return folder / "tokenizer.json"


def train(steps: list, *, nfc=False, added=(), all_bytes=True, **options) -> Tokenizer:
    """Learns merges across word boundaries, so that a word split in the wrong place changes the ids."""
    tokenizer = Tokenizer(models.BPE(**options))
    tokenizer.pre_tokenizer = ByteLevel(add_prefix_space=False, use_regex=False)
    trainer = trainers.BpeTrainer(
        vocab_size=2000,
        special_tokens=["<|endoftext|>"],
        initial_alphabet=ByteLevel.alphabet() if all_bytes else [],
        limit_alphabet=256 if all_bytes else 90,
        show_progress=False,
    )
    tokenizer.train_from_iterator((random_text(seed, 20) for seed in range(400)), trainer)
    tokenizer.pre_tokenizer = Sequence(steps)
    if nfc:
        tokenizer.normalizer = normalizers.NFC()
    tokenizer.add_tokens(list(added))
    return tokenizer


GPT2 = ByteLevel(add_prefix_space=False)
BYTES = ByteLevel(add_prefix_space=False, use_regex=False)
SPACE_RUNS = [AddedToken(" " * count, normalized=True) for count in range(24, 1, -1)]
FLAGGED = [
    AddedToken("<l>", lstrip=True, normalized=False),
    AddedToken("<r>", rstrip=True, normalized=False),
    AddedToken("cat", single_word=True),
    AddedToken("e\u0301 ", normalized=True),
    AddedToken("\n", lstrip=True, rstrip=True, single_word=True),
    AddedToken("\t", normalized=False),
]

STYLES = {
    "gpt2": lambda: train([GPT2]),
    "neox": lambda: train([GPT2], nfc=True, added=SPACE_RUNS),
    "smollm2": lambda: train([Digits(individual_digits=True), GPT2], all_bytes=False),
    "llama3": lambda: train([Split(Regex(LLAMA3), "isolated"), BYTES], ignore_merges=True),
    "other pattern": lambda: train([Split(Regex(LLAMA3.replace("{1,3}", "")), "isolated"), BYTES], nfc=True),
    "pattern with gaps": lambda: train([Split(Regex(r"\p{Lu}+|\s*"), "isolated"), GPT2]),
    "prefix space": lambda: train([ByteLevel(add_prefix_space=True)], added=FLAGGED[:2]),
    "prefix space after digits": lambda: train([Digits(), ByteLevel(add_prefix_space=True)]),
    "flagged tokens": lambda: train([GPT2], nfc=True, added=FLAGGED),
    "unknown bytes": lambda: train([GPT2], all_bytes=False, unk_token="<|endoftext|>", fuse_unk=True),
}


def sample(name: str) -> Path:
    if "BATON_SAMPLES" not in os.environ:
        pytest.skip("BATON_SAMPLES does not name a folder of sample files")
    return Path(os.environ["BATON_SAMPLES"]) / "data" / name


@pytest.mark.parametrize("style", STYLES)
def test_trained_tokenizers_on_random_unicode(style: str, tmp_path: Path) -> None:
    assert_same_ids(save(STYLES[style](), tmp_path), random_text(1, 20_000), tmp_path)


@pytest.mark.parametrize("name", ["gpt2-tokenizer.json", "neox-20B-tokenizer.json"])
def test_real_tokenizers(name: str, tmp_path: Path) -> None:
    texts = [sample(text).read_text()[:200_000] for text in ["tinyshakespeare.txt", "wikitext-2-valid.txt"]]
    assert_same_ids(sample(name), "".join(texts) + random_text(2, 20_000), tmp_path)


def test_a_script_is_not_the_punctuation_that_it_shares(tmp_path: Path) -> None:
    scripts = ["Han", "Hiragana", "Katakana", "Hangul", "Latin", "Greek", "Cyrillic", "Arabic", "Deva"]
    pattern = "|".join(rf"\p{{{script}}}+" for script in scripts) + r"|[^\P{Thai}]+|(?i:\p{Lu})|\p{^Common}"
    text = "".join(chr(code) for code in range(0x20, 0x3400)) + "日本語。コーヒー、ひらがな"
    # With a token for each word that is right, a word that is split wrongly has other ids.
    steps = Sequence([Split(Regex(pattern), "isolated"), BYTES])
    words = dict.fromkeys([*ByteLevel.alphabet(), *(word for word, _ in steps.pre_tokenize_str(text))])
    tokenizer = Tokenizer(models.BPE({word: i for i, word in enumerate(words)}, [], ignore_merges=True))
    tokenizer.pre_tokenizer = steps
    assert_same_ids(save(tokenizer, tmp_path), text, tmp_path)


def test_normalisation_of_every_character_that_it_can_touch(tmp_path: Path) -> None:
    # Python's own tables may be older than Baton's, so whatever it does not know is tried too.
    characters = [chr(code) for code in CODE_POINTS if code < 0x20000 or code >> 12 == 0x2F]
    chosen = [
        c
        for c in characters
        if unicodedata.category(c) in ("Mn", "Mc", "Cn") or unicodedata.normalize("NFD", c) != c
    ]
    text = "".join(f"a\u0345{c}\u0334{unicodedata.normalize('NFD', c)}" for c in chosen)
    tokenizer = Tokenizer(models.BPE({byte: i for i, byte in enumerate(ByteLevel.alphabet())}, []))
    tokenizer.normalizer = normalizers.NFC()
    tokenizer.pre_tokenizer = BYTES
    assert_same_ids(save(tokenizer, tmp_path), text, tmp_path)


def test_word_tokenizer(tmp_path: Path) -> None:
    tokenizer = Tokenizer(models.WordLevel(unk_token="<unk>"))
    tokenizer.normalizer = normalizers.Sequence(
        [
            normalizers.Lowercase(),
            normalizers.Replace('"', ""),
            normalizers.Replace(Regex(r"<br />|[;:\x1c-\x1f]"), " "),
        ]
    )
    tokenizer.pre_tokenizer = Sequence([WhitespaceSplit(), Split(Regex("['.,()!?]"), "isolated")])
    text = random_text(3, 20_000)
    trainer = trainers.WordLevelTrainer(vocab_size=2000, special_tokens=["<unk>"], show_progress=False)
    tokenizer.train_from_iterator([text], trainer)
    plain = Tokenizer(tokenizer.model)  # Without the added token that training makes of "<unk>".
    plain.normalizer, plain.pre_tokenizer = tokenizer.normalizer, tokenizer.pre_tokenizer
    assert_same_ids(save(plain, tmp_path), text, tmp_path)


def test_another_kind_is_refused_by_name(tmp_path: Path) -> None:
    unigram = save(Tokenizer(models.Unigram([("a", 0.0)], 0, False)), tmp_path)
    result = run_tokenize(unigram, "text", tmp_path)
    assert result.returncode == 2
    assert "Unigram" in result.stderr
