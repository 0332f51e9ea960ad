"""Images through every API, on the tiny DeepSeek V4.1."""

import base64
import contextlib
import functools
import json
import select
import zlib

import anthropic
import numpy as np
import pytest

from support.checkpoints import DEEPSEEK, QWEN, copy, editing_json, tokenizer_of
from support.completions import NO_CACHE, all_at_once, body_of
from support.image_files import png_of
from support.openai_client import BOTH_WAYS, chat, openai_client, refused, user
from support.workers import wait_until

FACTS = json.loads((DEEPSEEK / "image.json").read_text())
PHOTO = (DEEPSEEK / FACTS["image"]["file"]).read_bytes()
BEFORE, AFTER = "Tell me what you see", "What is in this picture?"
PLACEHOLDER = "<｜deepseek_image｜>"
CONTEXT = 400
PLAIN = {"chat_template_kwargs": {"enable_thinking": False}}
FLAGS = ("--precise", "--ctx", CONTEXT, "--parallel", 4)


def png(colour, width=60, height=40):
    return png_of((width, height), zlib.compress((b"\0" + bytes(colour) * width) * height))


RED, GREEN, BLUE = png([255, 0, 0]), png([0, 255, 0]), png([0, 0, 255])
# It claims 70 megapixels, and only decoding shows that it lacks them.
HOLLOW = png_of((10000, 7000), bytes(9000), colour=0, depth=1)


def url_of(data):
    """A string is a URL already."""
    if isinstance(data, str):
        return data
    return f"data:image/png;base64,{base64.b64encode(data).decode()}"


def text(words):
    return {"type": "text", "text": words}


def image_url(data):
    return {"type": "image_url", "image_url": {"url": url_of(data), "detail": "auto"}}


def input_image(data):
    return {"type": "input_image", "image_url": url_of(data), "detail": "auto"}


def image_block(data):
    if isinstance(data, str):
        return {"type": "image", "source": {"type": "url", "url": data}}
    encoded = base64.b64encode(data).decode()
    return {
        "type": "image",
        "source": {"type": "base64", "media_type": "image/png", "data": encoded},
    }


def question(data):
    return user([text(BEFORE), image_url(data), text(AFTER)])


def ask(client, messages, stream=False, **fields):
    usual = {"max_tokens": 4, "temperature": 0, "logprobs": True, "top_logprobs": 20, **PLAIN}
    return chat(client, messages, stream, **usual | fields)


def scores(reply):
    """They show any changed bit of the prompt."""
    return reply.choices[0].logprobs.to_dict()["content"]


def cached(reply):
    return reply.usage.prompt_tokens_details.cached_tokens


@pytest.fixture(scope="module")
def client():
    with openai_client(DEEPSEEK, *FLAGS) as opened:
        yield opened


@pytest.fixture(scope="module")
def uncached():
    with openai_client(DEEPSEEK, *FLAGS, *NO_CACHE) as opened:
        yield opened


@pytest.fixture(scope="module")
def claude(client):
    with anthropic.Anthropic(base_url=client.server.url, api_key="none", max_retries=0) as opened:
        yield opened


def refused_by_anthropic(call, messages, **fields):
    with pytest.raises(anthropic.BadRequestError) as caught:
        call(model="any", messages=messages, **fields)
    assert caught.value.body["error"]["type"] == "invalid_request_error"
    return caught.value.body["error"]["message"]


@BOTH_WAYS
def test_logprobs_agree_with_the_reference(uncached, stream):
    logits = np.fromfile(DEEPSEEK / "image-logits.f32", "<f4").reshape(-1, FACTS["vocab"])[-1]
    expected = logits - np.logaddexp.reduce(logits.astype(np.float64))
    reply = ask(uncached, question(PHOTO), stream)
    top = scores(reply)[0]["top_logprobs"]
    assert reply.usage.prompt_tokens == len(FACTS["tokens"])
    assert [each["id"] for each in top] == np.argsort(-expected)[:20].tolist()
    assert all(abs(each["logprob"] - expected[each["id"]]) < 1e-3 for each in top)


