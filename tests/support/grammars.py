"""Talks to grammar_driver."""

import contextlib
import json
import subprocess

from tokenizers import Tokenizer

from support.programs import BUILD


class Grammars:
    def __init__(self, process, folder):
        self.process = process
        self.tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))

    def ask(self, **request):
        self.process.stdin.write(json.dumps(request) + "\n")
        self.process.stdin.flush()
        return json.loads(self.process.stdout.readline())

    def feed(self, texts, **grammar):
        feeds = [self.tokenizer.encode(text, add_special_tokens=False).ids for text in texts]
        reply = self.ask(feeds=feeds, **grammar)
        assert "error" not in reply, reply
        return reply

    def allows(self, schema, texts):
        verdicts = self.feed(texts, schema=schema)["verdicts"]
        return [verdict in ("complete", "over") for verdict in verdicts]

    def walk(self, count, **request):
        reply = self.ask(walks=count, **request)
        assert "error" not in reply, (reply, request)
        return [bytes.fromhex(text).decode() for text in reply["texts"]]


@contextlib.contextmanager
def grammars(folder):
    command = [BUILD / "tests" / "grammar_driver", folder]
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, encoding="utf-8"
    ) as process:
        try:
            yield Grammars(process, folder)
        except BaseException:
            process.kill()
            raise
    assert process.returncode == 0
