"""Baton's speed and memory, beside those of the same model and step in PyTorch."""

import json
from functools import partial
from typing import Any

from workloads import WORKLOADS

from gpu_check.report import Checks, Failed, Finding, Skipped
from gpu_check.workspace import BUNDLE, Workspace

# Dense bf16 TFLOP/s from NVIDIA's data sheets. The first name that a GPU's contains counts.
PEAK_TFLOPS = {"H100 PCIe": 756, "H100 NVL": 835, "H200 NVL": 835, "H100": 989, "H200": 989, "A100": 312}

PEERS = {"PyTorch eager": "eager", "torch.compile": "compile-blocks"}
MOST_OVER_PLAN = 1.1


class Measurement:
    """Of one workload."""

    def __init__(self, workspace: Workspace, workload: str) -> None:
        self.workspace = workspace
        self.workload = workload
        self.batons_rate = 0.0

    @property
    def precision(self) -> str:
        return "bf16" if self.workspace.on_gpu and self.workspace.gpus[0]["bf16"] else "fp32"

    def describe_rate(self, tokens_per_second: float) -> tuple[str, dict[str, Any]]:
        tflops = tokens_per_second * WORKLOADS[self.workload].operations / 1e12
        name = self.workspace.gpus[0]["name"] if self.workspace.on_gpu else ""
        share = next((tflops / peak for model, peak in PEAK_TFLOPS.items() if model in name), None)
        text = f"{tokens_per_second:,.0f} tokens/s in {self.precision}, {tflops:.3g} TFLOP/s"
        text += f", {share:.1%} of the peak" if share else ""
        return text, {"tokens_per_second": tokens_per_second, "tflops": tflops, "share_of_peak": share}

    def baton(self, deterministic: bool = True) -> Finding:
        config = WORKLOADS[self.workload].baton_config() | {"bf16": {"enabled": self.precision == "bf16"}}
        path = self.workspace.write_config(self.workload, config | {"deterministic": deterministic})
        try:
            result = self.workspace.run(["baton", "bench", path, "--by-kernel", "--json"])
        except Failed as failure:
            if "warning: the plan needs" in str(failure):
                raise Skipped("the model does not fit this GPU, as the plan said") from failure
            raise
        record = json.loads(result.stdout)
        if deterministic:
            self.batons_rate = record["tokens_per_second"]
        peak, planned = (record["ranks"][0][f"{kind}_tensor_bytes"] for kind in ["peak", "planned"])
        detail, figures = self.describe_rate(record["tokens_per_second"])
        detail += f", {record['matmul_share']:.0%} of the measured matmul rate"
        detail += f"; a peak of {peak / 2**20:,.0f} MiB, {peak / planned:.0%} of the plan"
        total = sum(record["kernel_seconds"].values())
        rows = [f"{1e3 * s:9.1f} ms {s / total:6.1%}  {name}" for name, s in record["kernel_seconds"].items()]
        output = "\n".join([*rows, *result.stderr.splitlines()])
        if peak > MOST_OVER_PLAN * planned:
            raise Failed(f"{detail}\n{output}")
        figures |= {key: record[key] for key in ["matmul_share", "kernel_seconds"]}
        return Finding(detail, figures | {"peak_bytes": peak, "planned_bytes": planned}, output)

    def peer(self, peer: str) -> Finding:
        environment = {
            "DEVICE": self.workspace.device,
            "TORCHINDUCTOR_CACHE_DIR": str(self.workspace.folder / "inductor"),
        }
        try:
            record = self.workspace.python(
                BUNDLE / "peers.py", self.workload, peer, self.precision, environment=environment
            )
        except Failed as failure:
            raise Skipped(f"PyTorch gave no figure: {failure}") from failure
        detail, figures = self.describe_rate(record["tokens_per_s"])
        detail += f"; a peak of {record['peak_mib']:,.0f} MiB" + (
            "" if self.workspace.on_gpu else " resident"
        )
        if self.batons_rate:
            detail += f"; Baton is {self.batons_rate / record['tokens_per_s']:.2f} times as fast"
        return Finding(detail, figures | {"peak_bytes": round(record["peak_mib"] * 2**20)})


def checks(workspace: Workspace) -> Checks:
    """Baton comes first and the compiler last, in case time runs out."""
    workloads = ["pythia-410m", "pythia-1.4b"] if workspace.on_gpu else ["bytes-6m"]
    measurements = [Measurement(workspace, workload) for workload in workloads]
    found: Checks = {f"{m.workload} in Baton": m.baton for m in measurements}
    if workspace.on_gpu:  # This takes other attention kernels, which nothing else in the check runs.
        found[f"{workloads[0]} in Baton, not deterministic"] = partial(
            measurements[0].baton, deterministic=False
        )
    for name, peer in PEERS.items():
        found |= {f"{m.workload} in {name}": partial(m.peer, peer) for m in measurements}
    return found
