"""Files as pyarrow, pandas and `datasets` write them give the tokens of the same records in JSONL."""

import gzip
import hashlib
import json
import os
import random
import shutil
import subprocess
import sys
import threading
import zipfile
from datetime import datetime
from decimal import Decimal
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qs, unquote, urlsplit

import datasets
import huggingface_hub
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from harness import THOROUGH, finish, the_error

TEXTS = [f'row {i}: "é😀" \\ ,;\t\n{"word " * (i % 7)}' for i in range(600)]
TABLE = pa.table({"text": TEXTS})

# It prints all that a record holds, so any difference in a type or a value changes the tokens.
TEMPLATE = (
    "{{ tools | tojson }}{% for m in messages %}<{{ m.role }}>{{ m | tojson }}{{ m.content }}.{% endfor %}"
)


def call(name, **arguments):
    return {"type": "function", "function": {"name": name, "arguments": arguments}}


CHATS = [
    {"messages": [{"role": "user", "content": 'Say "hi"\n'}, {"role": "assistant", "content": "hi"}]},
    {
        "messages": [
            {"role": "user", "content": "Warm?"},
            {
                "role": "assistant",
                "content": "",
                "tool_calls": [call("heat", to=21.0, rooms=[1, 2], now=True)],
            },
            {"role": "tool", "content": "done"},
            {"role": "assistant", "content": "Yes."},
        ],
        "tools": [{"name": "heat", "limits": {"low": -5, "high": 30.5}}],
    },
]


def text_of(baton, file, **options):
    return bytes(map(int, baton("tokenize", file, **options).stdout.split())).decode()


def samples_of(baton, source, env=None):
    (baton.folder / "all.jinja").write_text(TEMPLATE)
    data = {"train": str(source), "validation_fraction": 0, "chat_template": "all.jinja", "packing": "none"}
    settings = {"model.seq_length": 1024} | {f"data.{key}": value for key, value in data.items()}
    shown = baton("prepare", "tiny.json", "--show", 10_000, "--json", settings=settings, env=env).stdout
    return [json.loads(line) for line in shown.splitlines()]


def jsonl(path, records):
    path.write_text("".join(json.dumps(record) + "\n" for record in records))
    return path


def ipc(path, table, writer=pa.ipc.new_file, **options):
    with writer(path, table.schema, options=pa.ipc.IpcWriteOptions(**options)) as file:
        file.write_table(table, max_chunksize=250)
    return path


def packed(path, files):
    with zipfile.ZipFile(path, "w") as archive:
        for file in files:
            archive.write(file, file.name)
    return path


