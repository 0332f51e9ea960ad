"""The dashboard, in a browser."""

import signal
from base64 import b64encode

import pytest

pytest.importorskip("selenium")

from selenium.webdriver import ActionChains, Keys
from selenium.webdriver.common.by import By

from support.browser import chromium
from support.checkpoints import DEEPSEEK, copy
from support.image_files import saved
from support.scripted import scripted_model
from support.server import serve
from support.workers import cluster, using, wait_until, worker

HTML = "<img src=x onerror=alert(1)>"
SCRIPTS = {
    "muse": ["<think>", "Let me", " see.", "</think>", "Héllo", " there", "!"],
    "again": ["Still", " here."],
    "markup": [
        f"{HTML} ![a](b.png)\n\n",
        "1. **bold** `<b>`\n  - 2 * 3 * 4\n\n|h|\n|-|\n|<i>|\n",
        "```html\n<script>alert(2)</script>\n```",
    ],
}

# Passes on an answer a byte at a time, and holds it after the given text until `release()`.
HOLD_STREAM = """
const [mark, real] = [arguments[0], fetch];
const released = new Promise((resolve) => window.release = resolve);
window.fetch = async (path, options) => {
  const response = await real(path, options);
  if (!options.body) return response;
  let seen = "";
  return new Response(response.body.pipeThrough(new TransformStream({
    async transform(bytes, out) {
      for (const byte of bytes) {
        out.enqueue(Uint8Array.of(byte));
        seen += String.fromCharCode(byte);
        if (byte === 10 && seen.includes(mark)) await released;
      }
    },
  })));
};
"""

# What no small cluster on loopback gives: markup for a worker's name, and 93 x 896 experts.
STAGE_CLUSTER = """
const [text, real] = [arguments[0], fetch];
window.fetch = async (path, options) => {
  const body = await (await real(path, options)).json();
  if (body.workers) {
    Object.assign(body.workers[0], {address: text, up: false, fault: text});
    body.failure = text;
    body.tokens.decoded++;
  } else {
    body.uses = Array.from({length: 93}, (_, layer) =>
      Array.from({length: 896}, (_, expert) => 1000 * layer + expert));
  }
  return Response.json(body);
};
"""

# A driver can neither drag a file in from the desktop nor put one on the clipboard.
HAND_OVER = """
const [how, name, type, bytes] = arguments;
const data = new DataTransfer();
data.items.add(new File([Uint8Array.from(bytes)], name, {type}));
const options = {bubbles: true, cancelable: true, clipboardData: data, dataTransfer: data};
const event = new (how === "paste" ? ClipboardEvent : DragEvent)(how, options);
return !document.querySelector(how === "paste" ? "textarea" : "#messages").dispatchEvent(event);
"""
SUBMIT_AFTER_DROP = """
addEventListener("drop", () => document.forms.composer.requestSubmit(), {once: true});
"""


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return scripted_model(tmp_path_factory.mktemp("models") / HTML, SCRIPTS)


@pytest.fixture(scope="module")
def server(model):
    with serve(model) as running:
        yield running


@pytest.fixture(scope="module")
def browser():
    with chromium() as running:
        yield running


@pytest.fixture
def page(browser):
    browser.console(), browser.requests()
    yield browser
    browser.driver.get("about:blank")


def say(page, text):
    page.find("textarea").send_keys(text, Keys.ENTER)


def wait_for_answers(page, *answers):
    def are_shown():
        return page.texts("[aria-busy=false] .answer") == list(answers)

    wait_until(are_shown, answers)