def assert_same_prompt(client, claude, messages, blocks, items):
    """The other two APIs find the whole of the chat's prompt in the cache, images and all."""
    ask(client, messages, max_tokens=1)
    again = ask(client, messages, max_tokens=1)
    expected = (again.usage.prompt_tokens, cached(again))
    assert expected[1] >= expected[0] - 8

    usage = claude.messages.create(model="any", max_tokens=1, messages=blocks).usage
    found = usage.cache_read_input_tokens
    assert (usage.input_tokens + found, found) == expected
    assert claude.messages.count_tokens(model="any", messages=blocks).input_tokens == expected[0]
    usage = client.responses.create(input=items, max_output_tokens=1, extra_body=PLAIN).usage
    assert (usage.input_tokens, usage.input_tokens_details.cached_tokens) == expected


def test_the_apis_make_one_prompt_of_a_message(client, claude):
    def parts(image, kind="text"):
        return user([image(RED), {"type": kind, "text": "and"}, image(PHOTO)])

    items = parts(input_image, "input_text")
    assert_same_prompt(client, claude, parts(image_url), parts(image_block), items)


def tool_chat(*results):
    calls = [{"id": id_, "function": {"name": "f", "arguments": "{}"}} for id_ in "ab"]
    return [
        *user("Look"),
        {"role": "assistant", "tool_calls": calls},
        *({"role": "tool", "tool_call_id": id_, "content": [image_url(d)]} for id_, d in results),
    ]


def test_the_apis_make_one_prompt_of_tool_results(client, claude):
    results = [("b", GREEN), ("a", PHOTO)]
    uses = [{"type": "tool_use", "id": id_, "name": "f", "input": {}} for id_ in "ab"]
    answers = [
        {"type": "tool_result", "tool_use_id": id_, "content": [image_block(data)]}
        for id_, data in results
    ]
    blocks = [*user("Look"), {"role": "assistant", "content": uses}, *user(answers)]
    items = user("Look") + [
        {"type": "function_call", "call_id": id_, "name": "f", "arguments": "{}"} for id_ in "ab"
    ]
    items += [
        {"type": "function_call_output", "call_id": id_, "output": [input_image(data)]}
        for id_, data in results
    ]
    assert_same_prompt(client, claude, tool_chat(*results), blocks, items)


def test_images_follow_their_results_when_those_are_sorted(uncached):
    in_order = scores(ask(uncached, tool_chat(("a", RED), ("b", BLUE))))
    assert scores(ask(uncached, tool_chat(("b", BLUE), ("a", RED)))) == in_order
    assert scores(ask(uncached, tool_chat(("b", RED), ("a", BLUE)))) != in_order


# Drops some messages, writes the rest backwards, and shows only the user's images.
ODD_TEMPLATE = """{{ bos_token }}<｜User｜>
{%- for message in messages | reverse if message.name != 'old' %}
{%- for part in message.content %}
{%- if part.type == 'text' %}{{ part.text }}
{%- elif part.type == 'image_url' and message.role == 'user' %}<｜deepseek_image｜>
{%- endif %}
{%- endfor %}{% endfor %}<｜Assistant｜></think>"""


def test_images_follow_a_template_that_moves_and_drops_them(uncached, tmp_path):
    (copy(DEEPSEEK, tmp_path / "model") / "chat_template.jinja").write_text(ODD_TEMPLATE)
    messages = [
        *user([image_url(RED)]),
        {"role": "user", "name": "old", "content": [image_url(GREEN)]},
        *user([image_url(BLUE), text("\n\n")]),
    ]
    expected = scores(ask(uncached, user([image_url(BLUE), image_url(RED)])))
    with openai_client(tmp_path / "model", *FLAGS) as client:
        assert scores(ask(client, messages)) == expected
        hidden = [{"role": "system", "content": [image_url(GREEN)]}, *messages]
        assert "a place for 2 of these 3 images" in refused(ask, client, hidden)["message"]


