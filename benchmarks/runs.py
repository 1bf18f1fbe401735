"""Starts one run of Baton or of a peer, and gives its figures under the same names."""

import dataclasses
import json
import os
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import blas
from workloads import WORKLOADS

PEER_RANKS = {
    "eager": 1,
    "compile": 1,
    "ds-pipe": 2,
    "ds-zero1": 2,
    "torch-1f1b": 2,
    "ddp-compile": 2,
    "transformers": 1,
}

# Baton's layouts: the ranks, and all that is changed from its defaults.
LAYOUTS: dict[str, tuple[int, dict[str, Any]]] = {
    "one-rank": (1, {}),
    "replicas": (2, {"zero_optimization": {"stage": 1}}),
    "stages-1f1b": (2, {"pipeline": {"stages": 2}}),
    "stages-auto": (2, {"pipeline": {"stages": 2, "schedule": "auto"}}),
}

# With these, glibc keeps what PyTorch frees. That saves it many page faults, and raises its peak.
KEEP_MEMORY = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(2**34)}
TIMEOUT_SECONDS = 1800


@dataclasses.dataclass(frozen=True)
class Run:
    workload: str
    precision: str
    name: str  # A peer, a layout, or "matmul".
    # "speed"; "cache", to compile; "memory", with the default allocator; "base", "batch", "length", to scale.
    purpose: str = "speed"
    round: int = 1


class RunFailed(Exception):
    pass


def last_json(command: list[str], environments: list[dict[str, str]]) -> dict[str, Any]:
    """Runs the command once in each environment, side by side, and reads the last line of JSON."""
    with tempfile.TemporaryFile("a+", errors="replace") as log:
        ranks = [subprocess.Popen(command, env=env, stdout=log, stderr=log) for env in environments]
        deadline = time.monotonic() + TIMEOUT_SECONDS
        try:
            while None in (codes := [rank.poll() for rank in ranks]) and not any(codes):
                if time.monotonic() > deadline:
                    raise RunFailed(f"it did not end within {TIMEOUT_SECONDS} s")
                time.sleep(0.1)
        finally:
            for rank in ranks:
                rank.terminate()
                rank.wait()
        log.seek(0)
        lines = log.read().splitlines()
    results = [line for line in lines if line.startswith('{"')]
    if any(codes) or not results:
        raise RunFailed("\n".join([f"exit status {codes}", *lines[-15:]]))
    figures: dict[str, Any] = json.loads(results[-1])
    return figures


def has_bf16() -> bool:
    return "avx512_bf16" in Path("/proc/cpuinfo").read_text()


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])


def run_peer(run: Run, script: Path, device: str, cores: int, steps: int) -> dict[str, Any]:
    ranks = PEER_RANKS.get(run.name, 1)
    env = {name: value for name, value in os.environ.items() if name not in KEEP_MEMORY}
    env |= {"DEVICE": device, "STEPS": str(steps), "OMP_NUM_THREADS": str(max(1, cores // ranks))}
    if run.purpose == "speed":
        env |= KEEP_MEMORY
    library = {"blas": blas.fastest()} if device == "cpu" else {}
    env |= blas.environment(library.get("blas", "mkl"))
    environments = [env]
    if ranks > 1:
        env |= {"DS_ACCELERATOR": "cpu", "GLOO_SOCKET_IFNAME": "lo", "MASTER_ADDR": "127.0.0.1"}
        env |= {"MASTER_PORT": str(free_port()), "WORLD_SIZE": str(ranks), "LOCAL_WORLD_SIZE": str(ranks)}
        environments = [env | {"RANK": str(rank), "LOCAL_RANK": str(rank)} for rank in range(ranks)]
    command = [sys.executable, str(script), run.workload, run.name, run.precision]
    return last_json(command, environments) | library


def run_baton(run: Run, device: str, cores: int, steps: int) -> dict[str, Any]:
    workload = WORKLOADS[run.workload]
    if run.purpose == "batch":
        workload = dataclasses.replace(workload, micro_batches=10 * workload.micro_batches)
    if run.purpose == "length":
        workload = dataclasses.replace(workload, sequence=4 * workload.sequence)
    ranks, layout = LAYOUTS[run.name]
    config = workload.baton_config() | layout
    config |= {
        "device": device,
        "threads": max(1, cores // ranks),
        "bf16": {"enabled": run.precision == "bf16"},
    }
    with tempfile.NamedTemporaryFile("w", suffix=".json") as file:
        json.dump(config, file)
        file.flush()
        command = ["baton", "bench", file.name, "--json", "--steps", str(steps)]
        result = last_json(
            ["mpirun", "-np", str(ranks), *command] if ranks > 1 else command, [dict(os.environ)]
        )
    resident, tensors = (
        sum(rank[key] for rank in result["ranks"]) / 2**20
        for key in ("peak_resident_bytes", "peak_tensor_bytes")
    )
    return {
        "tokens_per_s": result["tokens_per_second"],
        "first_step_s": result["first_step_seconds"],
        "peak_mib": tensors if device == "cuda" else resident,
        "tensors_mib": tensors,
        **{key: result[key] for key in ("matmul_gflops", "layout", "device")},
    }
