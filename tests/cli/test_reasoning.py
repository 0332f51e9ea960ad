"""`run` and `chat` with a model that reasons before it answers."""

import pytest

from support.checkpoints import SMALLEST, scripted, tokenizer_of
from support.programs import shimmer
from support.runs import refusal, run

TOKENIZER = tokenizer_of(SMALLEST)
REPLY = "WY</think>OK"
LENGTH = ["-n", len(REPLY), "--temp", 0]
# It refuses its second turn in words that show what the history was.
TEMPLATE = """
{%- if messages[1] is defined -%}
  {{ raise_exception(messages[1].reasoning_content ~ '|' ~ messages[1].content) }}
{%- endif -%}
{{ messages[0].content }} {{ reasoning_effort }} <think>
{% if enable_thinking is false %}</think>{{ '\\n' }}{% endif %}"""


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder = scripted(tmp_path_factory.mktemp("model"), list(map(TOKENIZER.token_to_id, REPLY)))
    (folder / "chat_template.jinja").write_text(TEMPLATE)
    return folder


def test_json_has_reasoning_beside_text(model):
    report = run(model, "-p", "Hi", "--reasoning-effort", "low", n=len(REPLY)).report
    assert (report["reasoning"], report["text"]) == ("WY", "OK")
    assert TOKENIZER.decode(report["prompt_tokens"]) == "Hi low <think>\n"


def test_reasoning_goes_to_stderr(model):
    done = shimmer("run", model, "-p", "Hi", *LENGTH)
    assert done.stdout == "OK\n"
    assert "WY" in done.stderr.splitlines()


@pytest.mark.parametrize("flag", ["--raw", "--no-thinking"])
def test_all_is_text_where_no_reasoning_is_open(model, flag):
    report = run(model, "-p", "<think>\n", flag, n=len(REPLY)).report
    assert (report["reasoning"], report["text"]) == ("", REPLY)


def test_chat_keeps_reasoning_apart_in_its_history(model):
    done = shimmer("chat", model, *LENGTH, stdin="Hi\nMore\n", code=1)
    assert done.stdout == "OK\n"
    assert "WY|OK" in done.stderr


def test_effort_needs_the_chat_template(model):
    flags = ["-p", "Hi", "--raw", "--reasoning-effort", "low"]
    assert "--reasoning-effort" in refusal("run", model, *flags, code=2)