def test_a_typed_placeholder_stays_text(client):
    def count(*parts):
        return ask(client, user(list(parts)), max_tokens=1).usage.prompt_tokens

    spelled = count(text(PLACEHOLDER)) - count(text(""))
    assert spelled > 1
    joint = len(tokenizer_of(DEEPSEEK).encode("\n\n", add_special_tokens=False))
    assert count(image_url(RED), text(PLACEHOLDER)) == count(image_url(RED)) + joint + spelled


@pytest.mark.parametrize("id_", [-1, -12345, -(2**31), 2**32 - 5])
def test_a_client_cannot_send_an_images_id(client, id_):
    reply = client.server.request("POST", "/v1/completions", body_of([5, id_, 6]))
    assert reply.status == 400
    assert "token 1 of the prompt" in reply.json()["error"]["message"]


def test_the_cache_knows_an_image_by_its_content(uncached):
    def about(data):
        return user([text(BEFORE), image_url(data), text(AFTER * 3)])

    # With a penalty, the sampler reads the prompt's ids.
    penalised = functools.partial(ask, repetition_penalty=1.3)
    fresh = {data: scores(penalised(uncached, about(data))) for data in (RED, GREEN, BLUE)}
    assert fresh[RED] != fresh[GREEN] != fresh[BLUE]

    def reuse(client, data):
        reply = penalised(client, about(data))
        assert scores(reply) == fresh[data]
        return cached(reply)

    start = FACTS["span_start"]
    with openai_client(DEEPSEEK, *FLAGS) as client:
        assert reuse(client, RED) == 0
        whole = reuse(client, RED)
        assert whole > start + FACTS["span_length"]
        assert reuse(client, GREEN) <= start
    with openai_client(DEEPSEEK, *FLAGS) as client:
        assert reuse(client, RED) == whole
        assert reuse(client, BLUE) <= start


def test_the_next_turn_resumes_after_an_image_that_ended_the_prompt(client, uncached):
    first = user([text(AFTER), image_url(png([9, 8, 7]))])
    image_end = ask(client, first).usage.prompt_tokens - len(["<｜Assistant｜>", "</think>"])
    second = [*first, {"role": "assistant", "content": "No"}, *user(BEFORE)]
    reply = ask(client, second)
    assert cached(reply) >= image_end
    assert scores(reply) == scores(ask(uncached, second))


def test_answers_together_equal_those_alone(uncached):
    chats = [question(data) for data in (RED, PHOTO, GREEN, RED)]
    chats += [user(BEFORE), tool_chat(("b", BLUE), ("a", PHOTO))]
    alone = [scores(ask(uncached, messages)) for messages in chats]
    assert all_at_once(lambda messages: scores(ask(uncached, messages)), chats) == alone
    choices = ask(uncached, chats[-1], n=3).choices
    assert [choice.logprobs.to_dict()["content"] for choice in choices] == [alone[-1]] * 3


@pytest.fixture(scope="module")
def slow(tmp_path_factory):
    """It scales every image up to about 4,300 positions, which keep its tower busy."""
    model = copy(DEEPSEEK, tmp_path_factory.mktemp("slow") / "model")
    with editing_json(model / "config.json") as config:
        config["vision_config"].update(max_image_tokens=4400, min_pixels=7_500_000)
        config["text_config"].update(max_position_embeddings=8192)
    with openai_client(model, "--ctx", 8192, "--parallel", 1, "--threads", 1) as opened:
        yield opened


def test_choices_share_an_image_and_leaving_during_its_tower_frees_the_slot(slow):
    """With a copy each, the choices would hold more positions than the server allows."""
    server = slow.server
    body = {"messages": user([image_url(RED)]), "n": 64, **PLAIN}
    with server.begin("/v1/chat/completions", body):
        server.wait_for_load(1, 63)
    wait_until(lambda: server.metrics()["requests_total", "cancelled"] == 64, "the cancel")
    server.wait_for_load(0)
    assert server.metrics()["prefilled_positions_total"] <= 2  # those before the image
    assert ask(slow, "Hi").usage.completion_tokens > 0


