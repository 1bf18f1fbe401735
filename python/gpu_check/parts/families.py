"""Three SGD steps of each model family, against the same steps in transformers."""

import importlib.util
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property, partial
from typing import Any

from gpu_check.report import Checks, Failed, Finding, Skipped
from gpu_check.workspace import BUNDLE, Workspace

BATCH, SEQ_LENGTH, STEPS, LEARNING_RATE = 4, 64, 3, 0.1

# Heads of 64, as real models have. With 256 ids and no tokenizer, a model reads bytes.
COMMON = {"vocab_size": 256, "bos_token_id": None, "eos_token_id": None, "pad_token_id": None}
SIZES = COMMON | {
    "num_hidden_layers": 2,
    "hidden_size": 128,
    "num_attention_heads": 2,
    "intermediate_size": 192,
}
GROUPED = SIZES | {"num_key_value_heads": 1, "head_dim": 64}
WINDOW = {"sliding_window": 24}
YARN = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 32}
LONGROPE = {"type": "longrope", "short_factor": [1.0] * 24, "long_factor": [3.0] * 24}
FAMILIES: dict[str, dict[str, Any]] = {
    "gpt_neox": SIZES,
    "gpt2": COMMON
    | {"n_layer": 2, "n_embd": 128, "n_head": 2, "resid_pdrop": 0, "embd_pdrop": 0, "attn_pdrop": 0},
    "llama": SIZES | {"num_key_value_heads": 1},
    "mixtral": SIZES | {"num_key_value_heads": 1, "num_local_experts": 4, "router_aux_loss_coef": 0.0},
    "mistral": GROUPED | WINDOW,
    "qwen2": GROUPED | {"max_position_embeddings": 128, "rope_scaling": YARN},
    "qwen3": GROUPED,
    "qwen3_moe": GROUPED
    | {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 64, "mlp_only_layers": [0]},
    "gemma2": GROUPED | WINDOW | {"attn_logit_softcapping": 2.0, "final_logit_softcapping": 3.0},
    "gemma3_text": GROUPED | WINDOW | {"layer_types": ["sliding_attention", "full_attention"]},
    "phi3": GROUPED
    | {"partial_rotary_factor": 0.75, "original_max_position_embeddings": 32, "rope_scaling": LONGROPE},
    "olmo2": GROUPED,
}

# fp32 is held to each weight. bf16 takes the fused attention, and is held to the steps' whole update. A
# token that rounding sends to another expert changes that by a few percent.
LARGEST_FP32_DIFFERENCE = 1e-5
LARGEST_BF16_SHARE = 0.1

FAMILIES_AT_ONCE = 4  # Starting Baton takes longer than these steps.


class Comparison:
    """Importing transformers is slow, so one process makes all the models and one compares them all."""

    def __init__(self, workspace: Workspace) -> None:
        self.workspace = workspace
        self.folder = workspace.folder / "families"
        self.precisions = ["fp32", "bf16"] if all(gpu["bf16"] for gpu in workspace.gpus) else ["fp32"]
        self.failures: dict[str, Failed] = {}

    def reference(self, action: str) -> Any:
        return self.workspace.python("-m", "gpu_check.reference", action, self.folder, self.workspace.device)

    def train(self, family: str, precision: str) -> None:
        run = self.folder / family / f"{precision}-run"
        config = {
            "init_from": str(self.folder / family / "start"),
            "model": {"seq_length": SEQ_LENGTH},
            "data": {"train": str(self.folder / "text.txt")},
            "output_dir": str(run),
            "train_steps": STEPS,
            "train_batch_size": BATCH,
            "train_micro_batch_size_per_gpu": BATCH // 2,
            "optimizer": {"type": "SGD", "params": {"lr": LEARNING_RATE}},
            "gradient_clipping": 0,
            "bf16": {"enabled": precision == "bf16"},
        }
        self.workspace.run(["baton", self.workspace.write_config(f"{family}-{precision}", config)])
        self.workspace.run(["baton", "export", run, "--out", run.with_name(precision), "--dtype", "fp32"])

    def train_in_each_precision(self, family: str) -> None:
        try:
            for precision in self.precisions:
                self.train(family, precision)
        except Failed as failure:
            self.failures[family] = failure

    @cached_property
    def differences(self) -> Any:
        """By family. The work is done only once, so a failure is kept for each family to report."""
        try:
            return self.train_and_compare()
        except Failed as failure:
            self.failures = dict.fromkeys(FAMILIES, failure) | self.failures
            return {}

    def train_and_compare(self) -> Any:
        self.folder.mkdir(exist_ok=True)
        # The text is one batch, so the order of its samples cannot matter.
        text = (BUNDLE / "text.txt").read_bytes().decode("ascii", errors="ignore")
        (self.folder / "text.txt").write_text(text[: BATCH * SEQ_LENGTH + 1])
        self.reference("make")
        with ThreadPoolExecutor(FAMILIES_AT_ONCE) as pool:
            list(pool.map(self.train_in_each_precision, FAMILIES))
        return self.reference("compare")

    def check(self, family: str) -> Finding:
        if importlib.util.find_spec("transformers") is None:
            raise Skipped("transformers is not installed")
        found = self.differences.get(family)
        if family in self.failures:
            raise self.failures[family]
        if "error" in found:
            raise Failed(f"transformers gave no result\n{found['error']}")
        difference, share = found["fp32"]["largest"], found.get("bf16", found["fp32"])["share_of_update"]
        detail = f"fp32 weights are within {difference:.1e}; "
        detail += f"the {self.precisions[-1]} update is within {share:.1%}"
        if not (difference <= LARGEST_FP32_DIFFERENCE and share <= LARGEST_BF16_SHARE):
            raise Failed(
                f"{detail}, where {LARGEST_FP32_DIFFERENCE} and {LARGEST_BF16_SHARE:.0%} are allowed"
            )
        return Finding(detail, found)


def checks(workspace: Workspace) -> Checks:
    comparison = Comparison(workspace)
    return {family: partial(comparison.check, family) for family in FAMILIES}
