"""Tiny random models with the tokenizer of tests/fixtures/fine-tuning, and conversations for them."""

import json
import random
import shutil
from pathlib import Path

import torch
from transformers import AutoConfig, AutoModelForCausalLM

CASES = Path(__file__).parent.parent / "fixtures" / "fine-tuning"

# transformers finds the tokens that count only in a template that marks them.
MARKED = (
    "{{ bos_token }}{% for m in messages %}{{ m.role }}:{% if m.role == 'assistant' %}{% generation %}"
    " {{ m.content }}<|turn|>{% endgeneration %}{% else %} {{ m.content }}<|turn|>{% endif %}{% endfor %}"
    "{% if add_generation_prompt %}assistant:{% endif %}"
)
SHAPES = {
    "llama": {
        "num_hidden_layers": 2,
        "hidden_size": 32,
        "num_attention_heads": 4,
        "num_key_value_heads": 2,
        "intermediate_size": 48,
        "max_position_embeddings": 256,
    },
    "gpt2": {
        "n_layer": 2,
        "n_embd": 32,
        "n_head": 4,
        "n_positions": 256,
        "resid_pdrop": 0,
        "embd_pdrop": 0,
        "attn_pdrop": 0,
    },
}


def save_model(kind, folder, template=MARKED):
    torch.manual_seed(0)
    config = AutoConfig.for_model(kind, vocab_size=304, bos_token_id=300, eos_token_id=301, **SHAPES[kind])
    model = AutoModelForCausalLM.from_config(config)
    for name, parameter in model.named_parameters():
        torch.nn.init.normal_(parameter, mean=int(parameter.ndim == 1 and name.endswith("weight")), std=0.15)
    model.save_pretrained(folder)
    shutil.copytree(CASES / "tokenizer", folder, dirs_exist_ok=True)
    settings = json.loads((folder / "tokenizer_config.json").read_text())
    del settings["chat_template"]
    (folder / "tokenizer_config.json").write_text(
        json.dumps(settings | ({"chat_template": template} if template else {}))
    )
    return folder


def conversations(count):
    rng = random.Random(0)
    words = ["the", "a", "tin", "zinc", "é", "of", "it"]

    def turn(role):
        return {"role": role, "content": " ".join(rng.choices(words, k=rng.randint(1, 6)))}

    return [
        {"messages": [turn(role) for role in ["user", "assistant"] * rng.randint(1, 2)]} for _ in range(count)
    ]


def write_records(path, records):
    path.write_text("".join(json.dumps(record) + "\n" for record in records))