def test_a_chat_streams_with_its_reasoning(page, server):
    page.open(server.url)
    page.run(HOLD_STREAM, " see.")
    say(page, "muse")
    page.wait_for(".reasoning div", "Let me see.")
    assert page.texts(".answer") == []
    assert page.texts("#composer button") == ["Stop"]

    page.run("release()")
    wait_for_answers(page, "Héllo there!")
    assert page.texts(".reasoning div") == []
    page.find(".reasoning summary").send_keys(Keys.ENTER)
    assert page.texts(".reasoning div") == ["Let me see."]
    page.wait_for(".assistant .note", "tok/s · 8 tokens")

    say(page, "again")
    wait_for_answers(page, "Héllo there!", "Still here.")
    cached = server.metrics()["cached_tokens_total"]
    assert cached > 0
    assert f" {cached:.0f} of " in page.texts(".assistant .note")[1]
    page.find("#phases [value=prefill]").click()
    page.wait_for("#bottleneck", "Bottleneck: ")
    page.find("#new-chat").click()
    assert page.texts(".message") == []

    assert page.console() == []
    urls = [url for url in page.requests() if url.startswith(("http", "ws"))]
    assert f"{server.url}/v1/chat/completions" in urls
    assert all(url.startswith(f"{server.url}/") for url in urls)


def test_output_and_names_stay_text_and_fit_a_phone(page, model):
    with serve(model) as server:
        page.open(server.url, width=360, height=700)
        page.wait_for("#model", HTML)
        say(page, "markup")
        page.wait_for("[aria-busy=false] pre", "<script>alert(2)</script>")
        assert page.texts(".answer p") == [f"{HTML} ![a](b.png)"]
        assert page.texts(".answer :is(strong, code, ol ul, td)") == [
            *("bold", "<b>", "2 * 3 * 4", "<i>")
        ]
        say(page, HTML)
        page.wait_for(".user", HTML)
        page.wait_for("#composer button", "Send")

        page.run(STAGE_CLUSTER, HTML)
        page.find("#views [value=cluster]").click()
        for place in (".worker th", ".fault", "#banner"):
            page.wait_for(place, HTML)
        page.wait_for("#experts-note", "93 layers × 896 experts")
        page.run("document.querySelector('#heat').focus()")
        keys = [Keys.DOWN, Keys.DOWN, Keys.RIGHT]
        ActionChains(page.driver).send_keys(*keys).perform()
        page.wait_for("#heat-tip", "Layer 2, expert 1\n2,001 tokens")

        assert page.run("return document.querySelectorAll('img, script, b, i').length") == 2
        spills = "return [document.body, cluster].some((it) => it.scrollWidth > it.clientWidth)"
        assert not page.run(spills)
        assert page.console() == []


def test_the_key_is_asked_for_and_stays_out_of_urls(page, model):
    with serve(model, "--api-key", "sesame") as server:
        page.open(server.url)
        page.wait_for("dialog", "API key")
        assert page.texts("#key-error") == []
        page.find("#key").send_keys("wrong", Keys.ENTER)
        page.wait_for("#key-error", "refused")
        page.find("#key").send_keys("sesame", Keys.ENTER)
        page.wait_for("#health", "Healthy")

        page.driver.refresh()
        say(page, "again")
        wait_for_answers(page, "Still here.")
        assert not any("sesame" in url for url in page.requests())
        assert all("401" in message for message in page.console())


def test_a_killed_worker_is_shown_and_the_chat_goes_on(page, model):
    with cluster(model, 2) as (first, second), serve(model, *using(first, second)) as server:
        page.open(server.url)
        say(page, "muse")
        wait_for_answers(page, "Héllo there!")
        page.wait_for("#workers-note", "2 of 2 up")

        first.kill()
        page.wait_for("#health", "Degraded")
        assert page.texts(".worker .pill") == ["Down", "Up"]
        assert first.address in page.texts(".fault")[0]
        say(page, "again")
        wait_for_answers(page, "Héllo there!", "Still here.")

        with worker(model, listen=first.address):
            page.wait_for("#health", "Healthy")
            assert page.texts(".worker .pill") == ["Up", "Up"]
            assert page.texts(".fault") == []
        assert page.console() == []


