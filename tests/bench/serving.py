"""What batching and the prefix cache gain on the real small model (top-8 of 32).

cd tests && sudo python -m bench.serving
"""

import argparse
import contextlib
import json
import sys
import time
from pathlib import Path
from urllib.request import Request, urlopen

from bench import rig
from support.completions import NO_CACHE, all_at_once
from support.server import serve
from support.workers import using, worker

TOPICS = ["tides", "bread", "chess", "glaciers", "Python", "Rome", "bees", "jazz"]
LICENCE = Path("/usr/share/common-licenses/GPL-3")
FIRST_TURN_CHARACTERS = 9400


def chat(url: str, messages: list[dict[str, str]], n_tokens: int) -> tuple[str, list[float], int]:
    """The answer, the seconds from the request to each of its tokens, and the prompt's length."""
    body = {
        "messages": messages,
        "max_tokens": n_tokens,
        "temperature": 0,
        "stream": True,
        "stream_options": {"include_usage": True},
    }
    started, text, times, n_prompt = time.monotonic(), "", [], 0
    with urlopen(Request(f"{url}/v1/chat/completions", json.dumps(body).encode())) as stream:
        for chunk in (json.loads(line[6:]) for line in stream if line.startswith(b"data: {")):
            n_prompt = (chunk.get("usage") or {}).get("prompt_tokens", n_prompt)
            for choice in chunk["choices"]:
                if choice["delta"].get("content"):
                    text += choice["delta"]["content"]
                    times.append(time.monotonic() - started)
    return text, times, n_prompt


def user(text: str) -> dict[str, str]:
    return {"role": "user", "content": text}


def total_rate(url: str, n_streams: int, n_tokens: int) -> float:
    """From the first token of any stream to the last of all."""
    questions = [[user(f"Write a long essay on {topic}.")] for topic in TOPICS[:n_streams]]
    streams = all_at_once(lambda messages: chat(url, messages, n_tokens)[1], questions)
    start, end = min(times[0] for times in streams), max(times[-1] for times in streams)
    return float(sum(len(times) - 1 for times in streams) / (end - start))


def measure_batching(model: Path, options: argparse.Namespace, targets: rig.Targets) -> None:
    with contextlib.ExitStack() as stack:
        drives = [stack.enter_context(rig.at_speed(model, options.drive)) for _ in range(2)]
        workers = [stack.enter_context(worker(drive, "--cache", 0)) for drive in drives]
        server = stack.enter_context(
            serve(model, "--parallel", 8, "--draft", "off", *using(*workers), *NO_CACHE)
        )
        one, eight = (total_rate(server.url, count, options.tokens) for count in (1, 8))
    print(f"1 stream: {one:.2f} tok/s; 8 streams: {eight:.2f} tok/s in all")
    targets.at_least("8 streams against one", eight / one, 2)


def measure_turns(model: Path, targets: rig.Targets) -> None:
    messages = [user(f"{LICENCE.read_text()[:FIRST_TURN_CHARACTERS]}\n\nWhat is this text?")]
    with worker(model) as started:
        with serve(model, *using(started), *NO_CACHE) as server:
            chat(server.url, [user(LICENCE.read_text()[-1500:])], 1)  # Warms the worker's cache.
        with serve(model, *using(started)) as server:
            answer, (first, *_), n_prompt = chat(server.url, messages, 24)
            messages += [{"role": "assistant", "content": answer}]
            second = chat(server.url, [*messages, user("Who wrote it?")], 1)[1][0]
        with serve(model, *using(started)) as server:
            restarted = chat(server.url, [*messages, user("Is it still in use?")], 1)[1][0]
    print(f"First token after {n_prompt} tokens: {first:.2f} s; in the second turn {second:.2f} s")
    print(f"After a restart: {restarted:.2f} s")
    targets.at_least("the second turn starts sooner", first / second, 10)
    targets.at_least("also after a restart", first / restarted, 10)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--drive", type=float, default=250, help="each emulated drive's MB/s")
    parser.add_argument("--tokens", type=int, default=12, help="of each stream")
    options = parser.parse_args()
    model = rig.real_model_folder()
    rig.isolate(Path("/var/tmp"))
    targets = rig.Targets()
    measure_batching(model, options, targets)
    measure_turns(model, targets)
    sys.exit(targets.missed)


if __name__ == "__main__":
    main()
