"""Muon against plain PyTorch and torch.optim.Muon, and on every layout."""

import json
import math

import pytest
import torch
from harness import THOROUGH, the_error
from reference_model import loss_of
from test_updates import MODEL, TEXT, distance, rows, sgd, train

MUON = {
    "optimizer": {"type": "Muon", "params": {"lr": 3e-3, "muon_lr": 0.01, "weight_decay": 0.1}},
    "model.num_layers": 3,
    "model.hidden_size": 64,  # So that ZeRO cuts through matrices.
    "gradient_groups": 6,
}
GATED = {"model.activation": "swiglu", "model.num_kv_heads": 2, "model.intermediate_size": 96}
MOE = GATED | {"model.moe.num_experts": 4, "model.num_layers": 2, "gradient_groups": 2}
ADAMW = {"optimizer": {"type": "AdamW"}}
STRICT = {"transport": "mpi_strict"}


def zero(stage):
    return {"zero_optimization.stage": stage}


def orthogonalized(x, steps=5, adjust_lr_fn="original"):
    height, width = x.shape
    x = x / x.norm().clamp(min=1e-7)
    for _ in range(steps):
        a = x @ x.T
        x = 3.4445 * x + (-4.7750 * a + 2.0315 * a @ a) @ x
    original = adjust_lr_fn == "original"
    return x * (math.sqrt(max(1, height / width)) if original else 0.2 * math.sqrt(max(height, width)))


class PlainMuon(torch.optim.Optimizer):
    def __init__(self, matrices, lr, weight_decay, momentum=0.95, nesterov=True, ns_steps=5, **scale):
        super().__init__(matrices, {})
        self.options = lr, weight_decay, momentum, nesterov, ns_steps, scale

    @torch.no_grad()
    def step(self):
        lr, weight_decay, momentum, nesterov, ns_steps, scale = self.options
        for w in self.param_groups[0]["params"]:
            m = self.state[w]["m"] = momentum * self.state[w].get("m", 0) + w.grad
            direction = w.grad + momentum * m if nesterov else m
            w -= lr * (weight_decay * w + orthogonalized(direction, ns_steps, **scale))


def is_matrix(name, tensor):
    return name.startswith("blocks.") and name.endswith(".weight") and tensor.dim() > 1


def five_steps(initial, muon, options):
    """In fp32, with Q, K and V as parameters of their own."""
    parts = {
        name: [part.clone().requires_grad_() for part in t.chunk(3 if name.endswith("qkv.weight") else 1)]
        for name, t in initial.items()
    }
    matrices = [part for name, t in initial.items() if is_matrix(name, t) for part in parts[name]]
    others = [
        {"params": parts[name], "weight_decay": 0.1 * (t.dim() > 1)}
        for name, t in initial.items()
        if not is_matrix(name, t)
    ]
    optimizers = [
        muon(matrices, lr=0.01, weight_decay=0.1, **options),
        torch.optim.AdamW(others, lr=2e-3, betas=(0.8, 0.95), eps=1e-5),
    ]
    for _ in range(5):
        loss_of(
            {name: torch.cat(p) for name, p in parts.items()}, MODEL, *rows(list(TEXT.encode()))
        ).backward()
        torch.nn.utils.clip_grad_norm_([part for p in parts.values() for part in p], 0.8)
        for optimizer in optimizers:
            optimizer.step()
            optimizer.zero_grad()
    return {name: torch.cat(p).detach() for name, p in parts.items()}


@pytest.fixture(scope="module")
def initial(shared_baton):
    return train(shared_baton, "initial", sgd(0)).tensors()


@pytest.mark.parametrize(
    "options",
    [{}, {"momentum": 0.8, "nesterov": False, "ns_steps": 4, "adjust_lr_fn": "match_rms_adamw"}],
    ids=["defaults", "others"],
)
def test_five_steps_match_plain_pytorch_and_are_close_to_torchs_muon(baton, initial, options):
    rates = {"muon_lr": 0.01, "adam_lr": 2e-3, "weight_decay": 0.1, "betas": [0.8, 0.95], "eps": 1e-5}
    optimizer = {"type": "Muon", "params": rates | options}
    after = train(baton, "run", optimizer, {"train_steps": 5, "gradient_clipping": 0.8}).tensors()

    plain, in_bf16 = (five_steps(initial, muon, options) for muon in (PlainMuon, torch.optim.Muon))
    for name, start in initial.items():
        assert (after[name] - plain[name]).abs().max() < 1e-5, name
        state = {key.split(".")[1] for key in after if key.endswith(f".{name}")}
        assert state == ({"momentum_buffer"} if is_matrix(name, start) else {"exp_avg", "exp_avg_sq"})
        if is_matrix(name, start):
            assert distance(after[name], in_bf16[name]) < 0.2 * distance(start, in_bf16[name]), name


