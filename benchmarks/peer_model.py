"""A workload's model in plain PyTorch, as a list of layers that a pipeline can cut."""

import torch
from torch import Tensor, nn
from torch.nn import functional
from workloads import Workload


class Block(nn.Module):  # type: ignore[misc]
    """Attention and the MLP in parallel, with a quarter of each head rotated."""

    def __init__(self, workload: Workload) -> None:
        super().__init__()
        hidden = workload.hidden
        self.heads = workload.heads
        self.attention_norm = nn.LayerNorm(hidden)
        self.qkv = nn.Linear(hidden, 3 * hidden)
        self.projection = nn.Linear(hidden, hidden)
        self.mlp = nn.Sequential(
            nn.LayerNorm(hidden), nn.Linear(hidden, 4 * hidden), nn.GELU(), nn.Linear(4 * hidden, hidden)
        )
        pairs = hidden // workload.heads // 8
        angles = torch.arange(workload.sequence)[:, None] / 10000 ** (torch.arange(pairs) / pairs)
        self.register_buffer("cos", torch.cat([angles.cos(), angles.cos()], 1), persistent=False)
        self.register_buffer("sin", torch.cat([-angles.sin(), angles.sin()], 1), persistent=False)

    def with_positions(self, heads: Tensor) -> Tensor:
        width = self.cos.size(1)
        turned, kept = heads.split([width, heads.size(-1) - width], -1)
        low, high = turned.chunk(2, -1)
        turned = turned * self.cos.to(heads.dtype) + torch.cat([high, low], -1) * self.sin.to(heads.dtype)
        return torch.cat([turned, kept], -1)

    def forward(self, x: Tensor) -> Tensor:
        by_head = self.qkv(self.attention_norm(x)).unflatten(-1, (self.heads, -1)).transpose(1, 2)
        queries, keys, values = by_head.chunk(3, -1)
        attended = functional.scaled_dot_product_attention(
            self.with_positions(queries), self.with_positions(keys), values, is_causal=True
        )
        return x + self.projection(attended.transpose(1, 2).flatten(2)) + self.mlp(x)


def make_layers(workload: Workload) -> list[nn.Module]:
    return [
        nn.Embedding(workload.vocabulary, workload.hidden),
        *(Block(workload) for _ in range(workload.layers)),
        nn.LayerNorm(workload.hidden),
        nn.Linear(workload.hidden, workload.vocabulary, bias=False),
    ]


def cross_entropy(logits: Tensor, targets: Tensor) -> Tensor:
    return functional.cross_entropy(logits.float().view(-1, logits.size(-1)), targets.view(-1))


def head_loss(norm: nn.Module, head: nn.Module, x: Tensor, targets: Tensor) -> Tensor:
    return cross_entropy(head(norm(x)), targets)


class Model(nn.Module):  # type: ignore[misc]
    """Returns the loss, so that torch.compile can fuse it with the head."""

    def __init__(self, workload: Workload) -> None:
        super().__init__()
        self.layers = nn.Sequential(*make_layers(workload))
        self.head_loss = head_loss

    def forward(self, inputs: Tensor, targets: Tensor) -> Tensor:
        *body, norm, head = self.layers
        x = inputs
        for layer in body:
            x = layer(x)
        return self.head_loss(norm, head, x, targets)

    def compile_blocks(self) -> None:
        """All blocks then share one compiled graph, so a deep model compiles as quickly as a shallow one."""
        for layer in self.layers:
            if isinstance(layer, Block):
                layer.compile()
        self.head_loss = torch.compile(head_loss)
