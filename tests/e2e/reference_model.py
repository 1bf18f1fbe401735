"""GPT-NeoX in plain PyTorch, unsplit and in fp64, over the tensors of a Baton checkpoint."""

import torch
import torch.nn.functional as F


def weights_of(tensors):
    return {
        name: t.double().requires_grad_() for name, t in tensors.items() if not name.startswith("optimizer.")
    }


def rotate(x, share):
    width = int(x.shape[-1] * share)
    angles = torch.outer(torch.arange(x.shape[-2]), 10000 ** (-torch.arange(0, width, 2).double() / width))
    turned = torch.complex(*x[..., :width].chunk(2, -1)) * torch.polar(torch.ones_like(angles), angles)
    return torch.cat((turned.real, turned.imag, x[..., width:]), -1).to(x.dtype)


def logits_of(weights, model, inputs):
    activation = {"gelu": F.gelu, "relu2": lambda x: x.relu().square()}[model.get("activation", "gelu")]

    def norm(name, x):
        return F.layer_norm(x, x.shape[-1:], weights[f"{name}.weight"], weights[f"{name}.bias"])

    def linear(name, x):
        return F.linear(x, weights[f"{name}.weight"], weights[f"{name}.bias"])

    x = weights["embedding.tokens.weight"][inputs]
    for block in (f"blocks.{n}" for n in range(model["num_layers"])):
        qkv = linear(f"{block}.attention.qkv", norm(f"{block}.attention.norm", x))
        q, k, v = qkv.unflatten(-1, (3, model["num_attention_heads"], -1)).permute(2, 0, 3, 1, 4)
        share = model["rotary_pct"]
        attended = F.scaled_dot_product_attention(rotate(q, share), rotate(k, share), v, is_causal=True)
        hidden = activation(linear(f"{block}.mlp.up", norm(f"{block}.mlp.norm", x)))
        x = x + linear(f"{block}.attention.out", attended.transpose(1, 2).flatten(2))
        x = x + linear(f"{block}.mlp.down", hidden)
    head = weights.get("head.output.weight", weights["embedding.tokens.weight"])
    return F.linear(norm("head.norm", x), head)


def loss_of(weights, model, inputs, targets):
    """The mean over the targets that are not -100."""
    return F.cross_entropy(logits_of(weights, model, inputs).flatten(0, 1), targets.flatten())