def test_stopping_errors_and_a_server_that_goes_and_returns(page, model):
    with worker(model) as only:
        with serve(model, *using(only), "--ctx", 64) as server:
            page.open(server.url)
            only.process.send_signal(signal.SIGSTOP)
            say(page, "muse")
            server.wait_for_load(1)
            page.find("[name=stop]").click()
            page.wait_for(".assistant .note", "Stopped")
            only.process.send_signal(signal.SIGCONT)
            wait_until(lambda: server.metrics()["requests_total", "cancelled"] == 1, "the cancel")

            # A message that got no answer is back in the box.
            say(page, "x" * 64)
            page.wait_for(".assistant .error", "context")
            assert page.find("textarea").get_property("value") == "muse" + "x" * 64

        page.wait_for("#banner", "unreachable")
        with serve(model, *using(only), "--port", server.address[1]):
            page.wait_for("#health", "Healthy")
            assert page.texts("#banner") == []


def names(page, place):
    """Of the thumbnails, as a screen reader says them."""
    found = page.driver.find_elements(By.CSS_SELECTOR, f"{place} canvas")
    return [each.accessible_name for each in found]


def hand_over(page, how, name, kind, data):
    """Whether the page took the file, which the browser otherwise would."""
    return page.run(HAND_OVER, how, name, kind, list(data))


def test_images_are_attached_shown_and_sent(page, server, tmp_path):
    photo, small = DEEPSEEK / "image.png", DEEPSEEK / "image-small.png"
    page.open(server.url)
    page.wait_for("#health", "Healthy")
    assert page.texts("#composer button") == ["Send"]
    assert hand_over(page, "drop", "a.png", "image/png", small.read_bytes())
    page.wait_for("#attach-error", "cannot see images")

    # It samples by default, and an answer that happened to be empty would bring the images back.
    greedy = copy(DEEPSEEK, tmp_path / "greedy")
    (greedy / "generation_config.json").write_text('{"do_sample": false}')
    with serve(greedy, "--ctx", 128) as seeing:
        page.open(seeing.url, width=360, height=700)
        page.wait_for("#composer button", "Attach")
        page.find("[type=file]").send_keys(f"{photo}\n{DEEPSEEK / 'config.json'}")
        page.wait_for("#attach-error", "config.json was not attached: only PNG and JPEG")
        assert hand_over(page, "paste", HTML, "image/png", small.read_bytes())
        assert hand_over(page, "drop", "untyped", "", small.read_bytes())
        assert hand_over(page, "drop", "webp.jpg", "image/jpeg", saved("WebP"))
        page.wait_for("#attach-error", "webp.jpg was not attached: only PNG and JPEG")

        # A message that is sent while a file is being read does not go without it.
        page.run(SUBMIT_AFTER_DROP)
        assert hand_over(page, "drop", "broken.jpg", "image/jpeg", b"\xff\xd8\xff")
        page.wait_for("#attach-error", "broken.jpg was not attached: it cannot be read")
        assert page.texts(".message") == []
        assert names(page, "#attachments") == ["image.png", HTML, "untyped"]
        page.find("[aria-label='Remove untyped']").send_keys(Keys.ENTER)
        assert page.find("#attach-news").get_property("textContent") == "Removed untyped"
        assert page.driver.switch_to.active_element == page.find("textarea")
        assert page.console() == []

        # A message that is refused comes back with its images.
        say(page, "~" * 100)
        page.wait_for(".assistant .error", "context")
        assert names(page, "#attachments") == ["image.png", HTML]
        page.find("#new-chat").click()
        page.find("textarea").clear()
        page.find("[name=thinking]").send_keys("Off")
        say(page, "What?")
        page.wait_for("[aria-busy=false] .note", "cached")
        assert (names(page, ".user"), names(page, "#attachments")) == (["image.png", HTML], [])
        assert not page.run("return document.body.scrollWidth > document.body.clientWidth")

        # The same files, sent by another client, are the prompt that is now cached.
        urls = [f"data:;base64,{b64encode(path.read_bytes()).decode()}" for path in (photo, small)]
        parts = [{"type": "image_url", "image_url": url} for url in urls]
        messages = [{"role": "user", "content": [*parts, {"type": "text", "text": "What?"}]}]
        body = {"messages": messages, "max_tokens": 1, "reasoning_effort": "none"}
        usage = seeing.request("POST", "/v1/chat/completions", body).json()["usage"]
        assert usage["prompt_tokens_details"]["cached_tokens"] >= usage["prompt_tokens"] - 8
