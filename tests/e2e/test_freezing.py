"""Freezing changes what trains. Shrinking the pipeline, growing replicas and the cache change no bit."""

import json
import math
import random
from itertools import groupby

import pytest
import torch
from harness import THOROUGH, TINY, mishap, the_error
from reference_model import loss_of, weights_of

SCHEDULES = ["1f1b", "gpipe", "interleaved", "zero_bubble", "zero_bubble_v", "auto"]
PLAIN = {"freeze.elastic": False, "freeze.cache": False}
FOUR_STAGES = {"pipeline.stages": 4}


def text_of(samples, length):
    return "".join(random.Random(2).choices("abcdefghijklmnop \n", k=samples * length + 1))


@pytest.fixture(scope="module")
def freezing(shared_baton):
    """Epochs of 31 samples, so that they end within a step, and a sample may come twice in one."""
    data = shared_baton.folder / "short.txt"
    data.write_text(text_of(31, TINY["model"]["seq_length"]))
    return {
        "model.num_layers": 8,
        "data.train": str(data),
        "data.validation": str(data),
        "data.validation_fraction": 0,
        "train_steps": 18,
        "freeze.alpha": 1 / 3,
        "gradient_groups": 4,
    }


@pytest.fixture(scope="module")
def plain(shared_baton):
    """The bits of plain freezing on the fewest ranks."""
    known = {}

    def bits(settings, ranks=1):
        key = repr(settings)
        if key not in known:
            known[key] = shared_baton.train(f"plain{len(known)}", settings | PLAIN, ranks).bits()
        return known[key]

    return bits


def passed(run, *keys):
    """The values that the keys went through."""
    return [values for values, _ in groupby(tuple(m[key] for key in keys) for m in run.metrics())]


def hit_rates(run):
    return [m["cache_hit_rate"] for m in run.metrics() if "cache_hit_rate" in m]


@pytest.fixture(scope="module")
def elastic(shared_baton, freezing):
    settings = {k: v for k, v in freezing.items() if k != "gradient_groups"} | FOUR_STAGES
    return shared_baton.train("elastic", settings | {"checkpoint.interval": 3, "checkpoint.keep": 2}, ranks=4)


