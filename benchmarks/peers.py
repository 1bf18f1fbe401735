"""Times training steps in PyTorch or DeepSpeed, and prints one line of JSON.

    peers.py WORKLOAD PEER fp32|bf16

`eager`, `compile` and `compile-blocks` are one process, and so is `transformers`, which is the peer for
fine-tuning. `ds-pipe`, `ds-zero1`, `torch-1f1b` and `ddp-compile` are two ranks, as torchrun starts them.
`matmul` times large square products instead. From the environment come DEVICE (cpu) and STEPS (3), the steps
to time after the first; with 0, a short step only fills the compilers' caches.
"""

# ruff: noqa: E402
import time

START = time.monotonic()  # Importing is part of the wait for the first step.

import dataclasses
import itertools
import json
import os
import resource
import statistics
import sys
from collections.abc import Callable
from typing import Any

import torch
from peer_model import Model, cross_entropy, make_layers
from torch import Tensor, distributed, nn
from workloads import WORKLOADS, FineTuning, Workload

Step = Callable[[], Any]


@dataclasses.dataclass
class Job:
    workload: Workload
    bf16: bool
    device: str
    ranks: int

    def batch(self, micro_batches: int = 1) -> tuple[Tensor, Tensor]:
        shape = (micro_batches * self.workload.micro_batch, self.workload.sequence)
        inputs, targets = torch.randint(self.workload.vocabulary, (2, *shape), device=self.device)
        return inputs, targets

    def autocast(self) -> Any:
        return torch.autocast(self.device, torch.bfloat16, enabled=self.bf16)

    def clock(self) -> float:
        """The time, once all work so far has ended."""
        if self.device == "cuda":
            torch.cuda.synchronize()
        if self.ranks > 1:
            distributed.barrier()
        return time.monotonic()


def optimizer_for(model: nn.Module) -> Any:
    return torch.optim.AdamW([p for p in model.parameters() if p.requires_grad], lr=1e-3, fused=True)


def update(model: nn.Module, optimizer: Any) -> None:
    nn.utils.clip_grad_norm_(model.parameters(), max_norm=1.0)
    optimizer.step()
    optimizer.zero_grad()


def pytorch(job: Job, compiled: bool = False, compiled_blocks: bool = False) -> Step:
    with torch.device(job.device):
        model = Model(job.workload)
    if compiled_blocks:
        model.compile_blocks()
    optimizer = optimizer_for(model)
    if job.ranks > 1:
        distributed.init_process_group("gloo")
        model = nn.parallel.DistributedDataParallel(model, gradient_as_bucket_view=True)
    loss_of = torch.compile(model) if compiled else model
    count = job.workload.micro_batches // job.ranks

    def step() -> None:
        for left in reversed(range(count)):
            model.require_backward_grad_sync = left == 0
            with job.autocast():
                loss = loss_of(*job.batch())
            (loss / count).backward()
        update(model, optimizer)

    return step


def fine_tune(job: Job) -> Step:
    from peft import LoraConfig, get_peft_model
    from transformers import AutoModelForCausalLM

    w = job.workload
    assert isinstance(w, FineTuning)
    model: Any = AutoModelForCausalLM.from_pretrained(w.model, dtype=torch.float32, use_cache=False)
    if w.lora_rank:
        model = get_peft_model(model, LoraConfig(r=w.lora_rank, target_modules="all-linear"))
    optimizer = optimizer_for(model.to(job.device).train())

    def step() -> None:
        for _ in range(w.micro_batches):
            ids, _ = job.batch()
            with job.autocast():
                loss = model(ids, labels=ids).loss
            (loss / w.micro_batches).backward()
        update(model, optimizer)

    return step


def pytorch_pipeline(job: Job) -> Step:
    from torch.distributed import pipelining

    distributed.init_process_group("gloo")
    w, first = job.workload, distributed.get_rank() == 0
    # The first stage takes the number of blocks that brings it closest to half of the work.
    blocks = min(range(w.layers + 1), key=lambda count: abs(2 * count * w.block_operations - w.operations))
    layers = make_layers(w)
    model = nn.Sequential(*(layers[: 1 + blocks] if first else layers[1 + blocks :]))
    stage = pipelining.PipelineStage(model, 0 if first else 1, 2, torch.device(job.device))
    schedule = pipelining.Schedule1F1B(stage, w.micro_batches, loss_fn=cross_entropy)
    optimizer = optimizer_for(model)

    def step() -> None:
        inputs, targets = job.batch(w.micro_batches)
        with job.autocast():
            if first:
                schedule.step(inputs)
            else:
                schedule.step(target=targets, return_outputs=False)
        update(model, optimizer)

    return step


