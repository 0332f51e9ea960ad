"""What clients commonly send reaches formats that would refuse it."""

import pytest

from support.checkpoints import QWEN, copy, editing_json
from support.programs import vendor_file
from support.server import serve

QUESTION = {"role": "user", "content": "Hi"}
ANSWER = {"role": "assistant", "content": "Hello"}
STRICT = """
{%- set effort = reasoning_effort | default('no_think') %}
{%- if effort not in ['no_think', 'low', 'high'] %}{{ raise_exception('bad effort') }}{% endif %}
{%- for message in messages %}
{%- if message.role == 'system' and not loop.first %}{{ raise_exception('too late') }}{% endif %}
{{- message.role + ': ' + message.content + ';' }}
{%- endfor %}{{ effort }}."""


def with_template(folder, template):
    with editing_json(copy(QWEN, folder) / "config.json") as config:
        config["max_position_embeddings"] = 2048
    (folder / "chat_template.jinja").write_text(template)
    return serve(folder)


@pytest.fixture(scope="module")
def strict(tmp_path_factory):
    with with_template(tmp_path_factory.mktemp("models") / "strict", STRICT) as server:
        yield server


def post(server, messages=(QUESTION,), **fields):
    body = {"messages": list(messages), "max_tokens": 1, "temperature": 0, **fields}
    return server.request("POST", "/v1/chat/completions", body)


def effect(server, *messages, **fields):
    """Any change to the prompt shows in these."""
    reply = post(server, *messages, logprobs=True, **fields)
    assert reply.status == 200, reply.body
    return reply.json()["usage"]["prompt_tokens"], reply.json()["choices"][0]["logprobs"]


@pytest.mark.parametrize(
    ("given", "meant"),
    [("none", "no_think"), ("minimal", "low"), ("medium", "high"), ("max", "high")],
)
def test_a_level_of_effort_becomes_the_nearest(strict, given, meant):
    assert effect(strict, reasoning_effort=given) == effect(strict, reasoning_effort=meant)


def test_an_unknown_level_is_still_refused(strict):
    assert b"bad effort" in post(strict, reasoning_effort="hgih").body


def test_thinking_is_turned_on_where_only_a_level_does_that(strict):
    thinking = effect(strict, chat_template_kwargs={"enable_thinking": True})
    assert thinking == effect(strict, reasoning_effort="high") != effect(strict)


def instructed(*roles):
    first, second, late = ({"role": role, "content": f"Rule {i}"} for i, role in enumerate(roles))
    return [first, second, QUESTION, ANSWER, late, QUESTION]


def test_several_system_messages_reach_a_template_that_takes_one(strict):
    meant = instructed("system", "system", "user")
    meant[:2] = [{"role": "system", "content": "Rule 0\n\nRule 1"}]
    assert effect(strict, instructed("system", "developer", "system")) == effect(strict, meant)


@pytest.mark.parametrize("vendor", ["hy3", "qwen3.6-35b-a3b"])
def test_a_vendors_template_takes_an_agents_request(tmp_path, vendor):
    template = vendor_file(f"models/{vendor}/chat_template.jinja").read_text()
    with with_template(tmp_path / "model", template) as server:
        messages = instructed("system", "developer", "developer")
        assert post(server, messages, reasoning_effort="medium").status == 200
