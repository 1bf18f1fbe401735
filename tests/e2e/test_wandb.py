"""What arrives at a Weights & Biases server, through the real client."""

import os
import subprocess

import pytest
from wandb_server import WandbServer

LOSS = "Train/Samples/train_loss"
ENABLED = {"wandb.enabled": True}


@pytest.fixture
def servers():
    """The one that the client uses unless it is told otherwise, and a private one."""
    with WandbServer() as usual, WandbServer() as private:
        yield usual, private
        usual.shutdown()
        private.shutdown()


@pytest.fixture
def client(baton, servers):
    """The environment of a client that knows no server beyond loopback."""
    if "BATON_PYTHON" not in os.environ:
        pytest.skip("BATON_PYTHON is set by scripts/test")
    home = baton.folder / "home"
    home.mkdir()
    (home / "settings").write_text(f"[default]\nbase_url = {servers[0].url}\n")
    env = {f"WANDB_{kind}_DIR": str(home) for kind in ("CONFIG", "CACHE", "DATA")}
    return env | {"HOME": str(home), "WANDB_API_KEY": "0" * 40, "WANDB_ERROR_REPORTING": "false"}


def losses_at(server):
    return [[(row["_step"], row[LOSS]) for row in rows] for rows in server.histories.values()]


def losses_of(run):
    return [(m["samples"], m["loss"]) for m in run.metrics()]


def test_a_run_stays_on_its_own_server(baton, servers, client):
    usual, private = servers
    baton.train("run", ENABLED | {"wandb.host": private.url, "stop.at_step": 2}, env=client)
    run = baton.train("run", ENABLED, env=client)
    assert losses_at(private) == [losses_of(run)]
    assert usual.requests == 0


def test_the_offline_jobs_of_a_run_sync_to_its_whole_history(baton, servers, client):
    offline = client | {"WANDB_MODE": "offline"}
    baton.train("run", ENABLED | {"stop.at_step": 2}, env=offline)
    run = baton.train("run", ENABLED, env=offline)

    newest_first = sorted(run.path.glob("wandb/offline-run-*"), reverse=True)
    sync = [os.environ["BATON_PYTHON"], "-m", "wandb", "sync", *newest_first]
    subprocess.run(sync, cwd=run.path, env=os.environ | client, check=True, timeout=120)
    assert losses_at(servers[0]) == [losses_of(run)]


# The client gives up at once on the one status, and retries the other until it times out.
@pytest.mark.parametrize("status", [410, 409])
def test_a_deleted_run_is_started_again_with_the_whole_history(baton, servers, client, status):
    server = servers[0]
    server.deleted["first"] = status
    run = baton.train("run", ENABLED, env=client | {"WANDB_RUN_ID": "first", "WANDB_INIT_TIMEOUT": "5"})
    assert "warning" not in run.result.stderr
    assert losses_at(server) == [losses_of(run)]
