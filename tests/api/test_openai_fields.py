"""Sampling, logprobs, limits and refusals, against `shimmer run` and the official client."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import openai
import pytest

from support.checkpoints import DEEPSEEK, PROMPT, QWEN, copy, editing_json, tokenizer_of
from support.openai_client import (
    BOTH_WAYS,
    OLD_ROUTE,
    chat,
    function,
    openai_client,
    refused,
    said,
    user,
)
from support.runs import run
from support.workers import ENDLESS_TOKENS, endless_model, using, worker

pytestmark = OLD_ROUTE

CONTEXT = 96


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder = copy(QWEN, tmp_path_factory.mktemp("models") / "tiny")
    with editing_json(folder / "generation_config.json") as config:
        config.update(do_sample=True, temperature=1.5, top_k=9)
    return folder


@pytest.fixture(scope="module")
def client(model):
    with openai_client(model, "--ctx", CONTEXT, "--parallel", 4) as opened:
        yield opened


def complete(client, prompt=PROMPT, stream=False, **fields):
    fields = {"ignore_eos": True, **fields}
    return client.completions.create(model="any", prompt=prompt, stream=stream, extra_body=fields)


def tokens(client, **fields):
    return complete(client, logprobs=0, **fields).choices[0].logprobs.token_ids


def log_softmax(logits):
    logits = logits.astype(np.float64)
    return logits - np.logaddexp.reduce(logits, axis=-1, keepdims=True)


def test_the_model_is_listed_without_its_path(client):
    [listed] = client.models.list()
    assert (listed.id, listed.max_model_len) == ("tiny", CONTEXT)
    assert client.models.retrieve("org/any name") == listed
    assert chat(client, "Hi", max_tokens=1).model == "tiny"


@pytest.mark.parametrize(
    ("fields", "flags"),
    [
        ({}, []),
        ({"temperature": 0}, ["--temp", 0]),
        ({"top_k": -1, "top_p": 0.7}, ["--top-k", 0, "--top-p", 0.7]),
        ({"min_p": 0.5}, ["--min-p", 0.5]),
        ({"repetition_penalty": 0.2}, ["--repeat-penalty", 0.2]),
        ({"presence_penalty": -2}, ["--presence-penalty", -2]),
        ({"frequency_penalty": -2}, ["--frequency-penalty", -2]),
    ],
)
def test_sampling_equals_the_command_lines(client, model, fields, flags):
    expected = run(model, "--seed", 7, *flags, tokens=PROMPT, n=16, temp=None).tokens
    assert tokens(client, seed=7, **fields) == expected
    assert not fields or expected != tokens(client, seed=7)


def test_seeded_answers_are_the_same_alone_together_and_as_choices(client):
    alone = [tokens(client, seed=seed) for seed in range(6)]
    with ThreadPoolExecutor(6) as pool:
        assert list(pool.map(lambda seed: tokens(client, seed=seed), range(6))) == alone
    choices = complete(client, seed=0, n=6, logprobs=0).choices
    assert [choice.logprobs.token_ids for choice in choices] == alone
    assert tokens(client, max_tokens=40) != tokens(client, max_tokens=40)


def test_logit_bias_forces_and_bans(client):
    assert tokens(client, logit_bias={"77": 100}, max_tokens=3) == [77] * 3
    [best] = tokens(client, temperature=0, max_tokens=1)
    assert tokens(client, temperature=0, max_tokens=1, logit_bias={best: -100}) != [best]


@BOTH_WAYS
def test_chat_logprobs_are_those_of_the_logits(client, model, stream):
    expected = run(model, "-p", "Hi", "--seed", 3, n=8, temp=None)
    rows = log_softmax(expected.logits[-8:])
    fields = {"seed": 3, "max_tokens": 8, "ignore_eos": True, "logprobs": True, "top_logprobs": 5}
    reply = chat(client, "Hi", stream, **fields)
    assert reply.usage.prompt_tokens == len(expected.report["prompt_tokens"])
    assert said(reply)[1] == expected.report["text"]
    entries = reply.choices[0].logprobs.content
    for entry, token, row in zip(entries, expected.tokens, rows, strict=True):
        assert entry.logprob == pytest.approx(row[token], abs=1e-6)
        text = tokenizer_of(model).decode([token], skip_special_tokens=False)
        assert bytes(entry.bytes).decode(errors="replace") == text
        best = np.argsort(-row, kind="stable")[:5]
        assert [top.id for top in entry.top_logprobs] == list(best)
        assert [top.logprob for top in entry.top_logprobs] == pytest.approx(row[best], abs=1e-6)


@BOTH_WAYS
def test_text_logprobs_are_those_of_the_logits(client, model, stream):
    expected = run(model, tokens=PROMPT, n=8)
    rows = log_softmax(expected.logits[-8:])
    reply = complete(client, stream=stream, temperature=0, max_tokens=8, logprobs=3)
    parts = [chunk.choices[0].logprobs for chunk in (reply if stream else [reply])]

    def column(name):
        return [value for part in parts if part for value in getattr(part, name)]

    assert column("token_logprobs") == pytest.approx(rows.max(axis=1), abs=1e-6)
    for token, top, row in zip(column("tokens"), column("top_logprobs"), rows, strict=True):
        assert max(top, key=top.get) == token
        assert sorted(top.values()) == pytest.approx(np.sort(row)[-3:], abs=1e-6)
    assert column("text_offset") == sorted(column("text_offset"))


def test_max_tokens_is_clamped_to_the_context(client):
    reply = complete(client, max_tokens=32000)
    assert (reply.usage.total_tokens, reply.choices[0].finish_reason) == (CONTEXT, "length")
    assert complete(client, max_tokens=0).usage.completion_tokens == 0


@BOTH_WAYS
def test_a_prompt_one_token_too_long_is_refused(client, stream):
    assert complete(client, [5] * (CONTEXT - 1)).usage.completion_tokens == 1
    error = refused(complete, client, [5] * CONTEXT, stream)
    assert (error["code"], error["param"]) == ("context_length_exceeded", "prompt")
    error = refused(chat, client, "word " * CONTEXT, stream)
    assert (error["code"], error["param"]) == ("context_length_exceeded", "messages")


def test_unknown_and_null_fields_are_ignored(client):
    names = "temperature top_p stop seed n tools tool_choice response_format logprobs logit_bias"
    fields = dict.fromkeys([*names.split(), "max_completion_tokens", "stream_options"])
    reply = chat(client, "Hi", max_tokens=2.0, ignore_eos=True, store=True, what=[{}], **fields)
    assert reply.usage.completion_tokens == 2


@pytest.mark.parametrize(
    ("param", "value"),
    [
        ("model", 1),
        ("messages", "Hi"),
        ("messages", []),
        ("messages", [{"role": "user", "content": 1}]),
        ("temperature", "hot"),
        ("temperature", -1),
        ("top_p", 1.5),
        ("top_k", 1.5),
        ("seed", "1"),
        ("max_tokens", 0),
        ("max_completion_tokens", True),
        ("n", 0),
        ("n", 65),
        ("stream", "yes"),
        ("stream_options", True),
        ("stop", [1]),
        ("stop", ["a"] * 65),
        ("stop", "a" * 1025),
        ("logit_bias", {"word": 1}),
        ("logit_bias", {"99999": 1}),
        ("logit_bias", {"1": 101}),
        ("logprobs", 1),
        ("top_logprobs", 2),
        ("tools", {}),
        ("tools", [{"type": "custom", "custom": {"name": "f"}}]),
        ("tools", [function("f", "none")]),
        ("tool_choice", "required"),
        ("tool_choice", "sometimes"),
        ("tool_choice", function("absent")),
        ("functions", [{"name": "f"}]),
        ("response_format", "json"),
        ("reasoning_effort", []),
        ("chat_template_kwargs", []),
        ("continue_final_message", True),
    ],
    ids=lambda value: str(value)[:24],
)
def test_a_bad_chat_field_is_named(client, param, value):
    reply = client.server.request(
        "POST", "/v1/chat/completions", {"messages": user("Hi"), param: value}
    )
    assert (reply.status, reply.json()["error"]["param"]) == (400, param)


@pytest.mark.parametrize(
    ("param", "fields"),
    [
        ("prompt", {"prompt": None}),
        ("prompt", {"prompt": []}),
        ("prompt", {"prompt": [1, -1]}),
        ("prompt", {"prompt": [[1], [10**6]]}),
        ("prompt", {"prompt": ["a"] * 65}),
        ("suffix", {"suffix": "end"}),
        ("best_of", {"best_of": 2}),
        ("logprobs", {"logprobs": 21}),
        ("echo", {"prompt": "a", "echo": True, "logprobs": 1}),
    ],
)
def test_a_bad_text_field_is_named(client, param, fields):
    assert refused(complete, client, **fields)["param"] == param


def test_tools_are_hidden_where_no_token_can_be_banned():
    with openai_client(DEEPSEEK) as client:
        plain, hidden, shown = (
            chat(client, "Hi", max_tokens=1, **fields).usage.prompt_tokens
            for fields in (
                {},
                {"tools": [function("f")], "tool_choice": "none"},
                {"tools": [function("f")]},
            )
        )
    assert plain == hidden < shown


def test_other_media_is_refused_even_by_a_model_that_sees():
    with openai_client(DEEPSEEK) as client:
        for kind in ("image", "input_audio", "file"):
            error = refused(chat, client, user([{"type": kind, kind: {"url": "data:,"}}]))
            assert kind in error["message"]
            assert "send text parts" in error["message"]
        assert chat(client, user([{"type": "text", "text": "Hi"}]), max_tokens=1).choices


@pytest.mark.parametrize("missing", ["chat_template.jinja", "tokenizer.json"])
def test_a_model_serves_what_it_can(model, tmp_path, missing):
    (copy(model, tmp_path / "bare") / missing).unlink()
    expected = run(tmp_path / "bare", tokens=PROMPT)
    with openai_client(tmp_path / "bare") as client:
        assert "/v1/completions" in refused(chat, client, "Hi")["message"]
        assert tokens(client, temperature=0, max_tokens=4) == expected.tokens
        if missing == "tokenizer.json":
            assert "token ids" in refused(complete, client, "Hi")["message"]


def test_a_full_queue_is_429_and_a_lost_worker_503(tmp_path):
    model = endless_model(tmp_path / "endless")
    flags = ["--parallel", 1, "--queue", 1, "--ctx", ENDLESS_TOKENS]
    with worker(model) as only, openai_client(model, *using(only), *flags) as client:
        running = complete(client, stream=True, max_tokens=ENDLESS_TOKENS)
        client.server.wait_for_load(1)
        with complete(client, stream=True), pytest.raises(openai.RateLimitError):
            complete(client, stream=True)
        client.server.wait_for_load(1, 0)
        only.kill()
        with pytest.raises(openai.APIError, match=only.address):
            list(running)
        with pytest.raises(openai.InternalServerError, match=only.address) as caught:
            complete(client)
        assert caught.value.status_code == 503
