"""Fine-tuning on examples: what is trained on, against transformers, and what the result then says."""

import json
import random
import shutil
from pathlib import Path

import pytest
import torch
from chat_models import CASES, conversations, save_model, write_records
from harness import THOROUGH, the_error
from transformers import AutoModelForCausalLM, AutoTokenizer

OLD_RUNS = CASES.parent / "format-1"
SIZES = {"num_layers": 1, "hidden_size": 8, "num_attention_heads": 1, "seq_length": 96}


@pytest.fixture
def cases(baton):
    shutil.copytree(CASES, baton.folder, dirs_exist_ok=True)
    return baton


def shown(baton, train, tokenizer="tokenizer", **data):
    """The samples of a file, as pairs of ids and marks."""
    config = {"model": SIZES, "data": {"train": train, "tokenizer": str(tokenizer), "packing": "none"} | data}
    (baton.folder / "show.json").write_text(json.dumps(config))
    lines = baton("prepare", "show.json", "--show", 100, "--json").stdout.splitlines()
    return [(sample["ids"], sample["counted"]) for sample in map(json.loads, lines)]


def texts(samples, tokenizer):
    """The whole text of each sample, and the part of it that counts."""
    decode = AutoTokenizer.from_pretrained(tokenizer).decode
    return [
        (decode(ids), decode([t for t, counts in zip(ids, marks, strict=True) if counts]))
        for ids, marks in samples
    ]


def test_a_pair_is_tokenized_as_one_text_with_one_end_token(cases, samples):
    first, second = shown(cases, "pairs.jsonl", samples / "data" / "gpt2-tokenizer.json")
    assert first == ([464, 20013, 318, 503, 50256], [False, False, False, True, True])
    assert second[0].count(50256) == 1 and second[1][-1]


def test_the_cases_give_their_examples(cases):
    tokenizer = cases.folder / "tokenizer"
    assert texts(shown(cases, "pairs.csv"), tokenizer) == [
        ("<|begin|>Price; in euros? 3,50<|end|>", " 3,50<|end|>"),
        ("<|begin|>Two\nlines Fine.<|end|>", " Fine.<|end|>"),
    ]
    messages = json.loads((CASES / "chat.jsonl").read_text())["messages"]
    whole = AutoTokenizer.from_pretrained(tokenizer).apply_chat_template(messages, tokenize=False)
    for add_bos in ("auto", True):
        assert texts(shown(cases, "chat.jsonl", add_bos=add_bos), tokenizer) == [
            (whole, " Tin.<|turn|> Zinc.<|turn|>")
        ]
    first, second = texts(shown(cases, "alpaca.json"), tokenizer)
    assert first[0] == "<|begin|>user: Put it in capitals.\nharbour<|turn|>assistant: HARBOUR<|turn|>"
    assert second == ("<|begin|>user: Name a colour.<|turn|>assistant: Ochre.<|turn|>", " Ochre.<|turn|>")

    write_records(cases.folder / "text.jsonl", [{"text": "a<|tool|>"}, {"text": "<|begin|>a"}])
    assert [ids for ids, _ in shown(cases, "text.jsonl")] == [[300, 64, 303, 301], [300, 64, 301]]
    assert shown(cases, "text.jsonl", add_bos=False)[0][0] == [64, 303, 301]


def test_show_marks_what_counts(cases):
    settings = {
        "data.train": "chat.jsonl",
        "data.tokenizer": "tokenizer",
        "data.validation_fraction": 0,
        "model.seq_length": 96,
    }
    text = cases("prepare", "tiny.json", "--show", 1, settings=settings).stdout
    assert "assistant:⟦ Tin.<|turn|>⟧user: Another?" in text and "1 example" in text and "% padding" in text


def test_a_template_is_chosen_by_name_or_by_file(cases):
    tokenizer = cases.folder / "tokenizer"
    assert texts(shown(cases, "chat.jsonl", chat_template="tool_use"), tokenizer)[0][0].startswith(
        "tools <|begin|>"
    )
    (cases.folder / "own.jinja").write_bytes(
        b"\xef\xbb\xbf{% for m in messages %}\r\n{{ m.content }}<|end|>{% endfor %}"
    )
    assert (
        texts(shown(cases, "chat.jsonl", chat_template="own.jinja"), tokenizer)[0][1]
        == "Tin.<|end|>Zinc.<|end|>"
    )
    error = the_error(cases("prepare", "show.json", settings={"data.chat_template": "chat-ml"}, status=2))
    assert '"default", "tool_use", "chatml" or a Jinja file' in error


