"""Hands a run's steps to the Weights & Biases client. Baton holds this text and runs it with `python3 -c`.

Each line of the standard input is JSON: first the settings, then `[samples, {tag: value}]` for every step
from the run's first, with "flush" now and then, and "end" unless the job is killed.
"""

import contextlib
import fcntl
import json
import math
import os
import secrets
import select
import signal
import sys
import threading
import traceback
from pathlib import Path
from typing import Any

SECONDS_TO_UPLOAD_AFTER_THE_JOB = 600


class Bookmark:
    """The id that the run has at Weights & Biases, and the last step handed over, kept from job to job."""

    def __init__(self, file: Path, project: list[str]) -> None:
        self.file, self.project = file, project
        try:
            kept = json.loads(file.read_text())
            self.id, self.samples = str(kept["id"]), int(kept["samples"])
            if kept.get("project", project) != project:
                self.samples = 0
        except (OSError, ValueError, KeyError, TypeError):
            self.id, self.samples = os.environ.get("WANDB_RUN_ID") or secrets.token_hex(6), 0

    def save(self) -> None:
        draft = self.file.with_suffix(".new")
        draft.write_text(json.dumps({"id": self.id, "samples": self.samples, "project": self.project}))
        draft.replace(self.file)


def relay(settings: dict[str, Any], folder: Path) -> None:
    try:
        import wandb
    except ImportError as error:
        sys.exit(f"bridge: {sys.executable}: {error}. Install wandb there, or set BATON_PYTHON")

    project = settings["project"] or os.environ.get("WANDB_PROJECT") or "baton"
    bookmark = Bookmark(folder / "wandb" / "bridge.json", [settings["team"], project])
    # Steps that are repeated after a kill have the same bits. Those after going back may not, and a history
    # cannot be cut, so they get a run of their own.
    if bookmark.samples > settings["samples"] and (settings["went_back"] or settings["samples"] == 0):
        bookmark.id, bookmark.samples = secrets.token_hex(6), 0
    bookmark.save()

    run = wandb.init(
        id=bookmark.id,
        resume="allow",
        project=project,
        group=settings["group"] or None,
        entity=settings["team"] or None,
        name=os.environ.get("WANDB_NAME") or folder.name,
        dir=os.environ.get("WANDB_DIR") or str(folder),
        config=json.loads(settings["config"]),
        allow_val_change=True,
    )
    if not run.offline and not run.disabled:
        bookmark.samples = run.step - 1  # The server knows what has arrived.

    message: Any = None
    for line in sys.stdin:
        if not line.endswith("\n") or (message := json.loads(line)) == "end":
            break
        if message == "flush":
            bookmark.save()
        elif message[0] > bookmark.samples and not run.disabled:
            values = {tag: math.nan if value is None else value for tag, value in message[1].items()}
            run.log(values, step=message[0], commit=True)
            bookmark.samples = message[0]
    bookmark.save()
    run.finish(exit_code=0 if message == "end" else 1)


def end_after_the_job() -> None:
    """A client that hangs would otherwise hold the lock for ever, and keep out every later job."""
    hang_up = select.poll()
    hang_up.register(sys.stdin, select.POLLHUP)
    hang_up.poll()
    signal.alarm(SECONDS_TO_UPLOAD_AFTER_THE_JOB)


def main() -> None:
    os.closerange(3, min(os.sysconf("SC_OPEN_MAX"), 1 << 16))  # MPI's, which this process may outlive.
    sys.path[:] = filter(None, sys.path)  # The working directory may well have a folder named wandb.
    threading.Thread(target=end_after_the_job, daemon=True).start()
    settings = json.loads(sys.stdin.readline())
    folder = Path(settings["folder"]).resolve()
    with open(folder / "wandb" / "bridge.lock", "w") as lock:
        with contextlib.suppress(OSError):  # Some network file systems have no locks.
            fcntl.lockf(lock, fcntl.LOCK_EX)  # A killed job's bridge may still be at work.
        relay(settings, folder)


if __name__ == "__main__":
    try:
        main()
    except Exception as error:
        traceback.print_exc()
        sys.exit("bridge: " + " ".join(str(error).split()))