def deepspeed_engine(job: Job, pipeline: bool) -> Any:
    import deepspeed

    deepspeed.init_distributed("gloo")
    w = job.workload
    model = deepspeed.PipelineModule(make_layers(w), 2, loss_fn=cross_entropy) if pipeline else Model(w)
    config = {
        "train_micro_batch_size_per_gpu": w.micro_batch,
        "train_batch_size": w.micro_batch * w.micro_batches,
        "gradient_clipping": 1.0,
        "bf16": {"enabled": job.bf16},
        "zero_optimization": {"stage": 0 if pipeline else 1},
        "steps_per_print": sys.maxsize,
    }
    return deepspeed.initialize(model=model, optimizer=optimizer_for(model), config=config)[0]


def deepspeed_pipeline(job: Job) -> Step:
    engine = deepspeed_engine(job, pipeline=True)
    return lambda: engine.train_batch(job.batch() for _ in itertools.count())


def deepspeed_zero(job: Job) -> Step:
    engine = deepspeed_engine(job, pipeline=False)

    def step() -> None:
        for _ in range(job.workload.micro_batches // job.ranks):
            engine.backward(engine(*job.batch()))
            engine.step()  # It updates after the last micro-batch only.

    return step


PEERS: dict[str, Callable[[Job], Step]] = {
    "eager": pytorch,
    "compile": lambda job: pytorch(job, compiled=True),
    "compile-blocks": lambda job: pytorch(job, compiled_blocks=True),
    "ddp-compile": lambda job: pytorch(job, compiled=True),
    "torch-1f1b": pytorch_pipeline,
    "ds-pipe": deepspeed_pipeline,
    "ds-zero1": deepspeed_zero,
    "transformers": fine_tune,
}


def seconds_of(job: Job, work: Step) -> float:
    start = job.clock()
    work()
    return job.clock() - start


def matmul_rate(job: Job) -> dict[str, Any]:
    """The best of PyTorch's matmul and, on a CPU, oneDNN's with its weights packed beforehand."""
    size = 8192 if job.device == "cuda" else 2048
    x = torch.randn(size, size, device=job.device, dtype=torch.bfloat16 if job.bf16 else torch.float32)
    products: list[Step] = [lambda: x @ x]
    if job.device == "cpu" and torch.backends.mkldnn.is_available():
        packed = torch.ops.mkldnn._reorder_linear_weight(x, size)
        products.append(lambda: torch.ops.mkldnn._linear_pointwise(x, packed, None, "none", [], ""))
    seconds = min(seconds_of(job, product) for product in products * 6)
    return {"matmul_gflops": 2e-9 * size**3 / seconds}


def peak_mib(job: Job) -> float:
    if job.device == "cuda":
        return float(torch.cuda.max_memory_allocated() / 2**20)
    total = torch.tensor(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**10)
    if job.ranks > 1:
        distributed.all_reduce(total)
    return float(total)


def train(job: Job, peer: str, steps: int) -> dict[str, Any]:
    if steps == 0:
        job.workload = dataclasses.replace(job.workload, micro_batches=2 * job.ranks)
    step = PEERS[peer](job)
    step()
    first_step = job.clock() - START
    if steps == 0:
        return {}
    median = statistics.median(seconds_of(job, step) for _ in range(steps))
    return {
        "tokens_per_s": job.workload.tokens_per_step / median,
        "first_step_s": first_step,
        "peak_mib": peak_mib(job),
    }


def main() -> None:
    if len(sys.argv) != 4 or sys.argv[1] not in WORKLOADS or sys.argv[2] not in [*PEERS, "matmul"]:
        sys.exit(__doc__)
    workload, peer, precision = sys.argv[1:]
    ranks = int(os.environ.get("WORLD_SIZE", "1"))
    job = Job(WORKLOADS[workload], precision == "bf16", os.environ.get("DEVICE", "cpu"), ranks)
    torch.manual_seed(0)
    figures = matmul_rate(job) if peer == "matmul" else train(job, peer, int(os.environ.get("STEPS", "3")))
    if job.device == "cuda":
        figures["device"] = torch.cuda.get_device_name()
    if os.environ.get("RANK", "0") == "0":
        print(json.dumps({"workload": workload, "peer": peer, "precision": precision, **figures}))


if __name__ == "__main__":
    main()
