"""The models that Baton and its peers are timed on, with AdamW and clipping, on random tokens."""

from dataclasses import dataclass, replace
from typing import Any


@dataclass(frozen=True)
class Workload:
    """A GPT-NeoX model."""

    layers: int
    hidden: int
    heads: int
    vocabulary: int
    sequence: int
    micro_batch: int
    micro_batches: int = 8

    @property
    def tokens_per_step(self) -> int:
        return self.micro_batches * self.micro_batch * self.sequence

    @property
    def block_operations(self) -> int:
        """For one token, forward and backward, with causal attention counted as half."""
        return 6 * self.hidden * (12 * self.hidden + self.sequence)

    @property
    def head_operations(self) -> int:
        return 6 * self.hidden * self.vocabulary

    @property
    def operations(self) -> int:
        return self.layers * self.block_operations + self.head_operations

    def baton_config(self) -> dict[str, Any]:
        return {
            "model": {
                "num_layers": self.layers,
                "hidden_size": self.hidden,
                "num_attention_heads": self.heads,
                "vocab_size": self.vocabulary,
                "seq_length": self.sequence,
            },
            "train_micro_batch_size_per_gpu": self.micro_batch,
            "train_batch_size": self.micro_batch * self.micro_batches,
            "optimizer": {"type": "AdamW", "params": {"lr": 1e-3, "weight_decay": 0.01}},
            "gradient_clipping": 1.0,
        }


@dataclass(frozen=True)
class FineTuning(Workload):
    """A Llama on the hub, trained whole or through adapters on all of its blocks' linear layers."""

    model: str = ""
    block_weights: int = 0
    lora_rank: int = 0
    base_dtype: str = "auto"

    @property
    def operations_per_weight(self) -> int:
        return 4 if self.lora_rank else 6  # A frozen weight has no gradient. Adapters are not counted.

    @property
    def block_operations(self) -> int:
        return self.operations_per_weight * self.block_weights + 6 * self.hidden * self.sequence

    @property
    def head_operations(self) -> int:
        return self.operations_per_weight * self.hidden * self.vocabulary

    def baton_config(self) -> dict[str, Any]:
        config = super().baton_config() | {"init_from": self.model, "model": {"seq_length": self.sequence}}
        return config | (
            {"lora": {"r": self.lora_rank, "base_dtype": self.base_dtype}} if self.lora_rank else {}
        )


SMOLLM2 = FineTuning(
    30, 576, 9, 49152, 512, 1, 2, "HuggingFaceTB/SmolLM2-135M-Instruct", 576 * (960 + 576 + 3 * 1536)
)

WORKLOADS = {
    "tiny": Workload(2, 32, 2, 300, 32, 2),  # Only to see that everything runs.
    "bytes-6m": Workload(8, 256, 4, 256, 256, 4),
    "pythia-14m": Workload(6, 128, 4, 50304, 512, 1),
    "pythia-70m": Workload(6, 512, 8, 50304, 512, 1),
    "smollm2-lora": replace(SMOLLM2, lora_rank=16),
    "smollm2-nf4": replace(SMOLLM2, lora_rank=16, base_dtype="nf4"),
    "smollm2-full": SMOLLM2,
    "pythia-410m": Workload(24, 1024, 16, 50304, 2048, 8),
    "pythia-1.4b": Workload(24, 2048, 16, 50304, 2048, 4),
}
CPU_WORKLOADS = ["bytes-6m", "pythia-14m", "pythia-70m"]
