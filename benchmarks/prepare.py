"""`baton prepare` beside Hugging Face's `encode_batch`, on the same JSONL and the same cores.

    scripts/run PYTHON benchmarks/prepare.py [--megabytes 100] TOKENIZER FOLDER...

PYTHON has `tokenizers`. The corpus is of distinct text files from the FOLDERs, such as source code and
manuals. Baton is timed from its start to a synced token file; `encode_batch` on texts already in memory.

TOKENIZER is a tokenizer.json, or a SentencePiece model such as mistral-common's tokenizer.model.v1.
transformers converts that, and it is timed as Llama 2, Mistral and Gemma each spell their tokenizer.json.
"""

import argparse
import hashlib
import json
import os
import shutil
import subprocess
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from tokenizers import Tokenizer, normalizers, pre_tokenizers

SUFFIXES = {".txt", ".md", ".rst", ".py", ".h", ".pod", ".html"}


def distinct_texts(folders: list[str]) -> Iterator[str]:
    seen = set()
    paths = [path for folder in folders for path in Path(folder).rglob("*") if path.suffix in SUFFIXES]
    for path in sorted(paths, key=lambda p: hashlib.sha256(os.fsencode(p)).digest()):
        if path.is_file() and 0 < path.stat().st_size < 1_000_000:
            text = path.read_text(errors="replace")
            if hash(text) not in seen:
                seen.add(hash(text))
                yield text


def write_corpus(path: Path, texts: list[str], copies: int) -> None:
    with path.open("w") as file:
        for copy in range(copies):
            file.writelines(json.dumps({"text": f"{copy} {text}"}) + "\n" for text in texts)


def prepare(corpus: Path, tokenizer: str) -> tuple[float, int]:
    """Seconds and peak resident MiB, with an empty cache."""
    with tempfile.TemporaryDirectory() as cache:
        model = {"num_layers": 1, "hidden_size": 64, "num_attention_heads": 1, "seq_length": 512}
        config = Path(cache, "config.json")
        config.write_text(
            json.dumps(
                {"model": model, "data": {"train": str(corpus), "tokenizer": tokenizer, "cache_dir": cache}}
            )
        )
        start = time.perf_counter()
        process = subprocess.Popen(["baton", "prepare", config], stdout=subprocess.DEVNULL)
        peak = 0
        while process.poll() is None:  # A child's rusage would count this process's own memory.
            status = Path(f"/proc/{process.pid}/status").read_text().partition("VmHWM:")[2]
            peak = int(status.split()[0]) // 1024 if status else peak
            time.sleep(0.02)
        assert process.returncode == 0
        return time.perf_counter() - start, peak


def spellings(model: Path, folder: Path) -> Iterator[Path]:
    from transformers import LlamaTokenizer

    shutil.copy(model, folder / "tokenizer.model")
    tokenizer = LlamaTokenizer.from_pretrained(folder).backend_tokenizer
    mark = "\u2581"
    replace = normalizers.Replace(" ", mark)
    for name, normalizer, pre_tokenizer in [
        ("llama2", normalizers.Sequence([normalizers.Prepend(mark), replace]), None),
        ("mistral", None, pre_tokenizers.Metaspace(mark, "first", split=False)),
        ("gemma", replace, pre_tokenizers.Split(" ", "merged_with_previous")),
    ]:
        tokenizer.normalizer, tokenizer.pre_tokenizer = normalizer, pre_tokenizer
        tokenizer.save(str(folder / f"{name}.json"))
        yield folder / f"{name}.json"


def compare(tokenizer: Path, texts: list[str], corpus: Path) -> None:
    write_corpus(corpus, texts, 1)
    seconds, peak = prepare(corpus, str(tokenizer))
    print(f"{tokenizer.name}\n  baton prepare: {seconds:.1f} s, {peak} MiB")

    peer = Tokenizer.from_file(str(tokenizer))
    start = time.perf_counter()
    for first in range(0, len(texts), 500):
        peer.encode_batch(texts[first : first + 500])
    peer_seconds = time.perf_counter() - start
    print(f"  encode_batch: {peer_seconds:.1f} s, {peer_seconds / seconds:.1f} times as long")

    write_corpus(corpus, texts, 10)
    print("  baton prepare, ten times the size: {:.1f} s, {} MiB".format(*prepare(corpus, str(tokenizer))))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("tokenizer", type=Path)
    parser.add_argument("folders", nargs="+")
    parser.add_argument("--megabytes", type=int, default=100)
    arguments = parser.parse_args()
    texts: list[str] = []
    size = 0
    for text in distinct_texts(arguments.folders):
        texts.append(text)
        size += len(text)
        if size >= arguments.megabytes * 1e6:
            break
    print(f"{size / 1e6:.0f} MB in {len(texts)} documents")

    with tempfile.TemporaryDirectory() as scratch:
        given = arguments.tokenizer
        for tokenizer in [given] if given.suffix == ".json" else spellings(given, Path(scratch)):
            compare(tokenizer, texts, Path(scratch, "corpus.jsonl"))


if __name__ == "__main__":
    main()
