"""Compares the Jinja interpreter and the chat templates with Jinja2, as transformers sets it up."""

import json
import os
import re
import subprocess
import sys
from datetime import datetime
from importlib.util import find_spec
from pathlib import Path

import pytest
from transformers.utils import chat_template_utils as reference

ROOT = Path(__file__).resolve().parents[2]
TRL = Path(find_spec("trl").submodule_search_locations[0]) / "chat_templates"
TEMPLATES = {file.stem: file.read_text() for file in sorted(TRL.glob("*.jinja"))}
CHATML = (ROOT / "data/chat/chatml.jinja").read_text()
SPECIAL = {"bos_token": "<s>", "eos_token": "</s>", "pad_token": "<pad>", "unk_token": "<unk>"}


def say(role, content, **fields):
    return {"role": role, "content": content, **fields}


def tool(name, **properties):
    parameters = {"type": "object", "properties": properties, "required": list(properties)[:1]}
    function = {"name": name, "description": f"Runs <{name}> & tells.", "parameters": parameters}
    return {"type": "function", "function": function}


def call(number, name, **arguments):
    return {"id": f"call0000{number}", "type": "function", "function": {"name": name, "arguments": arguments}}


def result(number, name, content):
    return say("tool", content, tool_call_id=f"call0000{number}", name=name)


TOOLS = [
    tool(
        "forecast",
        town={"type": "string", "description": "Où?"},
        unit={"type": "string", "description": "A unit.", "enum": ["C", "F"], "default": "C"},
        days={"type": "array", "description": "Which.", "items": {"type": "integer"}},
    ),
    tool(
        "convert",
        amount={"type": "number", "description": "How much.", "nullable": True},
        options={"type": "object", "description": "More.", "properties": {"exact": {"type": "boolean"}}},
    ),
]
SYSTEM = say("system", "Be brief.\n")
CHAT = [
    say("user", " Name a métal. 🙂"),
    say("assistant", "Tin."),
    say("user", "Another, 'like' \"Tin.\"?"),
    say("assistant", "Zinc, or 鉄.\n"),
]
FIRST_CALL = call(1, "forecast", town="Tromsø", days=[1, 2])
SECOND_CALL = call(2, "convert", amount=2.5, options={"exact": True, "note": None})
ONE_CALL = [
    say("user", "Is it cold?"),
    say("assistant", "", tool_calls=[FIRST_CALL]),
    result(1, "forecast", "Minus three"),
    say("assistant", "Quite."),
]
TWO_CALLS = [
    say("user", "Is it cold?"),
    say("assistant", "I will look.", tool_calls=[FIRST_CALL, SECOND_CALL]),
    result(1, "forecast", "Minus three"),
    result(2, "convert", '{"value": 27}'),
    say("assistant", "Quite."),
    *CHAT[:2],
]
REASONING = [
    CHAT[0],
    say("assistant", "<think>\nSoft ones first.\n</think>\n\nTin."),
    CHAT[2],
    say("assistant", "Zinc.", reasoning_content="A harder one.", thinking="A harder one."),
]
CONVERSATIONS = [
    {"messages": system + messages, "tools": tools}
    for system in ([], [SYSTEM])
    for messages, tools in [
        (CHAT, None),
        (CHAT, TOOLS),
        (ONE_CALL, TOOLS),
        (TWO_CALLS, TOOLS),
        (REASONING, None),
    ]
]


class Renderer:
    """Talks to tests/data/chat/render_template.cpp."""

    def __init__(self, process):
        self.process = process

    def __call__(self, **request):
        self.process.stdin.write(json.dumps(request) + "\n")
        self.process.stdin.flush()
        return json.loads(self.process.stdout.readline())

    def load(self, source):
        """All that looks like a special token is one, as a tokenizer has many beside its end tokens."""
        tokens = re.findall(r"<[^<>\s'\"{}]+>|\[/?[A-Z_]+\]", source)
        assert self(source=source, special_tokens=SPECIAL, end_tokens=tokens) == {}