@pytest.mark.parametrize(
    ("ranks", "layout"),
    [(1, {}), (4, {"tensor_parallel.size": 2, "expert_parallel.size": 2} | zero(1) | STRICT)],
)
def test_each_section_and_each_expert_is_a_matrix_of_its_own(trained, ranks, layout):
    """After one step, the momentum is a multiple of the gradient."""
    one_step = MOE | {"train_steps": 1, "optimizer.params.weight_decay": 0}
    before = trained(MUON | one_step | {"optimizer.params.muon_lr": 0}).tensors()
    after = trained(MUON | one_step | layout, ranks).tensors()
    sections = {"qkv": [64, 32, 32], "out": [64], "up": [96, 96], "down": [64], "router": [4]}
    names = [name for name, t in before.items() if is_matrix(name, t)]
    assert len(names) == 2 * len(sections)
    for name in names:
        momentum = after[f"optimizer.momentum_buffer.{name}"].double()
        experts = momentum.view(-1, *momentum.shape[-2:])
        matrices = [m for expert in experts for m in expert.split(sections[name.split(".")[-2]])]
        step = 0.01 * torch.cat([orthogonalized(m) for m in matrices]).view_as(momentum)
        assert (before[name] - after[name] - step).abs().max() < 2e-6, name


def layouts():
    stages = {"pipeline.stages": 2}
    tensor, experts = {"tensor_parallel.size": 2}, MOE | {"expert_parallel.size": 2}
    freezing = {"freeze.alpha": 0.5, "freeze.interval": 2}
    yield {}, 1, 3, STRICT
    yield {}, 1, 4, stages | zero(3)
    yield {"bf16.enabled": True}, 1, 3, zero(2) | {"threads": 2}
    yield GATED | tensor, 2, 4, zero(1) | STRICT
    yield experts, 2, 4, stages | zero(1)
    yield freezing, 1, 2, stages | zero(1)
    if THOROUGH:
        for stage in range(4):
            yield {"fp16.enabled": True}, 1, 6, stages | zero(stage)
            yield MOE | tensor, 2, 4, zero(stage)
            yield experts | {"gradient_groups": 6}, 2, 6, zero(stage) | STRICT


@pytest.mark.parametrize(("fixed", "fewest", "ranks", "layout"), list(layouts()))
def test_every_layout_gives_the_same_bits(trained, fixed, fewest, ranks, layout):
    assert trained(MUON | fixed | layout, ranks).bits() == trained(MUON | fixed, fewest).bits()


def test_a_killed_run_resumes_on_another_layout_with_the_same_bits(baton, trained):
    process = baton.start("run", MUON | {"train_steps": 10**9, "checkpoint.interval": 2})
    try:
        baton.run("run").wait_for_step(7, process)
    finally:
        process.kill()
        process.communicate()
    longer = {"train_steps": len(baton.run("run").metrics()) + 2}
    resumed = baton.train("run", MUON | longer | zero(3), 2)
    assert "resuming from" in resumed.result.stdout
    assert resumed.bits() == trained(MUON | longer).bits()
    assert "init_from" in the_error(baton.train("run", longer | MUON | ADAMW, status=2).result)


def test_adapters_are_left_to_adamw(baton):
    lora = {"lora.r": 2, "train_steps": 2}
    run = baton.train("muon", lora | {"optimizer.type": "Muon"})
    assert "no hidden matrix" in run.result.stderr
    assert run.bits() == baton.train("adamw", lora).bits()


@pytest.mark.parametrize(
    "layout", [{}, zero(1), {"tensor_parallel.size": 2}], ids=["plain", "zero", "tensor"]
)
def test_the_plan_counts_the_memory_and_the_traffic(baton, layout):
    """The MLP is so wide, and the batch so small, that the peak comes while Muon works."""
    settings = MUON | layout | {"model.num_layers": 1, "model.intermediate_size": 4096, "model.seq_length": 4}
    settings |= {"train_steps": 2, "train_batch_size": 4, "gradient_groups": 2}
    planned = json.loads(baton("plan", "tiny.json", "--ranks", 2, "--json", settings=settings).stdout)[
        "ranks"
    ]
    peaks = baton.train("run", settings | {"eval_steps": 1}, 2).metrics()[-1]["peak_tensor_bytes"]
    assert max(peaks) == pytest.approx(planned[0]["peak_bytes"], rel=0.05)
    # A rank returns half of the matrices; or it sends a quarter of them and returns another.
    assert planned[0]["sent_bytes"]["muon"] == 4 * 64 * (4 * 64 + 2 * 4096) // 2


def test_deepspeeds_keys_are_read(baton):
    params = {"lr": 1e-3, "momentum": 0.9, "muon_lr": 0.02, "adam_lr": 3e-4, "ns_method": "gram"}
    settings = {"optimizer": {"type": "muon", "params": params}}
    settings |= {"zero_optimization.save_muon_momentum_buffer_in_memory": True}
    assert "ns_method" in baton("plan", "tiny.json", settings=settings).stderr


@pytest.mark.parametrize("key", ["muon_lr", "adam_lr", "ns_steps"])
def test_muons_keys_under_another_optimizer_are_named(baton, key):
    error = the_error(baton("plan", "tiny.json", settings={f"optimizer.params.{key}": 1}, status=2))
    assert key in error and "AdamW" in error and "optimizer.type" in error and "Muon" in error
