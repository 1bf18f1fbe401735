"""A run trains on the data and the ids that were meant, and keeps its URLs' secrets."""

import json
import shutil
import struct
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from harness import finish, the_error
from tokenizers import Tokenizer, models, pre_tokenizers, trainers


@contextmanager
def serving(answer):
    """A server on loopback. `answer(target)` gives a status, headers and a body."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            status, headers, body = answer(self.path)
            self.send_response(status)
            for name, value in (headers | {"Content-Length": len(body)}).items():
                self.send_header(name, str(value))
            self.end_headers()
            if self.command == "GET":
                self.wfile.write(body)

        do_HEAD = do_GET

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield f"127.0.0.1:{server.server_port}"
        server.shutdown()


def write_megatron(prefix, ids):
    header = b"MMIDIDX\0\0" + struct.pack("<QBQQ", 1, 8, 1, 2)
    prefix.with_suffix(".idx").write_bytes(header + struct.pack("<iqqq", len(ids), 0, 0, 1))
    prefix.with_suffix(".bin").write_bytes(struct.pack(f"<{len(ids)}H", *ids))


def write_bpe(path, text):
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    tokenizer.train_from_iterator([text], trainers.BpeTrainer(vocab_size=300, initial_alphabet=alphabet))
    tokenizer.save(str(path))


def manifest(run):
    return json.loads((run.checkpoints / run.saved()[-1] / "manifest.json").read_text())


@pytest.fixture(scope="module")
def pretrained(shared_baton, text_file):
    """The export of a model with a BPE tokenizer."""
    write_bpe(shared_baton.folder / "bpe.json", text_file.read_text())
    shared_baton.train("base", {"data.tokenizer": "bpe.json"})
    shared_baton("export", "base", "--out", "export")
    return shared_baton.folder / "export"


def test_a_signed_url_is_stored_nowhere_and_the_run_resumes(baton, text_file):
    valid = {"hunter2"}
    env = {"XDG_CACHE_HOME": str(baton.folder / "cache"), "no_proxy": "*"}

    def answer(target):
        return (200, {}, text_file.read_bytes()) if target.split("=")[1] in valid else (403, {}, b"")

    with serving(answer) as host:
        results = []
        for steps, secret in [(1, "hunter2"), (2, "hunter3")]:
            valid = {secret}
            settings = {"data.train": f"http://me:{secret}@{host}/a.txt?sig={secret}", "train_steps": steps}
            results.append(baton.train("run", settings, env=env).result)
    assert "data.train" not in results[-1].stderr
    results.append(baton("run/config.json", settings={"train_steps": 3}, env=env))
    assert "data.train" not in results[-1].stderr
    results.append(baton("report", "run"))
    results.append(baton.train("other", {"init_from": "https://me:hunter2@host/model"}, status=2).result)

    assert len(baton.run("run").metrics()) == 3
    assert not any("hunter" in result.stdout + result.stderr for result in results)
    for path in baton.folder.rglob("*"):
        assert "hunter" not in path.name and (path.is_dir() or b"hunter" not in path.read_bytes()), path


def test_a_tokenizer_that_cannot_be_the_models_is_refused(baton, pretrained, text_file):
    write_bpe(baton.folder / "other.json", text_file.read_text().upper())
    bare = shutil.copytree(pretrained, baton.folder / "bare", ignore=shutil.ignore_patterns("tokenizer*"))
    for command in [
        ("tiny.json", "--set", f"init_from={pretrained}", "--set", "data.tokenizer=bytes"),
        ("eval", pretrained, "--data", text_file, "--tokenizer", "other.json"),
        ("generate", pretrained, "--tokenizer", "bytes"),
        ("tiny.json", "--set", f"init_from={bare}", "--set", "data.tokenizer=words"),
    ]:
        assert "cannot be that of" in the_error(baton(*command, status=2))
    baton("generate", bare, "--tokenizer", pretrained, "--max-new-tokens", 1)


def test_ids_without_a_tokenizer_are_not_taken_for_bytes(baton, pretrained, text_file):
    write_megatron(baton.folder / "ids", [i * 7 % 300 for i in range(4000)])
    settings = {"data.train": "ids", "model.vocab_size": 300, "train_steps": 1}
    run = baton.train("run", settings)
    baton("export", "run", "--out", "export")
    assert not list(baton.folder.rglob("tokenizer*"))
    baton("export", "run", "--out", "export", "--tokenizer", pretrained)
    assert (baton.folder / "export" / "tokenizer.json").exists()
    assert "has no tokenizer" in the_error(baton("generate", "run", status=2))
    baton("eval", "run", "--data", "ids")

    mixed = baton.train("mixed", settings | {"data.train": ["ids", str(text_file)]}, status=2)
    assert "mixes text with token ids" in the_error(mixed.result)

    baton.train("run", settings | {"data.tokenizer": str(pretrained), "train_steps": 2})
    assert (run.checkpoints / "global_step2" / "tokenizer.json").exists()


def test_a_token_file_that_is_truncated_ends_the_run_with_its_name(baton):
    write_megatron(baton.folder / "ids", [i % 200 for i in range(40_000)])
    process = baton.start("run", {"data.train": "ids", "train_steps": 5000})
    baton.run("run").wait_for_step(1, process)
    (baton.folder / "ids.bin").write_bytes(b"")
    assert "ids.bin was overwritten or truncated" in the_error(finish(process, status=1))


def test_all_ranks_and_every_resume_keep_to_one_commit(baton, pretrained):
    first, pushed = "a" * 40, "b" * 40
    lookups = []

    def answer(target):
        revision, name = target.split("/")[-2:]
        if revision == "main":
            revision = pushed if lookups else first
            lookups.append(name)
        if not (pretrained / name).exists():
            return 404, {"X-Repo-Commit": revision}, b""
        return (
            200,
            {"X-Repo-Commit": revision},
            (pretrained / name).read_bytes() if revision == first else b"{}",
        )

    settings = {"init_from": "acme/tiny", "pipeline.stages": 2, "train_steps": 1}
    with serving(answer) as host:
        env = {"HF_ENDPOINT": f"http://{host}", "HF_HOME": str(baton.folder / "hf"), "no_proxy": "*"}
        env |= {"HF_HUB_OFFLINE": "0", "HF_HUB_CACHE": ""}
        baton.train("run", settings, ranks=2, env=env)
        run = baton.train("run", settings | {"pipeline.stages": 1, "train_steps": 2}, env=env)
    assert lookups == ["config.json"]
    assert manifest(run)["origin"]["hub_commit"] == first