def loss_of_each(model, tokenizer, records):
    """The summed loss of each conversation by itself, and the number of tokens that count."""
    total, count = 0, 0
    for record in records:
        example = tokenizer.apply_chat_template(
            record["messages"], return_assistant_tokens_mask=True, return_tensors="pt"
        )
        counts = example["assistant_masks"][0, 1:].bool()
        logits, targets = model(example["input_ids"]).logits[0, :-1], example["input_ids"][0, 1:]
        total += torch.nn.functional.cross_entropy(logits[counts], targets[counts], reduction="sum")
        count += int(counts.sum())
    return total, count


def sgd_config(baton, kind):
    """Each step takes a whole epoch, so the order of the samples cannot matter."""
    records = conversations(14)
    write_records(baton.folder / "chats.jsonl", records)
    config = {
        "init_from": str(save_model(kind, baton.folder / "base")),
        "model": {"seq_length": 120},
        "data": {"train": "chats.jsonl"},
        "train_steps": 3,
        "train_micro_batch_size_per_gpu": 1,
        "gradient_groups": 2,
        "optimizer": {"type": "SGD", "params": {"lr": 0.1}},
        "gradient_clipping": 0,
        "threads": 1,
    }
    (baton.folder / "sgd.json").write_text(json.dumps(config))
    samples = len(baton("prepare", "sgd.json", "--show", 100, "--json").stdout.splitlines())
    assert 3 < samples < len(records)
    (baton.folder / "sgd.json").write_text(json.dumps(config | {"train_batch_size": samples}))
    return records


@pytest.mark.parametrize("kind", ["llama", "gpt2"])
def test_packed_conversations_train_and_score_as_they_would_one_by_one(baton, kind):
    records = sgd_config(baton, kind)
    reference = AutoModelForCausalLM.from_pretrained(baton.folder / "base")
    tokenizer = AutoTokenizer.from_pretrained(baton.folder / "base")
    total, count = loss_of_each(reference, tokenizer, records)
    score = json.loads(baton("eval", "base", "--data", "chats.jsonl", "--json").stdout)
    assert (score["tokens"], score["loss"]) == (count, pytest.approx(total.item() / count, abs=1e-5))

    optimizer = torch.optim.SGD(reference.parameters(), lr=0.1)
    for _ in range(3):
        optimizer.zero_grad()
        (loss_of_each(reference, tokenizer, records)[0] / count).backward()
        optimizer.step()
    run = baton.train("run", config="sgd.json")
    baton("export", "run", "--out", "export")
    exported = AutoModelForCausalLM.from_pretrained(baton.folder / "export")
    torch.testing.assert_close(exported.state_dict(), reference.state_dict(), atol=1e-5, rtol=0)

    layout = {"pipeline.stages": 2, "pipeline.schedule": "zero_bubble", "zero_optimization.stage": 3}
    baton.train("other", layout | {"stop.at_step": 1}, ranks=4, config="sgd.json")
    other = baton.train("other", {"activation_checkpointing.mode": "always"}, ranks=2, config="sgd.json")
    assert other.bits() == run.bits()


@pytest.mark.parametrize(
    ("settings", "rows"),
    [
        ({"data.add_tokens": ["<a>", "<|turn|>", "<b>"], "tensor_parallel.size": 2}, 306),
        ({"model.vocab_size": 320, "pipeline.stages": 2}, 320),
    ],
)
def test_new_rows_start_at_the_mean(baton, settings, rows):
    sgd_config(baton, "llama")
    settings = settings | {"optimizer.params.lr": 1e-30, "train_steps": 1}
    baton.train("run", settings, ranks=2, config="sgd.json")
    baton.train("run", settings | {"train_steps": 2}, ranks=2, config="sgd.json")
    baton("export", "run", "--out", "export")
    before, after = (AutoModelForCausalLM.from_pretrained(baton.folder / name) for name in ("base", "export"))
    for name in ("model.embed_tokens.weight", "lm_head.weight"):
        old = before.state_dict()[name]
        torch.testing.assert_close(
            after.state_dict()[name], torch.cat([old, old.mean(0).expand(rows - 304, -1)])
        )
    assert (
        json.loads(baton("plan", "sgd.json", "--json", settings=settings).stdout)["parameters"]
        == after.num_parameters()
    )
    if "data.add_tokens" in settings:
        assert AutoTokenizer.from_pretrained(baton.folder / "export").encode("<b><a>") == [300, 305, 304]