@pytest.fixture(scope="module")
def ours():
    with subprocess.Popen(
        ["render_template"], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as process:
        yield Renderer(process)


@pytest.fixture(autouse=True)
def training_date(monkeypatch):
    class Fixed(datetime):
        @classmethod
        def now(cls):
            return datetime(2026, 1, 1)

    monkeypatch.setattr(reference, "datetime", Fixed)


def jinja2_text(source, variables):
    """None if Jinja2 raises."""
    try:
        return reference._compile_jinja_template(source).render(**variables)
    except Exception:
        return None


def counted(answer):
    return [answer["text"].encode()[begin:end].decode() for begin, end in answer["counted"]]


def as_parts(messages):
    return [{**message, "content": [{"type": "text", "text": message["content"]}]} for message in messages]


def with_string_arguments(messages):
    messages = json.loads(json.dumps(messages))
    for function in (one["function"] for message in messages for one in message.get("tool_calls", [])):
        function["arguments"] = json.dumps(function["arguments"], ensure_ascii=False)
    return messages


@pytest.mark.filterwarnings("ignore:invalid escape sequence")
def test_the_language_is_jinja2s(ours):
    """Each line of the file is a template, in which a pilcrow stands for a line end."""
    variables = {
        "s": " Héllo, wörld 🙂 ",
        "xs": [3, 1, 2],
        "d": {"b": [1, 2.5, None], "a": {"é": True}},
        "people": [
            {"name": "Cy", "age": 30, "tags": ["x"]},
            {"name": "Al", "age": 30},
            {"name": "bo", "age": 4},
        ],
        "null": None,
        "huge": 2**64 - 1,
    }
    lines = (ROOT / "tests/data/jinja/language.txt").read_text().splitlines()
    for source in (line.replace("¶", end) for line in lines for end in ("\n", "\r\n")):
        answer = ours(source=source, variables=variables)
        assert answer.get("text") == jinja2_text(source, variables), (source, answer)


def test_every_template_of_trl_renders_as_in_jinja2(ours):
    assert len(TEMPLATES) > 200
    for name, source in {**TEMPLATES, "chatml": CHATML}.items():
        for conversation in CONVERSATIONS:
            for prompt in (False, True):
                variables = {**conversation, **SPECIAL, "add_generation_prompt": prompt}
                answer = ours(source=source, variables=variables)
                assert answer.get("text") == jinja2_text(source, variables), (name, variables, answer)


def test_a_conversation_gives_the_text_and_the_mask_of_transformers(ours):
    """Unless the template leaves out a tool call, which is then missing from transformers' text too."""
    sign_of = {"tool call 1": "Troms", "tool call 2": "2.5"}
    for name, source in {**TEMPLATES, "chatml": CHATML}.items():
        ours.load(source)
        compiled = reference._compile_jinja_template(source)
        for conversation in CONVERSATIONS:
            messages, tools = conversation.values()
            if name.startswith(("idefics", "llava", "smolvlm")) and not name.startswith("smolvlm_v2"):
                messages = as_parts(messages)
            answer = ours(**conversation)
            try:
                text, mask = reference._render_with_assistant_indices(
                    compiled, messages, tools, None, False, **SPECIAL
                )
            except Exception as error:
                # Some templates take a call's arguments only as JSON text, so Baton gives them that.
                assert "error" in answer or ("concatenate" in str(error) and "Troms" in answer["text"]), name
                continue
            if "error" in answer:
                assert sign_of[re.search("|".join(sign_of), answer["error"])[0]] not in text, (name, answer)
                continue
            if "Troms" in answer["text"] and "Troms" not in text:
                continue  # The template writes a call only if its content is null, so Baton gives it null.
            assert answer["text"] == text, name
            if tools and "& tells" not in text and "Troms" not in text:
                assert answer["omitted"] in ("the tools", "the system message"), name
            if mask:
                places = {i for begin, end in answer["counted"] for i in range(begin, end)}
                spans = [range(len(text[:begin].encode()), len(text[:end].encode())) for begin, end in mask]
                assert places == set().union(*spans), name


def test_without_generation_blocks_the_same_turns_are_counted(ours):
    """trl's authors draw the border elsewhere only in the ways that `plain` removes."""

    def plain(answer):
        text = "".join(counted(answer))
        prompt_or_last_token = (
            r"<\|im_start\|>assistant|<\|start\|>assistant|<assistant>|</?think>|<\|channel>thought|</s>"
        )
        return re.sub(r"\s", "", re.sub(prompt_or_last_token, "", text))

    compared = equal = 0
    for name, source in TEMPLATES.items():
        if not re.search(r"endgeneration\s*-?%}", source):
            continue
        ours.load(source)
        marked = [ours(**conversation) for conversation in CONVERSATIONS]
        ours.load(re.sub(r"({%[-+]?\s*(?:end)?)generation", r"\1with", source))
        for conversation, expected in zip(CONVERSATIONS, marked, strict=True):
            if "error" in expected:
                continue
            found = ours(**conversation)
            compared += 1
            equal += [turn.strip() for turn in counted(found)] == [turn.strip() for turn in counted(expected)]
            # Some blocks leave out reasoning, and one template does not close a turn after two calls.
            if conversation["messages"][-1] not in REASONING and not name.startswith("diffusion_gemma"):
                assert plain(found) == plain(expected), name
    assert compared > 900 and equal > 0.8 * compared


def test_every_template_counts_the_answers_and_nothing_of_the_others(ours):
    """Even if a user repeats an answer, and both type the template's own special tokens."""
    for name, source in TEMPLATES.items():
        ours.load(source)
        turns = counted(ours(messages=CHAT))
        ending = turns[0].partition("Tin.")[2].strip()
        messages = [say("user", f"Tin.{ending}"), say("assistant", f"Tin.{ending} more"), *CHAT[2:]]
        found = [turn.replace("< |", "<|") for turn in counted(ours(messages=messages))]  # Some defuse them.
        assert found == [turns[0].replace("Tin.", f"Tin.{ending} more"), *turns[1:]], name
        assert "Zinc" in turns[1] and not any("métal" in turn or "Another" in turn for turn in turns), name
        assert counted(ours(messages=CHAT, first=2)) == turns[1:], name


def test_the_form_of_a_message_does_not_change_its_text(ours):
    for name, source in {**TEMPLATES, "chatml": CHATML}.items():
        ours.load(source)
        text = ours(messages=CHAT)["text"]
        assert ours(messages=as_parts(CHAT))["text"].split() == text.split(), name
        assert ours(messages=[{**message, "tool_calls": None} for message in CHAT])["text"] == text, name

        text = ours(messages=ONE_CALL).get("text")
        assert ours(messages=with_string_arguments(ONE_CALL)).get("text") == text, name
        for content in ({"content": None}, {}):
            messages = [
                ONE_CALL[0],
                {"role": "assistant", "tool_calls": [FIRST_CALL], **content},
                *ONE_CALL[2:],
            ]
            other = ours(messages=messages).get("text")
            assert (other is None) == (text is None) and "None" not in (other or ""), name
        assert "'town':" not in (text or "") and '\\"town' not in (text or ""), name


def test_transformers_4_renders_chatml_in_the_same_way(ours):
    script = """
import json, sys, transformers
from transformers.utils.chat_template_utils import render_jinja_template
assert transformers.__version__.startswith("4.")
source, conversations = json.load(sys.stdin)
texts = [render_jinja_template([c["messages"]], c["tools"], None, source)[0][0] for c in conversations]
print(json.dumps(texts))
"""
    environment = {**os.environ, "PYTHONPATH": os.environ["BATON_TRANSFORMERS_4"], "USE_TORCH": "0"}
    texts = subprocess.check_output(
        [sys.executable, "-c", script], input=json.dumps([CHATML, CONVERSATIONS]), text=True, env=environment
    )
    ours.load(CHATML)
    assert json.loads(texts) == [ours(**conversation)["text"] for conversation in CONVERSATIONS]
