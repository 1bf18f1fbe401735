"""For each line of input, prints as JSON what TensorBoard or the W&B client reads from a folder."""

import functools
import json
import sys
from pathlib import Path


@functools.cache
def running_tensorboard(folder):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    return EventAccumulator(str(folder))


def tensorboard(folder):
    """By tag, [step, value] pairs: as a TensorBoard that stays open shows them, and as they are stored."""
    from tensorboard.backend.event_processing.event_file_loader import LegacyEventFileLoader

    events = running_tensorboard(folder).Reload()
    shown = {tag: [[e.step, e.value] for e in events.Scalars(tag)] for tag in events.Tags()["scalars"]}
    stored = {}
    for file in sorted(folder.glob("*tfevents*")):
        for event in LegacyEventFileLoader(str(file)).Load():
            for value in event.summary.value:
                stored.setdefault(value.tag, []).append([event.step, value.simple_value])
    times = [e.wall_time for e in events.Scalars("Train/Samples/train_loss")]
    return {"shown": shown, "stored": stored, "times": times}


def wandb(folder):
    """What each offline session would upload, oldest first."""
    from wandb.proto.wandb_internal_pb2 import Record
    from wandb.sdk.internal.datastore import DataStore

    sessions = []
    for file in sorted(folder.glob("offline-run-*/*.wandb"), key=lambda file: file.stat().st_mtime):
        store = DataStore()
        store.open_for_scan(str(file))
        session = {"history": []}
        while data := store.scan_data():
            record = Record.FromString(data)
            if record.HasField("run"):
                run = record.run
                session |= {
                    "id": run.run_id,
                    "project": run.project,
                    "group": run.run_group,
                    "team": run.entity,
                }
            if record.HasField("history"):
                items = record.history.item
                session["history"].append({i.key or i.nested_key[0]: json.loads(i.value_json) for i in items})
        sessions.append(session)
    return sessions


if __name__ == "__main__":
    read = {"tensorboard": tensorboard, "wandb": wandb}[sys.argv[1]]
    for _ in sys.stdin:
        print(json.dumps(read(Path(sys.argv[2]))), flush=True)
