"""Baton gives the ids, offsets and text of Hugging Face `tokenizers`, and the settings of transformers."""

import functools
import importlib.util
import itertools
import json
import os
import random
import shutil
import subprocess
import sys
import tempfile
import unicodedata
from pathlib import Path

import pytest
from tokenizers import AddedToken, Regex, Tokenizer, decoders, models, normalizers, trainers
from tokenizers.pre_tokenizers import ByteLevel, Digits, Metaspace, Sequence, Split, WhitespaceSplit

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


def trace(tokenizer: Path | str, texts: list[str], *arguments) -> dict:
    """Runs tests/data/tokenizers/trace_tokenizer.cpp."""
    command = ["trace_tokenizer", tokenizer, *arguments]
    result = subprocess.run(command, input=json.dumps(texts), capture_output=True, text=True, timeout=120)
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


def assert_same_traces(file: Path, texts: list[str], *, offsets=True, decoded=True) -> int:
    """Returns how many safe cuts were tried."""
    reference = Tokenizer.from_file(str(file))
    traces = trace(file, texts)["texts"]
    for text, ours in zip(texts, traces, strict=True):
        theirs = reference.encode(text, add_special_tokens=False)
        assert ours["ids"] == ours["in_parts"] == theirs.ids, ascii(text)
        if offsets:
            byte_of = [0, *itertools.accumulate(len(character.encode()) for character in text)]
            assert ours["offsets"] == [[byte_of[a], byte_of[b]] for a, b in theirs.offsets], ascii(text)
        if decoded:
            expected = reference.decode(theirs.ids, skip_special_tokens=False)
            assert ours["decoded"] == ours["streamed"] == expected, ascii(text)
    return sum(ours["cuts"] for ours in traces)


def short_texts(extra=()) -> list[str]:
    """Unlike `random_text`, these may start with anything."""
    rng = random.Random(4)
    pieces = [*FRAGMENTS, *extra]
    return [
        "".join(
            chr(rng.choice(CODE_POINTS)) if rng.random() < 0.05 else rng.choice(pieces) for _ in range(n % 14)
        )
        for n in range(600)
    ]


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
    "qwen": lambda: train([Split(Regex(LLAMA3.replace("{1,3}", "")), "isolated"), BYTES], nfc=True),
    "olmo2": lambda: train([Split(Regex(LLAMA3), "removed", invert=True), BYTES]),
    "other pattern": lambda: train([Split(Regex(LLAMA3.replace("1,3", "1,2")), "isolated"), BYTES], nfc=True),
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
    file = save(STYLES[style](), tmp_path)
    assert_same_ids(file, random_text(1, 20_000), tmp_path)
    # After a byte that it drops, `tokenizers` gives the offsets of other bytes. Its trainer also lets the
    # unknown token merge, which no real tokenizer does.
    assert_same_traces(file, short_texts(), offsets=style not in ("smollm2", "unknown bytes"), decoded=False)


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
    assert_same_traces(tmp_path / "tokenizer.json", short_texts(), decoded=False)


def test_another_kind_is_refused_by_name(tmp_path: Path) -> None:
    unigram = save(Tokenizer(models.Unigram([("a", 0.0)], 0, False)), tmp_path)
    result = run_tokenize(unigram, "text", tmp_path)
    assert result.returncode == 2
    assert "Unigram" in result.stderr


PROSE = [
    "The harbour was quiet at 5:30, and the boats' lamps were out.\n\n    for boat in boats:\n\tmoor(boat)",
    "Über den Dächern hängt Nebel; ça ne fait rien, señor. Người đi đường không vội.",
    "Утром в гавани было тихо. Το λιμάνι ήταν ήσυχο το πρωί.",
    "清晨的港口很安静，船上的灯都熄了。朝の港は静かで、カモメだけが鳴いていた。아침의 항구는 조용했다.",
    "كان الميناء هادئا في الصباح. הנמל היה שקט בבוקר. सुबह बंदरगाह शांत था। ท่าเรือเงียบสงบในตอนเช้า ⚓🌅",
]
MARK = "\u2581"
MARKED = [MARK, MARK * 2, "<s>", "</s>", "<unk>", "[INST]", "<0x41>", " the", "\r\n"]
UNMARK = [decoders.Replace(MARK, " "), decoders.ByteFallback(), decoders.Fuse()]
STRIPPING = decoders.Sequence([*UNMARK, decoders.Strip(" ", 1, 0)])
REPLACE = normalizers.Replace(" ", MARK)
PREPEND = normalizers.Sequence([normalizers.Prepend(MARK), REPLACE])