def test_a_model_without_a_template_is_tuned_from_init_to_an_export_that_stops(baton):
    base = save_model("gpt2", baton.folder / "base", template=None)
    rng = random.Random(0)
    answers = {f"Ring {name}?": f"No. {rng.randrange(100)}" for name in "ABC"}
    write_records(baton.folder / "facts.jsonl", [{"instruction": q, "output": a} for q, a in answers.items()])
    assert "chatml" in baton("init", "--from", base, "--data", "facts.jsonl").stderr
    baton("config.json", settings={"optimizer.params.lr": 0.01, "train_steps": 150})
    baton("export", "runs/tuned", "--out", "export")

    lines = baton("generate", "export", "--prompts", "facts.jsonl", "--json", "--temperature", 0).stdout
    assert [json.loads(line)["completion"] for line in lines.splitlines()] == list(answers.values())
    model = AutoModelForCausalLM.from_pretrained(baton.folder / "export")
    tokenizer = AutoTokenizer.from_pretrained(baton.folder / "export")
    prompt = tokenizer.apply_chat_template(
        [{"role": "user", "content": "Ring B?"}], add_generation_prompt=True, return_tensors="pt"
    )
    said = model.generate(**prompt, max_new_tokens=30)[0, prompt["input_ids"].shape[1] :]
    assert tokenizer.decode(said) == answers["Ring B?"] + "<|im_end|>"


def test_a_run_resumes_without_the_file_of_its_template(baton):
    sgd_config(baton, "llama")
    (baton.folder / "own.jinja").write_text("{% for m in messages %}{{ m.content }}<|tool|>{% endfor %}")
    settings = {"data.chat_template": "own.jinja"}
    whole = baton.train("whole", settings, config="sgd.json")
    baton.train("run", settings | {"stop.at_step": 1}, config="sgd.json")
    (baton.folder / "own.jinja").unlink()
    assert baton.train("run", settings, config="sgd.json").bits() == whole.bits()
    baton("export", "run", "--out", "export")
    assert json.loads((baton.folder / "export/generation_config.json").read_text())["eos_token_id"] == [
        301,
        302,
        303,
    ]


def test_a_released_run_on_pairs_goes_on_under_the_new_rules_and_says_so_once(cases):
    shutil.copytree(OLD_RUNS, cases.folder, dirs_exist_ok=True)
    first = cases("pairs/config.json", settings={"stop.at_step": 3})
    assert first.stderr.count("packed whole") == 1 and "24 examples" in first.stdout
    assert "data has changed" not in first.stderr and "effect on the results" not in first.stderr
    second = cases("pairs/config.json", settings={"stop.at_step": 0})
    assert "packed whole" not in second.stderr and "24 examples" in second.stdout
    assert [m["step"] for m in cases.run("pairs").metrics()] == [1, 2, 3, 4]


def test_a_released_run_on_text_stays_on_its_curve(cases):
    """Its tokenizer has a begin token, and an added token that the release overlooked."""
    shutil.copytree(OLD_RUNS, cases.folder, dirs_exist_ok=True)
    shutil.copy(cases.folder / "begin-token/config.json", cases.folder / "own.json")
    for step in (3, 4):
        assert "effect on the results" not in cases("own.json", settings={"stop.at_step": step}).stderr
    released = [5.685180962085724, 5.576939049363136]
    assert [m["loss"] for m in cases.run("begin-token").metrics()[2:]] == pytest.approx(released, abs=1e-5)


def facts_learnt(baton, run):
    lines = baton(
        "generate", run, "--prompts", "facts.jsonl", "--json", "--temperature", 0
    ).stdout.splitlines()
    return sum(
        json.loads(line) in map(json.loads, Path(CASES, "facts.jsonl").read_text().splitlines())
        for line in lines
    )


@pytest.mark.skipif(not THOROUGH, reason="BATON_THOROUGH is not 1")
def test_distilgpt2_learns_the_facts(cases):
    cases("facts.json")
    assert facts_learnt(cases, "runs/facts") >= 22
    cases("init", "--from", "distilbert/distilgpt2", "--data", "facts.jsonl")
    cases("config.json")
    assert facts_learnt(cases, "runs/tuned") >= 22


