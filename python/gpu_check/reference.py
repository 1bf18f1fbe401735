"""reference.py make|compare FOLDER DEVICE: transformers' side of the `families` part.

`make` saves a random model of each family as FOLDER/FAMILY/start. `compare` trains each, and prints how far
Baton's exports, FOLDER/FAMILY/fp32 and bf16, are from the result.
"""

import json
import sys
import traceback
from pathlib import Path
from typing import Any

import torch
from transformers import AutoConfig, AutoModelForCausalLM

from gpu_check.parts.families import FAMILIES, LEARNING_RATE, SEQ_LENGTH, STEPS


def make(family: str, folder: Path) -> None:
    """Unlike fresh weights, these are large enough for any mix-up to show."""
    torch.manual_seed(0)
    model = AutoModelForCausalLM.from_config(AutoConfig.for_model(family, **FAMILIES[family]))
    for name, parameter in model.named_parameters():
        is_gain = parameter.ndim == 1 and name.endswith("weight") and not family.startswith("gemma")
        torch.nn.init.normal_(parameter, mean=1 if is_gain else 0, std=0.05)
    model.save_pretrained(folder / "start")


def load(folder: Path, device: str) -> Any:
    return AutoModelForCausalLM.from_pretrained(folder, attn_implementation="eager").to(device)


def weights_of(model: Any) -> Any:
    return torch.nn.utils.parameters_to_vector(model.parameters()).detach()


def compare(folder: Path, device: str) -> dict[str, dict[str, float]]:
    ids = torch.tensor(list((folder.parent / "text.txt").read_bytes()), device=device)
    samples = ids.unfold(0, SEQ_LENGTH + 1, SEQ_LENGTH)
    model = load(folder / "start", device)
    start = weights_of(model)
    optimizer = torch.optim.SGD(model.parameters(), lr=LEARNING_RATE)
    for _ in range(STEPS):
        optimizer.zero_grad()
        logits = model(samples[:, :-1]).logits
        torch.nn.functional.cross_entropy(logits.flatten(0, 1), samples[:, 1:].flatten()).backward()
        optimizer.step()
    expected = weights_of(model)

    found = {}
    for precision in ["fp32", "bf16"]:
        if (folder / precision / "config.json").exists():
            error = weights_of(load(folder / precision, device)) - expected
            share = error.norm() / (expected - start).norm()
            found[precision] = {"largest": error.abs().max().item(), "share_of_update": share.item()}
    return found


def main() -> None:
    action, folder, device = sys.argv[1:]
    found: dict[str, Any] = {}
    for family in FAMILIES:
        try:
            if action == "make":
                make(family, Path(folder, family))
            else:
                found[family] = compare(Path(folder, family), device)
        except Exception:  # The other families can still be checked.
            traceback.print_exc()
            found[family] = {"error": traceback.format_exc()}
    print(json.dumps(found))


if __name__ == "__main__":
    main()