# The normalizer, the pre-tokenizer, the decoder and further added tokens.
SPELLINGS = {
    "llama2": (PREPEND, None, STRIPPING, []),
    "mistral": (None, Metaspace(MARK, "first", False), STRIPPING, []),
    "gemma": (
        REPLACE,
        Split(" ", "merged_with_previous"),
        decoders.Sequence(UNMARK),
        ["\n", "\n\n", MARK * 2],
    ),
    "phi3": (PREPEND, None, STRIPPING, FLAGGED),
    "always": (None, Metaspace(MARK, "always", False), STRIPPING, FLAGGED),
    "first, split": (
        normalizers.NFC(),
        Metaspace(MARK, "first", True),
        decoders.Metaspace(MARK, "first"),
        FLAGGED,
    ),
    "never, split": (None, Metaspace(MARK, "never", True), decoders.Metaspace(MARK, "never"), []),
    "digits first": (None, Sequence([Digits(), Metaspace(MARK, "always", True)]), None, []),
    "plain splits": (
        normalizers.Sequence([normalizers.Replace("at", "@"), normalizers.Replace("=", ""), REPLACE]),
        Sequence(
            [Split(MARK, "merged_with_previous"), Split("he", "isolated"), Split("l", "merged_with_next")]
        ),
        STRIPPING,
        [],
    ),
}


@functools.cache
def converted(model: str) -> str:
    """The tokenizer.json that transformers makes of one of Mistral's SentencePiece models."""
    from transformers import LlamaTokenizer

    package = Path(importlib.util.find_spec("mistral_common").origin).parent
    with tempfile.TemporaryDirectory() as folder:
        shutil.copy(package / "data" / model, Path(folder, "tokenizer.model"))
        return LlamaTokenizer.from_pretrained(folder, add_bos_token=True).backend_tokenizer.to_str()


def spelled(spelling: str, model: str = "tokenizer.model.v1") -> Tokenizer:
    tokenizer = Tokenizer.from_str(converted(model))
    normalizer, pre_tokenizer, decoder, added = SPELLINGS[spelling]
    tokenizer.normalizer, tokenizer.pre_tokenizer, tokenizer.decoder = normalizer, pre_tokenizer, decoder
    tokenizer.add_tokens(added)
    return Tokenizer.from_str(tokenizer.to_str())


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_sentencepiece_models(spelling: str, tmp_path: Path) -> None:
    model = "mistral_instruct_tokenizer_240323.model.v3" if spelling == "mistral" else "tokenizer.model.v1"
    file = save(spelled(spelling, model), tmp_path)
    assert assert_same_traces(file, [*PROSE, *short_texts(MARKED)]) > 1000


@pytest.mark.parametrize("lacking", ["<0xF0>", "fallback", "unknown"])
@pytest.mark.parametrize("fuse", [False, True])
def test_characters_without_a_token(lacking: str, fuse: bool, tmp_path: Path) -> None:
    tokenizer = Tokenizer(models.BPE())
    special = ["<unk>", *(f"<0x{byte:02X}>" for byte in range(256) if f"<0x{byte:02X}>" != lacking)]
    trainer = trainers.BpeTrainer(
        vocab_size=900, special_tokens=special, limit_alphabet=40, show_progress=False
    )
    tokenizer.train_from_iterator(short_texts(), trainer)
    root = json.loads(tokenizer.to_str()) | {"added_tokens": []}
    root["model"] |= {"byte_fallback": lacking == "<0xF0>", "fuse_unk": fuse}
    root["model"]["unk_token"] = None if lacking == "unknown" else "<unk>"
    file = save(Tokenizer.from_str(json.dumps(root)), tmp_path)
    assert_same_traces(file, short_texts(), offsets=lacking == "fallback")