@pytest.mark.skipif(not THOROUGH, reason="BATON_THOROUGH is not 1")
def test_smollm2_is_tuned_as_the_guide_says(cases):
    facts = [json.loads(line) for line in (CASES / "facts.jsonl").read_text().splitlines()]
    chats = [
        [{"role": "user", "content": f["prompt"].strip()}, {"role": "assistant", "content": f["completion"]}]
        for f in facts
    ]
    write_records(cases.folder / "chats.jsonl", [{"messages": chat} for chat in chats])
    cases("init", "--from", "HuggingFaceTB/SmolLM2-135M-Instruct", "--data", "chats.jsonl")
    cases("prepare", "config.json", "--show", 1)
    cases("config.json")
    said = cases(
        "chat", "runs/tuned", "--temperature", 0, stdin="".join(f"{c[0]['content']}\n/clear\n" for c in chats)
    )
    answers = said.stdout.splitlines()
    assert sum(answer == chat[1]["content"] for answer, chat in zip(answers, chats, strict=True)) >= 22

    cases("export", "runs/tuned", "--out", "export")
    model = AutoModelForCausalLM.from_pretrained(cases.folder / "export")
    tokenizer = AutoTokenizer.from_pretrained(cases.folder / "export")
    for chat, answer in zip(chats[:6], answers, strict=False):
        prompt = tokenizer.apply_chat_template(chat[:1], add_generation_prompt=True, return_tensors="pt")
        ids = model.generate(**prompt, max_new_tokens=40, do_sample=False)[0, prompt["input_ids"].shape[1] :]
        assert tokenizer.decode(ids) == answer + "<|im_end|>"


def test_a_run_answers_the_prompts_that_end_in_a_space(cases):
    """The tokenizer joins each of these spaces to the word after it."""
    save_model("llama", cases.folder / "base")
    pairs = [
        {"prompt": f"{number} is ", "completion": word} for number, word in enumerate(["the", "of", "a"])
    ]
    write_records(cases.folder / "spaces.jsonl", pairs)
    config = {
        "init_from": "base",
        "model": {"seq_length": 32},
        "data": {"train": "spaces.jsonl"},
        "train_steps": 60,
        "train_batch_size": 1,
        "optimizer": {"type": "AdamW", "params": {"lr": 0.01}},
    }
    (cases.folder / "tiny.json").write_text(json.dumps(config))
    assert "last space joins" in cases.train("run").result.stderr
    said = cases("generate", "run", "--prompts", "spaces.jsonl", "--json", "--temperature", 0).stdout
    assert [json.loads(line) for line in said.splitlines()] == pairs


def test_what_would_spoil_a_run_is_named(cases):
    save_model("llama", cases.folder / "base")
    turns = [{"role": "user", "content": "a"}, {"role": "assistant", "content": "the"}]

    def said(record, template=None, status=0):
        write_records(cases.folder / "one.jsonl", [record] * 9)
        (cases.folder / "tiny.json").write_text(
            json.dumps({"init_from": "base", "model": {"seq_length": 16}})
        )
        settings = {"data.train": "one.jsonl"}
        if template:
            (cases.folder / "mine.jinja").write_text(template)
            settings["data.chat_template"] = "mine.jinja"
        return cases(
            "prepare", "tiny.json", settings=settings | {"data.overlong": "truncate"}, status=status
        ).stderr

    assert '"response" is left out' in said({"text": "the a of", "response": "a", "url": "x"})
    assert '"label" is left out' in said({"prompt": "a", "completion": "b", "label": False, "length": 2})
    assert '"mask"' in said({"messages": [turns[0], turns[1] | {"mask": True}]})
    plain = "{% for m in messages %}{{ m.content }}<|eot|>{% endfor %}"
    assert "cannot learn to stop" in said({"messages": turns}, plain)
    assert "cannot learn" not in said(
        {"messages": turns}, json.dumps({"chat_template": plain.replace("eot", "turn")})
    )
    assert "is JSON without" in said({"messages": turns}, "{}", status=2)
    assert "template mine.jinja" in said({"messages": turns}, "{{ raise_exception('no') }}", status=2)