def test_every_writer_and_type_gives_the_same_text(baton, tmp_path):
    folder = tmp_path / "tables"
    folder.mkdir()
    rows = len(TEXTS)
    others = {
        "image": pa.array([{"bytes": b"\xff" * 9, "path": "a.png"}] * rows),
        "embedding": pa.array([[0.5, float("nan")]] * rows, pa.list_(pa.float32(), 2)),
        "when": pa.array([datetime(2024, 1, 2)] * rows),
        "price": pa.array([Decimal("1.50")] * rows),
        "tags": pa.array([[(1, "a")]] * rows, pa.map_(pa.int8(), pa.string())),
        "score": pa.array([float("inf"), None] * (rows // 2)),
        "nothing": pa.nulls(rows),
    }
    texts = [
        pa.array(TEXTS, kind) for kind in (pa.string(), pa.large_string(), pa.string_view(), pa.binary())
    ]
    for i, text in enumerate([*texts, texts[0].dictionary_encode()]):
        table = pa.table(others | {"text": text})
        codec = ["snappy", "zstd", "gzip", "brotli", "lz4"][i]
        pq.write_table(table, folder / f"{i}.parquet", row_group_size=400, compression=codec)
        ipc(folder / f"{i}.feather", table, compression="zstd")
        ipc(folder / f"{i}.arrow", table, pa.ipc.new_stream)
    pq.write_table(TABLE, folder / "no extension")
    (folder / "a.parquet.gz").write_bytes(gzip.compress((folder / "0.parquet").read_bytes()))
    frame = TABLE.to_pandas()
    frame.to_parquet(folder / "pandas.parquet")
    frame.to_csv(folder / "pandas.csv")
    frame.to_csv(folder / "pandas.tsv.gz", sep="\t", index=False, encoding="utf-16")
    frame.to_json(folder / "pandas.json", orient="records", indent=2)
    datasets.Dataset(TABLE).to_csv(folder / "datasets.csv")
    files = sorted(folder.iterdir())
    assert text_of(baton, packed(tmp_path / "all.zip", files)) == "".join(TEXTS) * len(files)
    assert text_of(baton, folder / "0.parquet") == "".join(TEXTS)


def test_conversations_keep_their_lists_structs_and_json(baton, tmp_path):
    expected = samples_of(baton, jsonl(tmp_path / "chats.jsonl", CHATS))
    assert b'"to": 21.0' in bytes(token for token in expected[1]["ids"] if token < 256)
    columns = {name: [chat.get(name) for chat in CHATS] for name in ("messages", "tools")}
    plain = pa.table(columns)
    large = plain.cast(pa.schema([(f.name, pa.large_list(f.type.value_type)) for f in plain.schema]))
    features = datasets.Features({name: datasets.List(datasets.Json()) for name in columns})
    as_json = datasets.Dataset.from_dict(columns, features)

    folder = tmp_path / "tables"
    folder.mkdir()
    pq.write_table(plain, folder / "plain.parquet")
    ipc(folder / "large.arrow", large)
    as_json.to_parquet(folder / "json.parquet")
    as_json.save_to_disk(folder / "saved")
    cells = {name: [json.dumps(value) if value else None for value in columns[name]] for name in columns}
    pa.table(cells).to_pandas().to_csv(folder / "cells.csv")
    assert samples_of(baton, folder) == expected * 5


def test_a_saved_dictionary_trains_on_its_training_split_alone(baton, tmp_path):
    splits = {"test": ["held out"] * 9, "train": TEXTS, "unsupervised": ["other"] * 9}
    parts = {name: datasets.Dataset.from_dict({"text": texts}) for name, texts in splits.items()}
    datasets.DatasetDict(parts).save_to_disk(tmp_path / "saved", num_shards={"train": 3})
    datasets.load_from_disk(tmp_path / "saved").map(lambda row: {"text": "mapped"})
    assert list(tmp_path.glob("saved/train/cache-*.arrow"))
    settings = {"data.train": "saved", "data.validation": "saved", "data.validation_fraction": 0}
    train, validation = baton("prepare", "tiny.json", settings=settings).stdout.splitlines()[-2:]
    assert f"{len(''.join(TEXTS).encode()):,} tokens" in train
    assert "72 tokens" in validation


def peak_memory(baton, file):
    # A process inherits its parent's peak, so a small one goes between.
    measure = (
        "import resource, subprocess, sys; "
        "subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL, check=True); "
        "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
    )
    return int(finish(baton.spawn([sys.executable, "-c", measure, "baton", "tokenize", file])).stdout) << 10


def test_memory_follows_neither_a_row_group_nor_a_binary_column(baton, tmp_path):
    def write(name, size):
        texts = pa.array([f"{i:{size}}" for i in range(40_000)])
        table = pa.table({"audio": texts.cast(pa.binary()), "html": texts, "text": ["a"] * 40_000})
        pq.write_table(table, tmp_path / name, compression="none")
        return peak_memory(baton, name)

    assert write("large.parquet", 4000) < write("small.parquet", 100) + (80 << 20)  # A column has 160 MB.


def test_a_bad_row_or_a_wrong_column_is_named(baton, tmp_path):
    pq.write_table(pa.table({"text": [*TEXTS, None]}), tmp_path / "a.parquet", row_group_size=256)
    assert "a.parquet, row 601: " in the_error(baton("tokenize", "a.parquet", status=2))
    ipc(tmp_path / "b.arrow", pa.table({"question": ["a"], "picture": [b"\xff"]}))
    error = the_error(baton("tokenize", "b.arrow", status=2))
    assert '"question", "picture"' in error and "data.text_field" in error


def test_a_damaged_table_says_what_to_do(baton, tmp_path):
    pq.write_table(TABLE, tmp_path / "a.parquet", compression="none", write_page_checksum=True)
    parquet = (tmp_path / "a.parquet").read_bytes()
    stream = ipc(tmp_path / "a.arrow", TABLE, pa.ipc.new_stream).read_bytes()
    cases = {
        "cut.parquet": parquet[:-20],
        "flipped.parquet": parquet.replace(b"row 300", b"row 301"),
        "between batches.arrow": stream[:-8],
        "joined.arrow": stream + stream,
        "cut.feather": ipc(tmp_path / "a.feather", TABLE).read_bytes()[:-1],
    }
    for name, content in cases.items():
        (tmp_path / name).write_bytes(content)
        error = the_error(baton("tokenize", name, status=2))
        assert f"{name} is truncated or damaged" in error and "download it again" in error


@pytest.mark.skipif(not THOROUGH, reason="it starts Baton 300 times; set BATON_THOROUGH=1")
def test_no_changed_byte_crashes_the_reader(baton, tmp_path):
    table = pa.table({"text": pa.array(TEXTS[:4]).dictionary_encode(), "turns": [CHATS[1]["messages"]] * 4})
    pq.write_table(table, tmp_path / "a.parquet", compression="none")
    files = [tmp_path / "a.parquet", ipc(tmp_path / "a.feather", table)]
    rng = random.Random(0)
    for file in [*files, ipc(tmp_path / "a.arrow", table, pa.ipc.new_stream)]:
        whole = file.read_bytes()
        for _ in range(100):
            content = bytearray(whole)
            for _ in range(3):
                content[rng.randrange(len(content))] = rng.choice([0, 1, 0x7F, 0xFF, rng.randrange(256)])
            file.write_bytes(content)
            result = baton("tokenize", file, status=None)
            assert result.returncode == 0 or (result.returncode == 2 and file.name in the_error(result))


def test_arrow_is_loaded_only_for_a_table_and_a_snapshot_has_its_own_module(baton, tmp_path, text_file):
    pq.write_table(TABLE, tmp_path / "a.parquet")
    assert "libarrow" not in baton("tokenize", text_file, env={"LD_DEBUG": "libs"}).stderr
    built = Path(shutil.which("baton")).resolve()
    script = "source scripts/common.sh; build=$0; snapshot_command"
    for file in (built, built.parents[1] / "lib/libbaton_tables.so"):
        (tmp_path / file.parent.name).mkdir()
        (tmp_path / file.parent.name / file.name).symlink_to(file)
    root = Path(__file__).resolve().parents[2]
    snapshot = subprocess.check_output(["bash", "-c", script, tmp_path], cwd=root, text=True).strip()
    env = {"PATH": f"{snapshot}:{os.environ['PATH']}"}
    loaded = baton("tokenize", "a.parquet", env=env | {"LD_DEBUG": "libs"}).stderr
    assert f"calling init: {snapshot}/libbaton_tables.so" in loaded

    Path(snapshot, "libbaton_tables.so").write_bytes(b"")
    assert "baton-train[tables]" in the_error(baton("tokenize", "a.parquet", env=env, status=2))


class Hub(BaseHTTPRequestHandler):
    """Serves the data set acme/set. A page of a listing has two files. A busy hub refuses one request."""

    COMMIT = "c0" * 20

    def do_GET(self):
        url = urlsplit(self.path)
        parts = [unquote(part) for part in url.path.split("/")]
        files = self.server.files
        if parts[1:6] == ["api", "datasets", "acme", "set", "tree"]:
            self.list(url, "/".join(parts[7:]), files)
        elif parts[1:5] == ["datasets", "acme", "set", "resolve"] and (name := "/".join(parts[6:])) in files:
            if self.command == "GET":
                self.server.downloads.append(name)
            tag = hashlib.sha1(files[name]).hexdigest()
            self.reply(200, files[name], {"X-Repo-Commit": self.COMMIT, "ETag": f'"{tag}"'})
        else:
            self.reply(404, b"", {"X-Error-Code": "EntryNotFound"})

    do_HEAD = do_GET

    def list(self, url, folder, files):
        if self.server.is_busy:
            self.server.is_busy = False
            return self.reply(429, b"", {"RateLimit": '"api";r=0;t=0'})
        first = int(parse_qs(url.query).get("cursor", ["0"])[0])
        names = sorted(name for name in files if name.startswith(folder))
        page = [{"type": "file", "path": name, "size": len(files[name]), "oid": "0" * 40} for name in names]
        link = f'<http://{self.headers["Host"]}{url.path}?recursive=true&cursor={first + 2}>; rel="next"'
        headers = {"Link": link} if first + 2 < len(names) else {}
        return self.reply(200, json.dumps(page[first : first + 2]).encode(), headers)

    def reply(self, status, body, headers):
        self.send_response(status)
        for name, value in (headers | {"Content-Length": len(body)}).items():
            self.send_header(name, str(value))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    def log_message(self, *_):
        pass


@pytest.fixture
def hub(monkeypatch):
    monkeypatch.setenv("no_proxy", "*")
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        server.files, server.downloads, server.is_busy = {}, [], False
        threading.Thread(target=server.serve_forever).start()
        yield server
        server.shutdown()


def test_a_hub_data_set_shares_the_cache_of_huggingface_hub(baton, tmp_path, hub):
    train = [f"default/train/{i:04}.parquet" for i in range(3)]
    for name, texts in zip(
        ["default/test/0000.parquet", *train], [["held"], TEXTS[:2], TEXTS[2:4], TEXTS[4:6]], strict=True
    ):
        pq.write_table(pa.table({"text": texts}), tmp_path / "part")
        hub.files[name] = (tmp_path / "part").read_bytes()
    endpoint, cache = f"http://127.0.0.1:{hub.server_port}", tmp_path / "hub"
    api = huggingface_hub.HfApi(endpoint, token=False)
    where = {"repo_type": "dataset", "revision": "refs/convert/parquet"}
    assert api.list_repo_files("acme/set", **where) == sorted(hub.files)
    api.hf_hub_download("acme/set", train[0], cache_dir=cache, **where)

    hub.is_busy = True
    env = {
        "HF_ENDPOINT": endpoint,
        "HF_HUB_CACHE": str(cache),
        "HF_HOME": str(tmp_path),
        "HF_HUB_OFFLINE": "0",
    }
    source = "hf://datasets/acme/set@refs/convert/parquet"
    expected = samples_of(baton, jsonl(tmp_path / "same.jsonl", [{"text": text} for text in TEXTS[:6]]))
    assert samples_of(baton, source, env) == expected
    assert hub.downloads == train and not hub.is_busy
    assert samples_of(baton, source, env | {"HF_HUB_OFFLINE": "1"}) == expected

    cached = api.hf_hub_download("acme/set", train[2], cache_dir=cache, local_files_only=True, **where)
    assert Path(cached).read_bytes() == hub.files[train[2]]
    assert huggingface_hub.scan_cache_dir(cache).warnings == []
