"""A reply's reasoning, content and calls are told apart, wherever its stream is cut."""

import re
import shutil

import pytest

from support.checkpoints import SMALLEST
from support.programs import FIXTURES
from support.text import ask

KIMI, DEEPSEEK = FIXTURES / "kimi-k3", FIXTURES / "deepseek_v41"


def split(folder, reply, message="Hi", **request):
    """The one result of every cut. In `reply`, a special token stands between « and »."""
    parts = re.split("[«»]", reply)
    items = []
    for index, part in enumerate(parts):
        items += [ask(folder, "find", [part])[0][0]] if index % 2 else [list(part.encode())]
    streams = [[p for i in items for p in ([i] if isinstance(i, int) else [[b] for b in i])]]
    for index, item in enumerate(items):
        for cut in range(len(item) if isinstance(item, list) else 0):
            streams.append([*items[:index], item[:cut], item[cut:], *items[index + 1 :]])
    request["messages"] = [{"role": "user", "content": message}]
    first, *rest = ask(folder, "split", [{"request": request, "pieces": s} for s in streams])
    assert all(other == first for other in rest)
    return first


@pytest.mark.parametrize(
    ("ending", "reply", "reasoning", "content"),
    [
        ("", "<think>\nwhy é\n</think>\n\nso 2 <", "why é", "so 2 <"),
        ("<think>\n", "a < b\n\nc</think>d</think>", "a < b\n\nc", "d</think>"),
        ("<think>", "cut short </thi", "cut short </thi", ""),
        ("<think:opensource>", "a</think:opensource>b", "a", "b"),
        ("<think>\n\n</think>\n\n", "\n<think>a", "", "\n<think>a"),
        ("", "\n\nUse <think>a</think>.\n", "", "\n\nUse <think>a</think>.\n"),
        ("", "<th«<|turn|>»", "", "<th"),
        ("", "a«<|turn|>»b", "", "ab"),
    ],
)
def test_think_tags(tmp_path, ending, reply, reasoning, content):
    shutil.copyfile(SMALLEST / "tokenizer.json", tmp_path / "tokenizer.json")
    (tmp_path / "chat_template.jinja").write_text(f"{{{{ messages[0].content ~ {ending!r} }}}}")
    # A tag at the end of the user's message opens nothing.
    assert split(tmp_path, reply, message="<think>") == [reasoning, content, ""]


def test_deepseek():
    calls = '\n\n<｜DSML｜ calls>\n<｜DSML｜ invoke name="f">'
    assert split(DEEPSEEK, f"\nwhy\n</think>\nso{calls}") == ["\nwhy\n", "\nso", calls]
    assert split(DEEPSEEK, f"why{calls}") == ["why", "", calls]
    assert split(DEEPSEEK, "so\n\n<", thinking=False) == ["", "so\n\n<", ""]


def tags(text):
    return re.sub(r"\((/?)(\w+)\)", lambda m: TAG[m[1]].format(m[2]), text)


TAG = {"": "«<|open|>»{}«<|sep|>»", "/": "«<|close|>»{}«<|sep|>»"}
LOOK_ALIKE = "<|close|>think<|sep|>"


@pytest.mark.parametrize(
    ("reply", "thinking", "expected"),
    [
        ("a(/think)(response)b(/response)(/message)", True, ["a", "b", ""]),
        ("a(response)b(/message)", True, ["a", "b", ""]),
        ("b(/response)(/message)", False, ["", "b", ""]),
        (f"{LOOK_ALIKE}(/think)", True, [LOOK_ALIKE, "", ""]),
        ("a«<|close|>»thi", True, ["a", "", ""]),
        ("b(tools)x«<|sep|>»(/message)", False, ["", "b", "<|open|>tools<|sep|>x<|sep|>"]),
    ],
)
def test_kimi(reply, thinking, expected):
    assert split(KIMI, tags(reply), thinking=thinking) == expected