def test_a_long_document_is_cut_though_nothing_splits_it(tmp_path: Path) -> None:
    # With no space in the text, each part but the first must go without the space that a text starts with.
    assert_same_ids(save(spelled("llama2"), tmp_path), PROSE[3].replace(" ", "") * 5000, tmp_path)


REPORT = """
import json, sys, transformers
tokenizer = transformers.AutoTokenizer.from_pretrained(sys.argv[1])
print(json.dumps({
    "ids": [tokenizer(text).input_ids for text in json.load(sys.stdin)],
    "special_tokens": {k: v for k, v in tokenizer.special_tokens_map.items() if isinstance(v, str)},
    "chat_templates": tokenizer.chat_template,
    "limits": [tokenizer.model_max_length, tokenizer.padding_side],
    "all_special": tokenizer.all_special_tokens,
}))
"""


@pytest.mark.parametrize("version", [4, 5])
def test_an_export_loses_nothing(version: int, tmp_path: Path) -> None:
    source, extended, out = tmp_path / "source", tmp_path / "extended", tmp_path / "out"
    source.mkdir()
    extended.mkdir()
    save(spelled("llama2"), source)
    tool = {"content": "<|tool|>", "special": True, "normalized": False, "rstrip": True}
    config = {
        "tokenizer_class": "LlamaTokenizer",
        "legacy": False,
        "bos_token": {"__type": "AddedToken", "content": "<s>"},
        "eos_token": "</s>",
        "pad_token": "<unk>",
        "extra_special_tokens": ["<|tool|>"],
        "added_tokens_decoder": {"32000": tool},
        "chat_template": [{"name": "default", "template": "old"}, {"name": "rag", "template": "documents"}],
        "model_max_length": 512,
        "padding_side": "left",
    }
    (source / "tokenizer_config.json").write_text(json.dumps(config))
    generation = {"eos_token_id": [32000, 2], "do_sample": True, "temperature": 0.6}
    (source / "generation_config.json").write_text(json.dumps(generation))
    texts = [" a<|tool|> b</s>c<|turn|>", *PROSE]
    ours = trace(source, texts, json.dumps({"chat_template": "new", "end_token": "<|turn|>"}), extended)
    assert ours["end_tokens"] == [2, 32000, 32001]

    (tmp_path / "text.txt").write_text("\n".join(PROSE))
    run = {
        "model": {"num_layers": 1, "hidden_size": 8, "num_attention_heads": 1, "seq_length": 8},
        "data": {"train": "text.txt", "tokenizer": "./extended", "cache_dir": "cache"},
        "train_steps": 1,
        "train_batch_size": 1,
        "output_dir": "run",
    }
    (tmp_path / "run.json").write_text(json.dumps(run))
    for command in (["train", "run.json"], ["export", "run", "--out", "out"]):
        subprocess.run(["baton", *command], cwd=tmp_path, check=True, timeout=120)

    ids = {"bos_token_id": 1, "pad_token_id": 0, "eos_token_id": [32000, 2, 32001]}
    assert json.loads((out / "config.json").read_text()).items() >= ids.items()
    assert json.loads((out / "generation_config.json").read_text()).items() >= (generation | ids).items()
    environment = {**os.environ, "USE_TORCH": "0"}
    if version == 4:
        environment["PYTHONPATH"] = os.environ["BATON_TRANSFORMERS_4"]
    command = [sys.executable, "-c", REPORT, out]
    theirs = json.loads(subprocess.check_output(command, input=json.dumps(texts), text=True, env=environment))
    assert theirs["ids"] == [[ours["begin_of_text"], *text["ids"]] for text in ours["texts"]]
    assert theirs["special_tokens"] == ours["special_tokens"]
    assert theirs["chat_templates"] == ours["chat_templates"] == {"default": "new", "rag": "documents"}
    assert theirs["limits"] == [512, "left"]
    assert {"<|tool|>", "<|turn|>"} <= set(theirs["all_special"])


def test_bytes_with_an_added_token(tmp_path: Path) -> None:
    trace("bytes", [], json.dumps({"end_token": "<|endoftext|>"}), tmp_path)
    assert assert_same_traces(tmp_path / "tokenizer.json", short_texts()) > 1000
