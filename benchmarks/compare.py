"""Runs Baton and its peers in alternating rounds, and prints the tables of docs/performance.md.

The first round runs everyone. Later ones run only those that can still decide a ratio. Each result is saved
as its run ends, and the same command goes on from there.
"""

import argparse
import os
import signal
import sys
import time
from collections.abc import Iterator
from pathlib import Path

from runs import LAYOUTS, PEER_RANKS, Run, RunFailed, has_bf16, run_baton, run_peer
from tables import TWO_STAGES, Results, report, speed
from workloads import CPU_WORKLOADS, WORKLOADS, FineTuning

HERE = Path(__file__).resolve().parent
CLOSE = 0.9  # Of the leader's speed: a runner-up within this runs again.


def physical_cores() -> int:
    siblings = "/sys/devices/system/cpu/cpu{}/topology/thread_siblings_list"
    files = [Path(siblings.format(cpu)) for cpu in os.sched_getaffinity(0)]
    return len({file.read_text() if file.exists() else file for file in files})


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser("benchmarks/compare", description=__doc__)
    add = parser.add_argument
    add(
        "--cuda",
        action="store_true",
        help="on one GPU: Pythia-410M and 1.4B in bf16, against eager and compile",
    )
    add("--workloads", nargs="+", choices=WORKLOADS)
    add(
        "--precisions",
        nargs="+",
        choices=["fp32", "bf16"],
        help="default: bf16 only with instructions for it",
    )
    add("--peers", nargs="*", choices=PEER_RANKS)
    add("--layouts", nargs="*", choices=LAYOUTS, help="Baton's")
    add(
        "--memory",
        nargs="*",
        choices=PEER_RANKS,
        help="peers to run with the default allocator too (ds-pipe and transformers)",
    )
    add("--scaling", nargs="*", choices=WORKLOADS, help="workloads to run at larger sizes too (the first)")
    add("--rounds", type=int, default=3, help="default: 3; 0 only fills the peers' compile caches")
    add("--everyone", action="store_true", help="run everyone in every round")
    add(
        "--steps",
        type=int,
        help="steps to time in each run (default: 1 or 2 by the workload's size; 5 on a GPU)",
    )
    add("--results", type=Path, default=Path("runs/comparison.jsonl"), help="default: %(default)s")
    add("--table", action="store_true", help="only print the saved results")
    add("--gpu-tflops", type=float, help="the GPU's peak, if it is not an A100, H100 or H200")
    add("--peers-script", type=Path, default=HERE / "peers.py", help="another script with its interface")
    options = parser.parse_args()
    if options.steps is not None and options.steps < 1:
        parser.error("--steps must be at least 1")
    if options.table and not options.results.exists():
        parser.error(f"there are no results in {options.results}")

    def default(name: str, on_cpu: list[str], on_gpu: list[str]) -> None:
        if getattr(options, name) is None:
            setattr(options, name, on_gpu if options.cuda else on_cpu)

    default("workloads", [*CPU_WORKLOADS, "smollm2-lora"], ["pythia-410m", "pythia-1.4b"])
    if "smollm2-lora" in options.workloads:
        options.workloads = list(dict.fromkeys([*options.workloads, "smollm2-nf4", "smollm2-full"]))
    default("precisions", ["fp32", "bf16"] if has_bf16() else ["fp32"], ["bf16"])
    default("peers", list(PEER_RANKS), ["eager", "compile"])
    default("layouts", list(LAYOUTS), ["one-rank"])
    default("memory", [peer for peer in ("ds-pipe", "transformers") if peer in options.peers], [])
    default("scaling", options.workloads[:1] if "stages-1f1b" in options.layouts else [], [])
    if options.cuda and any(PEER_RANKS[peer] > 1 for peer in options.peers + options.memory):
        parser.error("on a GPU, the peers are eager and compile")
    return options


def contenders(
    results: Results, workload: str, precision: str, names: list[str], pipelines: list[str]
) -> list[str]:
    """The leader, a close runner-up, and the best of the pipelines."""
    ranking = results.ranking(workload, precision, names)
    chosen = [r for r in ranking[:2] if speed(r) >= CLOSE * speed(ranking[0])]
    chosen += [r for r in ranking if r["name"] in pipelines][:1]
    return list(dict.fromkeys(r["name"] for r in chosen))


