"""Training steps against autograd and torch.optim. The data is one batch, so its order cannot matter."""

import json
import math
import random

import pytest
import torch
from harness import TINY, the_error
from reference_model import logits_of, loss_of, weights_of

MODEL = TINY["model"] | {"num_layers": 2, "hidden_dropout": 0, "attention_dropout": 0}
LENGTH, SAMPLES = MODEL["seq_length"], 8
TEXT = "".join(random.Random(1).choices("abcdefghijklmnop \n", k=LENGTH * SAMPLES + 1))


def sgd(lr):
    return {"type": "SGD", "params": {"lr": lr}}


def train(baton, name, optimizer, settings=None, ranks=1):
    (baton.folder / "batch.txt").write_text(TEXT)
    config = TINY | {"model": MODEL, "data": {"train": "batch.txt"}, "optimizer": optimizer}
    config |= {"train_steps": 1, "train_batch_size": SAMPLES, "gradient_clipping": 0}
    (baton.folder / "one_batch.json").write_text(json.dumps(config))
    return baton.train(name, settings, ranks, config="one_batch.json")


def rows(tokens):
    samples = torch.tensor(tokens).unfold(0, LENGTH + 1, LENGTH)
    return samples[:, :-1], samples[:, 1:]


def text_loss(weights):
    return loss_of(weights, MODEL, *rows(list(TEXT.encode())))


def distance(a, b):
    return (a.double() - b.double()).norm().item()


@pytest.fixture(scope="module")
def initial(shared_baton):
    """The initial weights, tied and untied: a step at learning rate 0 leaves them as they are."""
    return {
        tied: train(shared_baton, f"initial-{tied}", sgd(0), {"model.tie_embeddings": tied}).tensors()
        for tied in (False, True)
    }


def assert_sgd_step(run, initial, loss_function):
    weights = weights_of(initial)
    loss = loss_function(weights)
    loss.backward()
    after = run.tensors()
    assert after.keys() == weights.keys()
    for name, weight in weights.items():
        assert distance(initial[name] - after[name], weight.grad) < 1e-4 * weight.grad.norm(), name
    norm = torch.cat([weight.grad.flatten() for weight in weights.values()]).norm()
    assert run.metrics()[0]["loss"] == pytest.approx(loss.item(), rel=1e-6)
    assert run.metrics()[0]["grad_norm"] == pytest.approx(norm.item(), rel=1e-5)


@pytest.mark.parametrize(
    ("stages", "replicas", "micro", "tied"),
    [(1, 1, 8, False), (1, 1, 1, True), (2, 1, 2, True), (1, 2, 4, False), (2, 2, 1, True), (2, 2, 2, False)],
)
def test_an_unclipped_sgd_step_matches_an_unsplit_model(baton, initial, stages, replicas, micro, tied):
    settings = {
        "pipeline.stages": stages,
        "train_micro_batch_size_per_gpu": micro,
        "model.tie_embeddings": tied,
    }
    assert_sgd_step(train(baton, "run", sgd(1), settings, stages * replicas), initial[tied], text_loss)


@pytest.mark.parametrize(("ranks", "micro"), [(1, 4), (2, 1)])
def test_every_counted_token_weighs_the_same(baton, initial, ranks, micro):
    """The four samples count 0, 1, 24 and 23 of their targets."""
    records = [(TEXT[:48], TEXT[48:73]), (TEXT[73:74], TEXT[74:97])]
    lines = [json.dumps({"prompt": prompt, "completion": completion}) for prompt, completion in records]
    (baton.folder / "pairs.jsonl").write_text("\n".join(lines))
    counted = [in_loss for pair in records for in_loss, part in enumerate(pair) for _ in part]
    inputs, targets = rows(list(TEXT[:97].encode()))
    targets = targets.masked_fill(rows(counted)[1] == 0, -100)
    assert (targets != -100).sum(1).tolist() == [0, 1, 24, 23]

    settings = {"data.train": "pairs.jsonl", "train_batch_size": 4, "train_micro_batch_size_per_gpu": micro}
    run = train(baton, "run", sgd(1), settings | {"data.packing": "stream"}, ranks)
    assert_sgd_step(run, initial[True], lambda weights: loss_of(weights, MODEL, inputs, targets))


