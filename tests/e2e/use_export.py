"""use_export.py PROMPT FOLDER...: prints as JSON what the transformers on the path makes of each export."""

import json
import sys

import transformers


def use(folder, prompt):
    """Takes the steps of a model card, which passes on all that the tokenizer returns."""
    tokens = transformers.AutoTokenizer.from_pretrained(folder)(prompt, return_tensors="pt")
    model = transformers.AutoModelForCausalLM.from_pretrained(folder)
    return {
        "ids": tokens["input_ids"][0].tolist(),
        "logits": model(**tokens).logits[0, -1].tolist(),
        "next": model.generate(**tokens, max_new_tokens=1, do_sample=False)[0, -1].item(),
    }


if __name__ == "__main__":
    exports = [use(folder, sys.argv[1]) for folder in sys.argv[2:]]
    print(json.dumps({"version": transformers.__version__, "exports": exports}))
