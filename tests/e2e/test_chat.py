"""`baton chat` and `baton generate` say what transformers says, and stop where it stops."""

import json
import os
import pty
import select
import signal
import subprocess
import termios
from pathlib import Path

import pytest
import torch
from chat_models import save_model, write_records
from harness import the_error, wait_until
from transformers import AutoModelForCausalLM, AutoTokenizer

GREEDY = ["--temperature", 0, "--max-new-tokens", 8]


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    """Its tokens are whole characters, since half of one would not survive the next turn."""
    folder = save_model("llama", tmp_path_factory.mktemp("model"))
    reference = AutoModelForCausalLM.from_pretrained(folder)
    tokenizer = AutoTokenizer.from_pretrained(folder)
    texts = [tokenizer.decode([token]) for token in range(304)]
    with torch.no_grad():
        reference.lm_head.weight[[not (t.isascii() and t.isprintable() and len(t) < 7) for t in texts]] = 0
    reference.save_pretrained(folder)
    return folder


def greedy(folder, prompt):
    tokenizer = AutoTokenizer.from_pretrained(folder)
    if isinstance(prompt, str):
        inputs = tokenizer(prompt, return_tensors="pt", return_token_type_ids=False)
    else:
        inputs = tokenizer.apply_chat_template(prompt, add_generation_prompt=True, return_tensors="pt")
    ids = AutoModelForCausalLM.from_pretrained(folder).generate(**inputs, max_new_tokens=8, do_sample=False)
    return tokenizer.decode(ids[0, inputs["input_ids"].shape[1] :], skip_special_tokens=True)


def turn(role, content):
    return {"role": role, "content": content}


@pytest.mark.parametrize("ranks", [1, 2])
def test_each_answer_follows_from_the_whole_conversation(baton, model, ranks):
    messages, answers = [turn("system", "Be brief.")], []
    for text in ["one", "two\nlines", "café"]:
        answers.append(greedy(model, [*messages, turn("user", text)]))
        messages += [turn("user", text), turn("assistant", answers[-1].removeprefix(" "))]
    typed = "one\n\ntwo\\\nlines\r\ncafé\n/clear\none\n/exit\nunread\n"
    said = baton("chat", model, "--system", "Be brief.", *GREEDY, stdin=typed, ranks=ranks).stdout
    assert said.splitlines() == [*answers, answers[0]] and len(set(answers)) == 3


def test_a_full_context_forgets_the_oldest_exchange(baton, model):
    result = baton("chat", model, *GREEDY, stdin=f"{'x' * 150}\n{'y' * 150}\n")
    assert result.stdout.splitlines()[1] == greedy(model, [turn("user", "y" * 150)])
    assert "forgets 1 early exchange" in result.stderr


def test_a_line_can_be_edited_and_recalled_on_a_terminal(model):
    ours, theirs = pty.openpty()
    command = ["baton", "chat", str(model), *map(str, GREEDY)]
    process = subprocess.Popen(
        command, stdin=theirs, stdout=theirs, stderr=theirs, env=os.environ | {"TERM": "xterm"}
    )
    os.close(theirs)

    def is_waiting():
        """Until then, the terminal itself would act on a control key."""
        is_raw = not termios.tcgetattr(ours)[3] & termios.ICANON
        return is_raw and Path(f"/proc/{process.pid}/stat").read_text().split()[2] == "S"

    def reply_to(keys):
        os.write(ours, keys.encode())
        seen = b""
        while not seen.endswith(b"\n> "):
            assert select.select([ours], [], [], 60)[0], seen
            seen += os.read(ours, 4096)
        wait_until(is_waiting)
        return seen.decode()

    try:
        reply_to("")
        expected = greedy(model, [turn("user", "café")])
        assert expected in reply_to("afé\x01c\r")  # Ctrl-A goes to the start of the line.
        reply_to("/clear\r")
        assert expected in reply_to("\x1b[A\x1b[A\r")
        os.write(ours, b"half")
        assert select.select([ours], [], [], 60)[0]
        os.read(ours, 4096)
        wait_until(is_waiting)
        process.send_signal(signal.SIGINT)
        reply_to("")
        reply_to("/clear\r")
        assert expected in reply_to("café\r")
        os.write(ours, b"\x04")
        assert process.wait(60) == 0
    finally:
        process.kill()
        os.close(ours)


def test_prompts_come_from_a_flag_a_file_or_records(baton, model):
    (baton.folder / "prompt.txt").write_bytes("\ufefftin\r\nzinc".encode())
    expected = greedy(model, "tin\nzinc")
    assert baton("generate", model, "--prompt-file", "prompt.txt", *GREEDY).stdout == expected + "\n"
    assert baton("generate", model, "--prompt", "<|begin|>tin\nzinc", *GREEDY).stdout == expected + "\n"
    as_chat = greedy(model, [turn("user", "tin")])
    assert (
        baton("generate", model, "--chat", "--prompt-file", "-", *GREEDY, stdin="tin").stdout
        == as_chat + "\n"
    )

    chat = [turn("user", "tin"), turn("assistant", "unseen")]
    write_records(baton.folder / "prompts.jsonl", [{"prompt": "tin\nzinc"}, {"messages": chat}])
    lines = baton("generate", model, "--prompts", "prompts.jsonl", "--json", *GREEDY).stdout.splitlines()
    assert list(map(json.loads, lines)) == [
        {"prompt": "tin\nzinc", "completion": expected},
        {"prompt": chat[:1], "completion": as_chat},
    ]


def test_any_of_the_end_tokens_stops_generation(baton, model):
    tokenizer = AutoTokenizer.from_pretrained(model)
    prompt = tokenizer("tin", return_tensors="pt", return_token_type_ids=False)
    ids = AutoModelForCausalLM.from_pretrained(model).generate(**prompt, max_new_tokens=8)[0, -8:].tolist()
    baton("export", model, "--out", "copy")
    (baton.folder / "copy/generation_config.json").write_text(json.dumps({"eos_token_id": [301, ids[3]]}))
    said = baton("generate", "copy", "--prompt", "tin", *GREEDY).stdout
    assert said == tokenizer.decode(ids[: ids.index(ids[3])]) + "\n"


def test_a_model_without_a_template_says_what_to_do(baton):
    base = save_model("gpt2", baton.folder / "base", template=None)
    for command in (["chat"], ["generate", "--chat"]):
        assert "--chat-template" in the_error(baton(*command, base, status=2))
    assert "exclude each other" in the_error(
        baton("generate", base, "--prompt", "a", "--prompts", "b", status=2)
    )
