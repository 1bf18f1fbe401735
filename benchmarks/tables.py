"""The results of a comparison, kept as a line of JSON for each run, and the Markdown tables made of them."""

import dataclasses
import json
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from runs import LAYOUTS, PEER_RANKS, Run
from workloads import WORKLOADS

Record = dict[str, Any]
TWO_STAGES = [name for name in LAYOUTS if name.startswith("stages")]

# Dense bf16 TFLOP/s, from NVIDIA's data sheets. The first name that is part of the GPU's counts.
GPU_PEAKS = {"H100 PCIe": 756, "H100 NVL": 835, "H200 NVL": 835, "H100": 989, "H200": 989, "A100": 312}


class Results:
    def __init__(self, path: Path) -> None:
        self.path = path
        lines = path.read_text().splitlines() if path.exists() else []
        self.records: list[Record] = [json.loads(line) for line in lines if line.strip()]

    def add(self, run: Run, figures: Record) -> None:
        self.records.append(figures | dataclasses.asdict(run))
        self.path.parent.mkdir(parents=True, exist_ok=True)
        with self.path.open("a") as file:
            print(json.dumps(self.records[-1]), file=file)

    def where(self, **wanted: Any) -> list[Record]:
        """The runs that succeeded and have these values."""
        return [r for r in self.records if "error" not in r and all(r[k] == v for k, v in wanted.items())]

    def ranking(self, workload: str, precision: str, names: Iterable[str]) -> list[Record]:
        """Each one's best round, the fastest first."""
        rounds = (self.where(workload=workload, precision=precision, name=n, purpose="speed") for n in names)
        return sorted((max(runs, key=speed) for runs in rounds if runs), key=speed, reverse=True)

    def matmul_gflops(self, precision: str) -> float:
        return float(max(r.get("matmul_gflops", 0) for r in self.where(precision=precision)))

    def least(self, key: str, like: Record, **wanted: Any) -> float | None:
        same = {field: like[field] for field in ("workload", "precision", "name")}
        return min((float(r[key]) for r in self.where(**same, **wanted)), default=None)

    def peak_mib(self, best: Record) -> float | None:
        """With the default allocator."""
        return self.least("peak_mib", best, purpose="speed" if best["name"] in LAYOUTS else "memory")

    def cases(self) -> list[tuple[str, str]]:
        found = {
            (r["workload"], r["precision"]) for r in self.where(purpose="speed") if r["name"] != "matmul"
        }
        return [(w, p) for p in ("fp32", "bf16") for w in WORKLOADS if (w, p) in found]


def speed(record: Record) -> float:
    return float(record["tokens_per_s"])


def gflops(record: Record) -> float:
    return speed(record) * WORKLOADS[record["workload"]].operations / 1e9


def ratio(x: float | None, y: float | None, form: str) -> str:
    return format(x / y, form) if x and y else ""


def markdown(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    """Without the columns that are empty."""
    kept = [i for i in range(len(header)) if any(row[i] for row in rows)]
    lines = [header, ["---"] * len(header), *rows] if rows else []
    return "\n".join("| " + " | ".join(line[i] for i in kept) + " |" for line in lines)


def every_run(results: Results, gpu_tflops: float | None) -> str:
    rows = []
    for workload, precision in results.cases():
        for best in results.ranking(workload, precision, [*LAYOUTS, *PEER_RANKS]):
            peak = results.peak_mib(best)
            rounds = results.where(workload=workload, precision=precision, name=best["name"], purpose="speed")
            rows.append(
                [
                    f"`{workload}` {precision}",
                    f"**Baton** {best['name']}" if best["name"] in LAYOUTS else best["name"],
                    f"{speed(best):,.0f}",
                    ratio(gflops(best), results.matmul_gflops(precision), ".0%"),
                    ratio(gflops(best) / 1e3, gpu_tflops, ".0%"),
                    f"{peak:,.0f}" if peak else f"({best['peak_mib']:,.0f})",
                    f"{min(r['first_step_s'] for r in rounds):.1f}",
                    str(len(rounds)),
                ]
            )
    shares = ["Of the matmul rate", "Of the GPU's peak"]
    return markdown(["Workload", "Run", "Tokens/s", *shares, "Peak MiB", "First step, s", "Rounds"], rows)


def against_peers(results: Results) -> str:
    def first_step(ranking: list[Record]) -> float | None:
        return min((results.least("first_step_s", r, purpose="speed") or 0 for r in ranking), default=None)

    rows = []
    for workload, precision in results.cases():
        ours, peers, stages, pipe = (
            results.ranking(workload, precision, names)
            for names in (LAYOUTS, PEER_RANKS, TWO_STAGES, ["ds-pipe"])
        )
        if not ours or not peers:
            continue
        rate, piped = results.matmul_gflops(precision), bool(stages and pipe)
        rows.append(
            [
                f"`{workload}` {precision}",
                f"{speed(ours[0]) / speed(peers[0]):.2f} × {peers[0]['name']}",
                ratio(gflops(ours[0]), rate, ".0%"),
                ratio(speed(stages[0]), speed(pipe[0]), ".2f") if piped else "",
                ratio(results.peak_mib(stages[0]), results.peak_mib(pipe[0]), ".0%") if piped else "",
                ratio(first_step(ours[:1]), first_step(peers), ".0%"),
            ]
        )
    header = [
        "Workload",
        "Baton's best over the fastest peer",
        "Of the matmul rate",
        "Two stages over ds-pipe",
        "Two stages' memory, of ds-pipe's",
        "First step, of the quickest peer's",
    ]
    return markdown(header, rows)


def scaling(results: Results) -> str:
    rows = []
    for base in results.where(purpose="base"):
        for purpose, change in (("batch", "10 × the micro-batches"), ("length", "4 × the sequence")):
            for run in results.where(workload=base["workload"], precision=base["precision"], purpose=purpose):
                memory = [ratio(run[key], base[key], ".2f") for key in ("peak_mib", "tensors_mib")]
                case = f"`{base['workload']}` {base['precision']}"
                rows.append([case, change, ratio(speed(base), speed(run), ".2f"), *memory])
    return markdown(["Two stages, 1F1B", "Change", "Time per token, ×", "Peak memory, ×", "Tensors, ×"], rows)


def report(results: Results, gpu_tflops: float | None) -> str:
    devices = sorted({r["device"] for r in results.where() if "device" in r})
    known = (peak for name, peak in GPU_PEAKS.items() if any(name in device for device in devices))
    precisions = sorted({precision for _, precision in results.cases()})
    parts = [
        "\n".join(devices),
        "\n".join(f"Matmul rate in {p}: {results.matmul_gflops(p):,.0f} GFLOP/s" for p in precisions),
        "\n".join(sorted({f"The peers' BLAS: {r['blas']}" for r in results.where() if "blas" in r})),
        every_run(results, gpu_tflops or next(known, None)),
        "A peak in brackets is with the allocator set for speed, which raises it on a CPU.",
        against_peers(results),
        scaling(results),
        "\n".join(
            f"Failed: {r['name']} on {r['workload']} in {r['precision']}"
            for r in results.records
            if "error" in r
        ),
    ]
    return "\n\n".join(part for part in parts if part)