@pytest.mark.parametrize(
    ("ranks", "settings"), [(1, {}), (1, {"kernels": "portable"}), (2, {"tensor_parallel.size": 2})]
)
def test_the_z_loss_is_in_the_gradient_of_relu2_and_not_in_the_log(baton, initial, ranks, settings):
    run = train(baton, "run", sgd(1), settings | {"z_loss": 0.05, "model.activation": "relu2"}, ranks)

    def objective(weights):
        inputs, targets = rows(list(TEXT.encode()))
        logits = logits_of(weights, MODEL | {"activation": "relu2"}, inputs).flatten(0, 1)
        penalty = 0.05 * logits.logsumexp(1).square().mean()
        return torch.nn.functional.cross_entropy(logits, targets.flatten()) + penalty - penalty.detach()

    assert_sgd_step(run, initial[True], objective)


def test_zero_init_leaves_a_uniform_prediction_and_the_other_weights_as_they_were(baton, initial):
    zeros = {"model.output_init_method": "zero", "model.head_init_method": "zero"}
    run = train(baton, "run", sgd(0), zeros | {"model.tie_embeddings": False})
    for name, weight in run.tensors().items():
        is_zero = name.endswith(("attention.out.weight", "mlp.down.weight", "output.weight"))
        assert torch.equal(weight, initial[False][name] * (not is_zero)), name
    assert run.metrics()[0]["loss"] == pytest.approx(math.log(len(run.tensors()["head.output.weight"])))


def test_the_first_matching_group_sets_a_tensors_rate_and_decay(baton, initial):
    groups = [
        {"match": "blocks.0.mlp.*", "lr_scale": 0},
        {"match": "blocks.*.mlp.*", "lr_scale": 0.5, "weight_decay": 0.2},
        {"match": "blocks.1.mlp.up.bias", "lr_scale": 9},
        {"match": "embedding.*", "weight_decay": 0},
    ]
    optimizer = {"type": "SGD", "params": {"lr": 1, "weight_decay": 0.1}, "groups": groups}
    run = train(baton, "run", optimizer)
    assert "optimizer.groups[2] has no effect" in run.result.stderr
    weights = weights_of(initial[True])
    text_loss(weights).backward()
    for name, after in run.tensors().items():
        w = weights[name]
        lr, decay = 1, 0.1 * (name.startswith("blocks") and w.dim() > 1)
        if ".mlp." in name:
            lr, decay = 0.5 * name.startswith("blocks.1"), 0.2
        assert distance(after, w - lr * (w.grad + decay * w)) < 1e-5, name


@pytest.mark.parametrize(
    ("command", "ranks", "group", "told"),
    [
        ("train", 2, {"match": "embedding"}, 'groups[0]: "embedding" matches none'),
        ("plan", 1, {"match": "head.norm.wieght"}, 'Did you mean "head.norm.weight"?'),
        ("plan", 1, {"match": "*", "lr": 1}, '"optimizer.groups[0].lr" is not a key'),
        ("plan", 1, {"match": "*", "lr_scale": -1}, '"optimizer.groups[0].lr_scale" must be'),
        ("plan", 1, {"lr_scale": 1}, 'has no "match"'),
    ],
)
def test_a_bad_group_is_named(baton, command, ranks, group, told):
    settings = {"optimizer.groups": [group], "output_dir": "run"}
    assert told in the_error(baton(command, "tiny.json", settings=settings, ranks=ranks, status=2))
    assert not (baton.folder / "run").exists()


class Lion(torch.optim.Optimizer):
    """Chen et al., 2023, algorithm 2, with the default betas of DeepSpeed's FusedLion."""

    def __init__(self, groups, lr, betas=(0.9, 0.999)):
        super().__init__(groups, {"lr": lr, "betas": betas})

    @torch.no_grad()
    def step(self):
        for group in self.param_groups:
            beta1, beta2 = group["betas"]
            for w in group["params"]:
                m = self.state[w].setdefault("m", torch.zeros_like(w))
                w -= group["lr"] * (torch.sign(beta1 * m + (1 - beta1) * w.grad) + group["weight_decay"] * w)
                m.lerp_(w.grad, 1 - beta2)


class Lamb(torch.optim.Optimizer):
    """The arithmetic of DeepSpeed's FusedLamb, which corrects the step size for bias and not the averages."""

    def __init__(self, groups, lr, eps):
        super().__init__(groups, {"lr": lr, "eps": eps})

    @torch.no_grad()
    def step(self):
        for group in self.param_groups:
            for w in group["params"]:
                t, m, v = self.state[w].get("all", (0, 0, 0))
                t, m, v = self.state[w]["all"] = t + 1, 0.9 * m + 0.1 * w.grad, 0.999 * v + 0.001 * w.grad**2
                r = m / (v.sqrt() + group["eps"]) + group["weight_decay"] * w
                correction = (1 - 0.999**t) ** 0.5 / (1 - 0.9**t)
                w -= group["lr"] * correction * ((w.norm() / r.norm()).clamp(0.01, 10) if w.any() else 1) * r


