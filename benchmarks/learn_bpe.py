"""`bpe:N` beside the trainer of Hugging Face `tokenizers`, on the same text and the same cores.

    scripts/run PYTHON benchmarks/learn_bpe.py [--size 32768] [--megabytes 50] PATH...

PYTHON has `tokenizers`. A PATH is a text file, or a folder of text files such as source code and manuals. The
last tenth of the text is held out. Each side is a process that reads the same file, timed from its start to
its end. Baton's also tokenizes the file.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from prepare import distinct_texts
from tokenizers import Tokenizer

PEER = """
import sys
from tokenizers import Tokenizer, models, pre_tokenizers, trainers

tokenizer = Tokenizer(models.BPE())
tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
trainer = trainers.BpeTrainer(
    vocab_size=int(sys.argv[1]),
    special_tokens=["<|endoftext|>"],
    initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
    show_progress=False,
)
with open("train.txt", encoding="utf-8", newline="") as file:
    # Parts of many lines, because `train` would end a document at each line and so compress less.
    tokenizer.train_from_iterator(iter(lambda: "".join(file.readlines(16384)), ""), trainer)
tokenizer.save("peer.json")
"""


def read_text(paths: list[Path], characters: int) -> str:
    texts = [path.read_text(errors="replace") for path in paths if path.is_file()]
    size = sum(map(len, texts))
    for text in distinct_texts([str(path) for path in paths if path.is_dir()]):
        if size >= characters:
            break
        texts.append(text)
        size += len(text)
    return "".join(texts)[:characters]


def seconds_of(command: list[str], folder: Path) -> float:
    start = time.perf_counter()
    subprocess.run(command, cwd=folder, check=True, stdout=subprocess.DEVNULL)
    return time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("paths", type=Path, nargs="+")
    parser.add_argument("--size", type=int, default=32768)
    parser.add_argument("--megabytes", type=int, default=50)
    arguments = parser.parse_args()
    text = read_text(arguments.paths, arguments.megabytes * 10**6)
    cut = len(text) * 9 // 10
    held_out = text[cut:]

    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        print(f"{(folder / 'train.txt').write_bytes(text[:cut].encode()) / 1e6:.1f} MB, {arguments.size} ids")
        model = {"num_layers": 1, "hidden_size": 64, "num_attention_heads": 1, "seq_length": 64}
        data = {"train": "train.txt", "tokenizer": f"bpe:{arguments.size}", "cache_dir": "cache"}
        (folder / "config.json").write_text(json.dumps({"model": model, "data": data}))
        for name, command, pattern in [
            ("baton prepare", ["baton", "prepare", "config.json"], "tokenizer.json"),
            ("tokenizers", [sys.executable, "-c", PEER, str(arguments.size)], "peer.json"),
        ]:
            seconds = seconds_of(command, folder)
            tokens = len(Tokenizer.from_file(str(next(folder.rglob(pattern)))).encode(held_out))
            print(f"  {name}: {seconds:.2f} s, {len(held_out.encode()) / tokens:.4f} held-out bytes a token")


if __name__ == "__main__":
    main()