def test_a_pipeline_becomes_replicas_and_keeps_its_bits(elastic, freezing, plain):
    assert passed(elastic, "stages", "replicas") == [(4, 1), (2, 2), (1, 4)]
    assert json.loads((elastic.path / "config.json").read_text())["gradient_groups"] == 4
    assert 0 < sorted(hit_rates(elastic))[len(hit_rates(elastic)) // 2] < 1, "extended from an earlier depth"
    assert elastic.bits() == plain(freezing)
    assert elastic.saved() == ["global_step15", "global_step18"]


def test_the_plan_shows_the_phases_of_the_run(baton, elastic, freezing):
    ask = ("plan", "tiny.json", "--ranks", 4)
    settings = freezing | FOUR_STAGES | {"checkpoint.interval": 3}
    phases = json.loads(baton(*ask, "--json", settings=settings).stdout)["phases"]
    keys = ("frozen_layers", "stages", "replicas")
    assert [tuple(phase[key] for key in keys) for phase in phases] == passed(elastic, *keys)
    assert max(elastic.metrics()[-1]["peak_tensor_bytes"]) < 1.1 * phases[0]["peak_bytes"]
    assert "Phases of freezing" in baton(*ask, settings=settings).stdout


def test_a_run_killed_in_its_transitions_resumes_on_any_ranks(baton, elastic, freezing, plain):
    spill = baton.folder / "spill"
    spill.mkdir()
    settings = (
        freezing
        | FOUR_STAGES
        | {"checkpoint.interval": 2, "freeze.cache_limit": 40_000, "freeze.cache_disk_limit": "1MB"}
    )
    for stages in (2, 1):
        step = next(m["step"] for m in elastic.metrics() if m["stages"] == stages) - 1
        env = mishap(cue=f"After step {step}: freezing") | {"TMPDIR": str(spill)}
        killed = baton.train("run", settings, ranks=4, status=None, env=env)
        assert killed.result.returncode != 0 and killed.metrics()[-1]["step"] == step
    assert killed.metrics()[-1]["cache_disk_bytes"] > 0
    assert not list(spill.rglob("baton*"))

    baton.train("run", settings | {"pipeline.stages": 3, "stop.at_step": 14}, ranks=3)
    assert baton.train("run", settings, ranks=4).bits() == plain(freezing)


@pytest.mark.parametrize("index", range(48 if THOROUGH else 6))
def test_every_layout_gives_the_bits_of_plain_freezing(baton, freezing, plain, index):
    rng = random.Random(index)
    fixed = (
        freezing
        | [
            {},
            {"bf16.enabled": True, "model.parallel_residual": False, "model.tie_embeddings": False},
            {"freeze.rule": "gradient_norm", "freeze.interval": 2, "freeze.layers": 1},
        ][(index + index // 6) % 3]
    )
    stages, replicas = rng.choice([(2, 1), (3, 1), (2, 2), (4, 1)])
    layout = {
        "pipeline.stages": stages,
        "pipeline.schedule": SCHEDULES[index % 6],
        "pipeline.partition": rng.choice(["cost", "uniform", "memory", "parameters"]),
        "zero_optimization.stage": (index + 1) % 4,
        "activation_checkpointing.mode": rng.choice(["never", "always", "except_last"]),
        "activation_checkpointing.interval": rng.choice([1, 2]),
        "transport": rng.choice(["mpi", "mpi_strict"]),
    } | rng.choice([{}, {}, {"freeze.min_stages": stages}, {"freeze.elastic": False}])
    run = baton.train("run", fixed | layout, stages * replicas)
    assert run.bits() == plain(fixed), layout
    assert max(hit_rates(run)) > 0


@pytest.mark.parametrize(
    "division",
    [
        {"tensor_parallel.size": 2},
        {"expert_parallel.size": 2, "model.moe.num_experts": 4, "model.moe.interval": 4},
    ],
    ids=["tensor", "experts"],
)
def test_divided_layers_freeze_too(baton, freezing, plain, division):
    run = baton.train("run", freezing | division | {"pipeline.stages": 2}, ranks=4)
    assert run.bits() == plain(freezing | division, ranks=2)
    assert passed(run, "stages") == [(2,), (1,)] and max(hit_rates(run)) > 0
    assert ("cache stops after block 2" in run.result.stderr) == ("expert_parallel.size" in division)


@pytest.mark.parametrize("index", range(36 if THOROUGH else 4))
def test_a_sample_has_the_same_bits_in_any_row_and_company(baton, index):
    rng = random.Random(index)
    heads, length, micro = rng.choice([1, 3, 5]), rng.choice([7, 13, 37, 67]), rng.choice([3, 5, 7])
    model = {
        "type": ["gpt_neox", "gpt2", "llama"][index % 3],
        "num_layers": 3,
        "num_attention_heads": heads,
        "hidden_size": heads * rng.choice([10, 18, 34]),
        "intermediate_size": rng.choice([19, 71, 133]),
        "seq_length": length,
    } | ({"rotary_pct": 1} if index % 3 == 0 else {})
    (baton.folder / "odd.txt").write_text(text_of(23, length))
    config = {
        "model": model,
        "data": {"train": "odd.txt"},
        "train_epochs": 4,
        "train_batch_size": 2 * micro,
        "train_micro_batch_size_per_gpu": micro,
        "threads": rng.choice([1, 2]),
        "freeze": {"layers": 2},
    } | [{}, {"bf16": {"enabled": True}}, {"fp16": {"enabled": True}}, {}][index % 4]
    (baton.folder / "odd.json").write_text(json.dumps(config))
    cached = baton.train("cached", config="odd.json")
    assert hit_rates(cached)[-1] == 1, cached.result.stderr
    assert cached.bits() == baton.train("plain", {"freeze.cache": False}, config="odd.json").bits(), config


@pytest.mark.parametrize(
    ("alpha", "counts"), [(1 / 3, [4, 7, 9, 10, 11, 11, 12]), (1 / 2, [6, 9, 11, 12, 12, 12, 12])]
)
def test_the_frozen_counts_are_pipetransformers(baton, alpha, counts):
    (baton.folder / "two_steps.txt").write_text(text_of(24, TINY["model"]["seq_length"]))
    settings = {"data.train": "two_steps.txt", "data.validation_fraction": 0, "train_epochs": 8}
    run = baton.train("run", settings | {"model.num_layers": 12, "freeze.alpha": alpha})
    assert [m["frozen_layers"] for m in run.metrics()] == [n for n in [0, *counts] for _ in range(2)]


def test_the_gradient_rule_and_its_updates_match_pytorch(baton):
    model = TINY["model"] | {"hidden_dropout": 0, "attention_dropout": 0}
    length, blocks, steps = model["seq_length"], model["num_layers"], 8
    text = text_of(12, length)
    (baton.folder / "batch.txt").write_text(text)
    settings = {"data.train": "batch.txt", "data.validation_fraction": 0, "train_steps": steps}
    settings |= {"model.hidden_dropout": 0, "model.attention_dropout": 0, "optimizer.params.eps": 1e-4}
    weights = weights_of(baton.train("initial", settings | {"optimizer.params.lr": 0}).tensors())
    rule = {"freeze.alpha": 0.5, "freeze.interval": 2, "freeze.rule": "gradient_norm"}
    run = baton.train("run", settings | rule | {"pipeline.stages": 2}, ranks=2)

    groups = [{"params": [w], "weight_decay": 0.1 * (w.dim() > 1)} for w in weights.values()]
    optimizer = torch.optim.AdamW(groups, lr=3e-3, eps=1e-4)
    samples = torch.tensor(list(text.encode())).unfold(0, length + 1, length)
    of_block = [[w for name, w in weights.items() if name.startswith(f"blocks.{b}.")] for b in range(blocks)]
    frozen, norms = 0, torch.zeros(blocks)
    for logged in run.metrics():
        optimizer.zero_grad()
        loss = loss_of(weights, model, samples[:, :-1], samples[:, 1:])
        loss.backward()
        for b in range(frozen, blocks):
            norms[b] += torch.cat([w.grad.flatten() for w in of_block[b]]).norm()
        norm = torch.nn.utils.clip_grad_norm_(weights.values(), TINY["gradient_clipping"])
        optimizer.step()
        assert logged["frozen_layers"] == frozen
        assert (logged["loss"], logged["grad_norm"]) == pytest.approx((loss.item(), norm.item()), rel=1e-4)
        if logged["step"] % 2 == 0 and frozen < blocks:
            calmest = frozen + norms[frozen:].argmin().item()
            scheduled = math.ceil(blocks * (1 - 0.5 ** (logged["step"] // 2)))
            frozen = min(calmest + 1, frozen + math.ceil((blocks - frozen) / 2), scheduled)
            norms.zero_()
            for w in [weights["embedding.tokens.weight"], *sum(of_block[:frozen], [])]:
                w.requires_grad_(False)
    tensors = run.tensors()
    for name, weight in weights.items():
        assert torch.allclose(tensors[name].double(), weight, atol=1e-5), name


def test_frozen_layers_have_no_dropout_no_state_and_no_change(baton):
    source = baton.train("source", {"train_steps": 1}).tensors()
    settings = {
        "init_from": "source",
        "freeze.layers": 5,
        "bf16.enabled": True,
        "model.embedding_dropout": 0.1,
    }
    run = baton.train("run", settings | {"pipeline.stages": 2}, ranks=2)
    tensors = run.tensors()
    trained = {name for name in source if name.startswith("head.norm")}
    assert {n for n in weights_of(source) if not torch.equal(source[n], tensors[n])} == trained
    assert {n.split(".", 2)[2] for n in tensors if n.startswith("optimizer.")} == trained
    assert passed(run, "frozen_layers", "stages") == [(5, 2)]
    assert "cache is off" in run.result.stderr and "one epoch" in run.result.stderr

    no_dropout = {f"model.{site}_dropout": 0 for site in ("embedding", "hidden", "attention")}
    assert baton.train("calm", settings | no_dropout).bits() == run.bits()


@pytest.mark.parametrize(
    ("limits", "disk_fills", "notice"),
    [
        ({"freeze.cache_limit": 30_000, "freeze.cache_disk_limit": 70_000}, False, "cache is full"),
        ({"freeze.cache_limit": 30_000, "freeze.cache_disk_limit": "1MB"}, True, "No space left on device"),
        ({"freeze.cache_limit": 0, "freeze.cache_disk_limit": 0}, False, "cache is off: it has room for 0"),
    ],
    ids=["full", "disk", "none"],
)
def test_a_lack_of_room_only_slows_the_run(baton, freezing, plain, limits, disk_fills, notice):
    (baton.folder / "spill").mkdir()
    env = {"TMPDIR": str(baton.folder / "spill")} | (mishap(full_under="/spill/#") if disk_fills else {})
    run = baton.train("run", freezing | limits | {"pipeline.stages": 2}, ranks=2, env=env)
    assert run.result.stderr.count(notice) == 1, run.result.stderr
    assert run.bits() == plain(freezing)
    assert all(m.get("cache_memory_bytes", 0) <= 30_000 for m in run.metrics())
    assert all(m.get("cache_disk_bytes", 0) <= 80_000 for m in run.metrics())


def test_the_cache_is_off_where_it_could_change_bits(baton, freezing):
    for name, settings in [("portable", {"kernels": "portable"}), ("experts", {"model.moe.num_experts": 2})]:
        run = baton.train(name, freezing | settings | {"train_steps": 8})
        assert "cache is off" in run.result.stderr and name in run.result.stderr
        assert not hit_rates(run)


def test_a_resume_may_freeze_more_but_not_less(baton):
    baton.train("run", {"train_steps": 1})
    run = baton.train("run", {"train_steps": 2, "freeze.layers": 2})
    refused = baton.train("run", {"train_steps": 3}, status=2)
    assert "freeze.layers to 2" in the_error(refused.result)
    baton.train("run", {"freeze.alpha": 0.5, "freeze.interval": 3})
    assert [m["frozen_layers"] for m in run.metrics()] == [0, 2, 2, 3]


@pytest.mark.parametrize(("key", "value"), [("freeze.alpha", 0), ("freeze.alpha", 1), ("freeze.layers", 6)])
def test_a_bad_freeze_section_is_refused(baton, key, value):
    assert key in the_error(baton.train("run", {key: value}, status=2).result)