# An eps well above fp32's noise keeps gradients that are truly zero, like the key bias's, out of the result.
OPTIMIZERS = {
    "sgd-momentum": ("SGD", torch.optim.SGD, {"lr": 0.05, "momentum": 0.9, "dampening": 0.1}, {}),
    "sgd-nesterov": ("SGD", torch.optim.SGD, {"lr": 0.05, "momentum": 0.8, "nesterov": True}, {}),
    "adam": ("Adam", torch.optim.AdamW, {"lr": 1e-3, "betas": (0.8, 0.95), "eps": 1e-5}, {}),
    "adam-l2": ("Adam", torch.optim.Adam, {"lr": 1e-3, "eps": 1e-5}, {"adam_w_mode": False}),
    "adamw": ("AdamW", torch.optim.AdamW, {"lr": 1e-3, "eps": 1e-5}, {}),
    "rmsprop": ("RMSprop", torch.optim.RMSprop, {"lr": 2e-4, "eps": 1e-5}, {}),
    "rmsprop-all": (
        "RMSprop",
        torch.optim.RMSprop,
        {"lr": 1e-4, "eps": 1e-5, "momentum": 0.5, "centered": True},
        {},
    ),
    "adagrad": ("Adagrad", torch.optim.Adagrad, {"lr": 3e-3, "eps": 1e-5, "lr_decay": 0.05}, {}),
    "lion": ("Lion", Lion, {"lr": 2e-4}, {}),
    "lamb": ("Lamb", Lamb, {"lr": 1e-2, "eps": 1e-5}, {}),
}


@pytest.mark.parametrize("case", OPTIMIZERS)
def test_20_clipped_steps_match_the_reference_optimizer(baton, initial, case):
    name, reference, parameters, own = OPTIMIZERS[case]
    settings = {"train_steps": 20, "gradient_clipping": 0.8, "gradient_clipping_value": 0.02}
    run = train(baton, "run", {"type": name, "params": parameters | own | {"weight_decay": 0.1}}, settings)

    weights = weights_of(initial[True])
    groups = [
        {"params": [w for w in weights.values() if (w.dim() > 1) == decays], "weight_decay": 0.1 * decays}
        for decays in (False, True)
    ]
    optimizer = reference(groups, **parameters)
    for metrics in run.metrics():
        optimizer.zero_grad()
        loss = text_loss(weights)
        assert metrics["loss"] == pytest.approx(loss.item(), rel=1e-4)
        loss.backward()
        torch.nn.utils.clip_grad_norm_(weights.values(), 0.8)
        torch.nn.utils.clip_grad_value_(weights.values(), 0.02)
        optimizer.step()

    after = run.tensors()
    for key, weight in weights.items():
        if case == "lion" and key.endswith("qkv.bias"):
            continue  # The sign of a gradient that is truly zero is noise.
        tolerance = 2e-2 if case == "lion" else 1e-3
        assert distance(after[key], weight) < tolerance * distance(initial[True][key], weight), key


def test_fp16_clips_the_gradient_without_its_loss_scale(baton, initial):
    settings = {"fp16.enabled": True, "fp16.initial_scale_power": 8, "gradient_clipping": 0.25}
    run = train(baton, "run", sgd(1), settings)
    assert run.metrics()[0]["grad_norm"] > 0.25
    step = torch.tensor([distance(weight, initial[True][name]) for name, weight in run.tensors().items()])
    assert step.norm().item() == pytest.approx(0.25, rel=1e-4)


def test_bf16_error_does_not_grow_with_the_micro_batches(baton, initial):
    def error(count):
        settings = {"data.train": "synthetic", "train_batch_size": count, "train_micro_batch_size_per_gpu": 1}
        exact = train(baton, f"fp32-{count}", sgd(1), settings).tensors()
        rounded = train(baton, f"bf16-{count}", sgd(1), settings | {"bf16.enabled": True}).tensors()
        return max(
            distance(rounded[name], exact[name]) / distance(exact[name], initial[True][name])
            for name in exact
        )

    one, many = error(1), error(256)
    assert 0 < many < 1.5 * one < 0.1