def alternate(first: list[str], second: list[str]) -> list[str]:
    """Spreads each list evenly over the whole."""
    places = [((i + 0.5) / len(names), name) for names in (first, second) for i, name in enumerate(names)]
    return [name for _, name in sorted(places)]


def planned_runs(options: argparse.Namespace, results: Results) -> Iterator[Run]:
    """Lazily, since a round depends on the results before it."""
    for number in range(1, options.rounds + 1):
        for precision in options.precisions:
            yield Run(options.workloads[0], precision, "matmul", round=number)
            for workload in options.workloads:
                layouts, peers = options.layouts, options.peers
                if number > 1 and not options.everyone and not options.cuda:
                    layouts = contenders(results, workload, precision, layouts, TWO_STAGES)
                    peers = contenders(results, workload, precision, peers, ["ds-pipe"])
                yield from (
                    Run(workload, precision, name, round=number) for name in alternate(layouts, peers)
                )
        for precision in options.precisions if number == 1 else []:
            yield from (
                Run(w, precision, peer, "memory") for w in options.workloads for peer in options.memory
            )
            for workload in options.scaling:
                yield from (
                    Run(workload, precision, "stages-1f1b", step) for step in ("base", "batch", "length")
                )


def applies(run: Run) -> bool:
    """Fine-tuning is timed in fp32, on one rank or on replicas, and transformers is its only peer."""
    workload = WORKLOADS[run.workload]
    if run.name == "matmul" or not isinstance(workload, FineTuning):
        return run.name != "transformers"
    peers = ["transformers"] if workload.base_dtype == "auto" else []
    return run.precision == "fp32" and run.name in ["one-rank", "replicas", *peers]


def steps_for(run: Run, options: argparse.Namespace) -> int:
    if run.purpose in ("memory", "batch", "length"):
        return 1
    workload = WORKLOADS[run.workload]
    return int(
        options.steps
        or (5 if options.cuda else 2 if workload.operations * workload.tokens_per_step < 1e12 else 1)
    )


def fill_caches(options: argparse.Namespace, results: Results, device: str, cores: int) -> None:
    """So that no later run waits for a compiler. DeepSpeed's one extension is the same for every model."""
    runs = [Run("tiny", "fp32", peer, "cache") for peer in options.peers if peer.startswith("ds-")][:1]
    runs += [
        Run(workload, precision, peer, "cache")
        for precision in options.precisions
        for workload in options.workloads
        for peer in options.peers
        if peer.endswith("compile")
    ]
    for run in filter(applies, runs):
        if not results.where(**vars(run)):
            measure(run, results, HERE / "peers.py", device, cores, steps=0)


def measure(run: Run, results: Results, script: Path, device: str, cores: int, steps: int) -> None:
    start = time.monotonic()
    try:
        figures = (
            run_baton(run, device, cores, steps)
            if run.name in LAYOUTS
            else run_peer(run, script, device, cores, steps)
        )
        outcome = f"{speed(figures):,.0f} tokens/s" if "tokens_per_s" in figures else "done"
    except RunFailed as failure:
        figures, outcome = {"error": str(failure)}, f"failed: {failure}"
    results.add(run, figures)
    what = f"round {run.round}" if run.purpose == "speed" else run.purpose
    seconds = time.monotonic() - start
    print(f"{what}, {run.workload} {run.precision}, {run.name} ({seconds:.0f} s): {outcome}", file=sys.stderr)


def main() -> int:
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))  # So that the run in progress is ended too.
    options = parse_options()
    results = Results(options.results)
    earlier = len(results.records)
    if not options.table:
        if earlier > 0:
            print(f"Going on from {options.results}; delete it to start afresh.", file=sys.stderr)
        device, cores = "cuda" if options.cuda else "cpu", physical_cores()
        if options.rounds == 0:
            fill_caches(options, results, device, cores)
        for run in filter(applies, planned_runs(options, results)):
            script = HERE / "peers.py" if run.name == "matmul" else options.peers_script
            if not results.where(**vars(run)):
                measure(run, results, script, device, cores, steps_for(run, options))
    print(report(results, options.gpu_tflops))
    return int(any("error" in record for record in results.records[earlier:]))


if __name__ == "__main__":
    sys.exit(main())
