"""One job on two hosts: network namespaces with names of their own, joined by one link that can be cut."""

import contextlib
import os
import shutil
import signal
import subprocess
import time
import uuid
from pathlib import Path

import pytest
from harness import finish, is_alive, the_error, wait_until

EXAMPLE = Path(__file__).parents[2] / "examples" / "cluster" / "mpirun.sh"
ADDRESSES = {"near": "192.0.2.1", "far": "192.0.2.2"}
TIMEOUT = 5

# Stands in for ssh: runs a command line on a host, with nothing of the caller's environment or session
# but the sanitizers' settings.
REMOTE_SHELL = """#!/bin/sh
case $1 in {near_address}) host=near ;; {far_address}) host=far ;; esac
shift
exec setsid --wait ip netns exec {prefix}-$host unshare --uts \\
  env -i PATH=/usr/bin:/bin HOME={folder}/$host \\
  ASAN_OPTIONS="$ASAN_OPTIONS" LSAN_OPTIONS="$LSAN_OPTIONS" UBSAN_OPTIONS="$UBSAN_OPTIONS" \\
  sh -c "hostname $host; $*"
"""


def ip(*arguments):
    return subprocess.run(["ip", *arguments], check=True, capture_output=True, text=True).stdout


class Hosts:
    """mpirun runs on `near`, with rank 0. Rank 1 is on `far`, which has a data cache of its own."""

    def __init__(self, baton, cleanup):
        self.baton = baton
        prefix = f"baton-{uuid.uuid4().hex[:8]}"
        self.spaces = {host: f"{prefix}-{host}" for host in ADDRESSES}
        for host, space in self.spaces.items():
            ip("netns", "add", space)
            cleanup.callback(self.remove, space)
            (baton.folder / host).mkdir()
        near, far = self.spaces.values()
        ip("-n", near, "link", "add", "wire", "type", "veth", "peer", "wire", "netns", far)
        for host, space in self.spaces.items():
            ip("-n", space, "address", "add", f"{ADDRESSES[host]}/24", "dev", "wire")
            ip("-n", space, "link", "set", "lo", "up")
            ip("-n", space, "link", "set", "wire", "up")

        self.shell = baton.folder / "remote-shell"
        addresses = {f"{host}_address": address for host, address in ADDRESSES.items()}
        self.shell.write_text(REMOTE_SHELL.format(prefix=prefix, folder=baton.folder, **addresses))
        self.shell.chmod(0o755)
        (baton.folder / "hostfile").write_text("".join(f"{a} slots=1\n" for a in ADDRESSES.values()))

    @staticmethod
    def processes_in(space):
        return [pid for pid in map(int, ip("netns", "pids", space).split()) if is_alive(pid)]

    def remove(self, space):
        for pid in self.processes_in(space):
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        ip("netns", "delete", space)

    def processes(self):
        return [pid for space in self.spaces.values() for pid in self.processes_in(space)]

    def set_link(self, state):
        """At the far end, so that the near host's packets vanish rather than fail at once."""
        ip("-n", self.spaces["far"], "link", "set", "wire", state)

    def start(self, name, settings, env=None):
        _, *arguments = self.baton.command("tiny.json", settings={"output_dir": name} | settings)
        on_near = ["ip", "netns", "exec", self.spaces["near"], "unshare", "--uts"]
        named = ["sh", "-c", 'hostname near; exec "$@"', "sh"]
        env = {"PRTE_MCA_plm_ssh_agent": str(self.shell), "NETWORK": "192.0.2.0/24"} | (env or {})
        return self.baton.spawn([*on_near, *named, EXAMPLE, "hostfile", *arguments], env)


@pytest.fixture
def hosts(baton):
    if os.geteuid() != 0:
        pytest.skip("making network namespaces needs root")
    if not shutil.which("ip"):
        pytest.skip("making network namespaces needs `ip`, from iproute2")
    with contextlib.ExitStack() as cleanup:
        try:
            made = Hosts(baton, cleanup)
        except subprocess.CalledProcessError as error:
            pytest.skip(f"network namespaces cannot be made here: {error.stderr.strip()}")
        yield made


def test_two_hosts_with_separate_caches_give_the_bits_of_one(baton, hosts):
    settings = {"zero_optimization.stage": 1}
    finish(hosts.start("two", settings))
    assert baton.run("two").bits() == baton.train("one", settings, ranks=2).bits()
    assert any((baton.folder / "far").rglob("*.tokens"))


def test_a_cut_link_ends_the_job_on_both_hosts_and_the_same_command_resumes(baton, hosts):
    endless = {"train_steps": 10**9, "pipeline.stages": 2, "checkpoint.interval": 2}
    settings = endless | {"timeout_seconds": TIMEOUT}
    run = baton.run("run")
    process = hosts.start("run", settings)
    run.wait_for_heartbeats(process)

    hosts.set_link("down")
    deadline = time.monotonic() + TIMEOUT + 10
    result = finish(process, status=None, timeout=TIMEOUT + 10)
    assert result.returncode not in (0, 75)
    assert "rank 1 (far, stage 1) has not answered" in the_error(result)
    wait_until(lambda: not hosts.processes(), timeout=deadline - time.monotonic())

    hosts.set_link("up")
    reached = len(run.metrics())
    process = hosts.start("run", settings)
    run.wait_for_step(reached + 2, process)
    (run.path / "STOP").touch()
    assert "resuming from" in finish(process, status=75).stdout
    clean = baton.train("clean", endless | {"stop.at_step": len(run.metrics())}, ranks=2)
    assert run.bits() == clean.bits()


def test_a_lost_node_ends_the_job_before_mpirun_can_exit_0(baton, hosts):
    # With these, mpirun gives up on a node in 9 to 10 s. With its defaults it takes 180 to 480 s.
    probes = {
        f"PRTE_MCA_oob_tcp_keepalive_{k}": v for k, v in {"time": "1", "intvl": "1", "probes": "9"}.items()
    }
    process = hosts.start("run", {"train_steps": 10**9, "pipeline.stages": 2, "timeout_seconds": 600}, probes)
    baton.run("run").wait_for_step(2, process)
    hosts.set_link("down")
    result = finish(process, status=None, timeout=60)
    assert result.returncode not in (0, 75)
    assert "has not answered for 6 s" in the_error(result)