def test_decoding_holds_up_neither_other_requests_nor_the_exit():
    body = {"messages": user([image_block(png([1, 2, 3], 3000, 2000))] * 256)}
    with contextlib.ExitStack() as stack:
        with openai_client(DEEPSEEK) as client:
            link = stack.enter_context(client.server.begin("/v1/messages/count_tokens", body))
            for _ in range(2):
                assert ask(client, "Hi", max_tokens=1).choices
            assert not select.select([link], [], [], 0)[0]
        assert link.recv(12) == b"HTTP/1.1 503"


BAD = {
    "text": (b"just some text", "PNG or JPEG"),
    "truncated": (PHOTO[:2000], "image 2"),
    "base64": ("data:image/png;base64,@@@@", "base64"),
    "path": (str(DEEPSEEK / "image.png"), "data:"),
    "file-url": ((DEEPSEEK / "image.png").as_uri(), "data:"),
    "link": (None, "fetch"),
}


@pytest.mark.parametrize("case", BAD)
def test_a_bad_image_is_named_in_each_api(client, claude, case):
    data, words = BAD[case]
    data = data or f"{client.server.url}/assets/icon.svg"
    in_chat = refused(ask, client, user([image_url(RED), image_url(data)]), stream=True)
    items = user([input_image(RED), input_image(data)])
    in_response = refused(client.responses.create, input=items)
    assert (in_chat["param"], in_response["param"]) == ("messages", "input")
    blocks = user([image_block(RED), image_block(data)])
    for message in (
        in_chat["message"],
        in_response["message"],
        refused_by_anthropic(claude.messages.create, blocks, max_tokens=1),
        refused_by_anthropic(claude.messages.count_tokens, blocks),
    ):
        assert "image 2" in message
        assert words in message


def test_malformed_and_stored_images_are_refused(client, claude):
    for part in ({"type": "image_url"}, {"type": "image_url", "image_url": {"url": 5}}):
        assert "image 1 needs" in refused(ask, client, user([part]))["message"]
    assert "limit of 256" in refused(ask, client, user([image_url(RED)] * 257))["message"]
    items = user([{"type": "input_image", "file_id": "file_1"}])
    assert "stores no files" in refused(client.responses.create, input=items)["message"]
    blocks = user([{"type": "image", "source": {"type": "file", "file_id": "file_1"}}])
    assert "stores no files" in refused_by_anthropic(claude.messages.count_tokens, blocks)


def test_files_and_their_total_are_checked_before_any_is_decoded(client, claude):
    def said(*files, **fields):
        return refused(ask, client, user([image_url(data) for data in files]), **fields)["message"]

    assert said(*[HOLLOW] * 31).startswith("image 1: this PNG file is damaged")
    assert said(HOLLOW, PHOTO[:2000]).startswith("image 2: this PNG file is cut short")
    too_many = "2240 megapixels in all, and the limit for a request is 2200"
    assert too_many in said(*[HOLLOW] * 32)
    blocks = user([image_block(HOLLOW)] * 32)
    assert too_many in refused_by_anthropic(claude.messages.count_tokens, blocks)
    assert said(*[HOLLOW] * 8, n=4).startswith("image 1: this PNG file is damaged")


def test_decoding_stops_where_the_context_is_full(client, claude):
    count = CONTEXT // FACTS["span_length"]
    error = refused(ask, client, user([image_url(PHOTO)] * count + [image_url(HOLLOW)]))
    assert error["code"] == "context_length_exceeded"
    assert "at least" in error["message"]

    blocks = user([image_block(PHOTO)] * count)
    message = refused_by_anthropic(claude.messages.create, blocks, max_tokens=1)
    assert message.startswith("prompt is too long")
    assert claude.messages.count_tokens(model="any", messages=blocks).input_tokens > CONTEXT


def test_a_model_tells_whether_it_sees(client):
    def told(by):
        status = by.server.request("GET", "/dashboard/status").json()
        return status["vision"], by.models.list().data[0].architecture["input_modalities"]

    assert told(client) == (True, ["text", "image"])
    with openai_client(QWEN) as blind:
        assert told(blind) == (False, ["text"])
        error = refused(ask, blind, question(PHOTO))
        assert error["code"] == "unsupported_value"
        assert error["message"].startswith("image 1: ")
