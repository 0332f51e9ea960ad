"""`shimmer chat`, over a pipe and on a terminal."""

import contextlib
import os
import pty
import signal
import string
import subprocess
import termios

import numpy as np
import pytest

from support.checkpoints import DEEPSEEK, SMALLEST, copy, editing_tensors, tokenizer_of
from support.programs import SHIMMER, shimmer
from support.runs import refusal, run
from support.stores import bank_files, read_index, spread
from support.vision import PICTURE, with_vision
from support.workers import PATIENCE_S, background, using, wait_for_output, wait_until, worker

TOKENIZER = tokenizer_of(SMALLEST)
LENGTH = 12
GREEDY = ["--temp", 0, "-n", LENGTH]


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    """A random model that writes only capitals and digits, which tokenize back to the same ids."""
    folder = copy(SMALLEST, tmp_path_factory.mktemp("model"))
    spoken = [TOKENIZER.token_to_id(each) for each in string.ascii_uppercase + string.digits]
    with editing_tensors(folder) as tensors:
        head = tensors["lm_head.weight"]
        head[~np.isin(np.arange(len(head)), spoken)] = 0
    return folder


def answers(model, *messages, system=None):
    """The answers in a conversation, each from a fresh run on the whole of it so far."""
    history = f"<|turn|>system\n{system}<|end_of_turn|>\n" if system else ""
    texts = []
    for message in messages:
        history += f"<|turn|>user\n{message}<|end_of_turn|>\n<|turn|>assistant\n"
        texts.append(run(model, tokens=TOKENIZER.encode(history).ids, n=LENGTH).report["text"])
        history += f"{texts[-1]}<|end_of_turn|>\n"
    return texts


def chat(model, typed, *flags):
    return shimmer("chat", model, *GREEDY, *flags, stdin=typed).stdout.split()


def test_each_answer_sees_the_conversation_so_far(model):
    expected = answers(model, "Hello", "Ça va? 世界", "Hello")
    assert expected[0] != expected[2]
    assert chat(model, "Hello\nÇa va? 世界\nHello\n", "--local-workers", 2) == expected


def test_clear_forgets_all_but_the_system_message(model):
    expected = answers(model, "Hello", system="Be brief.")
    assert chat(model, "Hello\n/clear\nHello\n", "--system", "Be brief.") == expected * 2


@pytest.mark.parametrize(
    "typed",
    ["Hello", "Hello\r\n", "\ufeffHello\n", "\nHello\n\n", "Hello\n/exit\nMore\n"],
    ids=ascii,
)
def test_one_message_however_it_is_typed(model, typed):
    assert chat(model, typed) == answers(model, "Hello")


def test_message_too_long_for_the_context_fails_a_script(model):
    assert "--ctx" in refusal("chat", model, "--ctx", 64, stdin="x " * 50 + "\nHello\n")


def read_until(descriptor, text):
    seen = b""
    while text.encode() not in seen:
        wait_for_output(descriptor)
        more = os.read(descriptor, 4096)
        assert more, seen
        seen += more


def test_answers_over_a_pipe_before_the_next_line_arrives(model):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
    messages = ["Hello", "More"]
    with background(SHIMMER, "chat", model, *GREEDY, **pipes) as process:
        for message, answer in zip(messages, answers(model, *messages), strict=True):
            process.stdin.write(f"{message}\n".encode())
            read_until(process.stdout.fileno(), answer)
        process.stdin.close()
        assert process.wait(PATIENCE_S) == 0


@contextlib.contextmanager
def on_a_terminal(model, *flags):
    """Yields the chat's process and `press`, which types keys and awaits a text on the screen."""
    keyboard, terminal = pty.openpty()
    streams = {"stdin": terminal, "stdout": terminal, "stderr": terminal}
    environment = os.environ | {"TERM": "xterm", "LC_ALL": "C.UTF-8"}

    def press(keys, expect=""):
        # Until the line editor takes over, the kernel would act on the control keys itself.
        wait_until(lambda: not termios.tcgetattr(terminal)[3] & termios.ICANON, "the line editor")
        os.write(keyboard, keys.encode())
        read_until(keyboard, expect)

    try:
        command = [SHIMMER, "chat", model, *GREEDY, *flags]
        with background(*command, env=environment, **streams) as process:
            yield process, press
    finally:
        os.close(keyboard)
        os.close(terminal)


@pytest.mark.parametrize("goodbye", ["/exit\n", "\x04"], ids=["exit", "ctrl-d"])
def test_line_editing_on_a_terminal(model, goodbye):
    with on_a_terminal(model) as (process, press):
        backspace, line_start = "\x7f", "\x01"
        press(f"élloo{backspace}{line_start}H\n", expect=answers(model, "Héllo")[0])
        press(goodbye)
        assert process.wait(PATIENCE_S) == 0


def test_conversation_on_a_terminal_outlives_a_message_that_is_too_long(model):
    first, second = answers(model, "Hello", "More")
    with on_a_terminal(model, "--ctx", 100) as (_, press):
        press("Hello\n", expect=first)
        press("x " * 60 + "\n", expect="--ctx")
        press("More\n", expect=second)


def test_a_long_look_at_an_image_shows_its_progress_and_can_be_interrupted(tmp_path):
    model = with_vision(tmp_path, {"max_image_tokens": 4096, "min_pixels": 6_000_000})
    with on_a_terminal(model, "--threads", 1, "--ctx", 4096, "--verbose") as (process, press):
        press("/image absent.png\n", expect="cannot open absent.png")
        press(f"/image {PICTURE}\n", expect="goes with your next message")
        press("What?\n", expect="looking at image 1 [")
        process.send_signal(signal.SIGINT)
        press("", expect="the message and its images were dropped: interrupted")
        press("Hello\n", expect="prompt tokens computed")


def test_conversation_ignores_the_late_reply_of_a_worker_that_was_stopped(model):
    first, second = answers(model, "Hello", "More")
    with worker(model) as sleeper, on_a_terminal(model, *using(sleeper)) as (_, press):
        press("Hello\n", expect=first)
        sleeper.process.send_signal(signal.SIGSTOP)
        press("Else\n", expect=f"{sleeper.address} has been silent")
        sleeper.process.send_signal(signal.SIGCONT)
        # A worker is not taken back while it owes a reply. This work waits behind that.
        run(model, *using(sleeper), tokens=[5], n=1)
        press("More\n", expect=second)


def test_conversation_outlives_a_failure_between_two_tables(tmp_path, shimmer_home):
    source = copy(DEEPSEEK, tmp_path / "source")
    (source / "chat_template.jinja").write_text("{{ messages[-1].content }}")
    spread(source, None)
    # The experts of layer 2, which comes after one table is read and before the other, in layer 3.
    path = bank_files(shimmer_home / "stores" / "local-1")[2]
    sound = path.read_bytes()
    path.write_bytes(sound[: read_index(path).data_start].ljust(len(sound), b"\0"))
    with on_a_terminal("tiny", "--verbose") as (_, press):
        press("Hello\n", expect="shimmer: error")
        path.write_bytes(sound)
        press("Quite other words\n", expect="prompt tokens computed")
