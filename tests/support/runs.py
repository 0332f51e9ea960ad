"""Runs `shimmer run` for its tokens and logits, and checks how commands fail."""

import json
import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from support.programs import shimmer

TOLERANCE = 1e-3  # Between --precise and a reference implementation.


@dataclass
class Run:
    report: dict
    logits: np.ndarray  # [prompt + generated - 1][vocab]
    stderr: str

    @property
    def tokens(self):
        return self.report["tokens"]

    def total(self, counter):
        return sum(worker[counter] for worker in self.report["workers"])


def ids(tokens):
    return ",".join(map(str, tokens))


def run(model, *flags, tokens=None, n=4, temp=0, ignore_eos=True, **options):
    """Generates `n` tokens after `tokens`, or after a prompt given in the flags."""
    # What `auto` drafts depends on timing, and so would the counts of reads.
    arguments = ["run", model, "--json", "-n", n, *flags]
    arguments += [] if "--draft" in flags else ["--draft", "off"]
    arguments += [] if tokens is None else ["--tokens", ids(tokens)]
    arguments += [] if temp is None else ["--temp", temp]
    arguments += ["--ignore-eos"] if ignore_eos else []
    with tempfile.TemporaryDirectory() as scratch:
        path = Path(scratch) / "logits.f32"
        done = shimmer(*arguments, "--logits-out", path, **options)
        values = np.fromfile(path, "<f4")
    report = json.loads(done.stdout)
    rows = len(report["prompt_tokens"]) + max(len(report["tokens"]) - 1, 0)
    assert np.isfinite(values).all()
    return Run(report, values.reshape(rows, -1), done.stderr)


def assert_same_bits(actual, expected):
    assert actual.tokens == expected.tokens
    np.testing.assert_array_equal(actual.logits.view("<u4"), expected.logits.view("<u4"))


def error_in(stderr):
    """The coordinator's error message, without the log lines before it."""
    _, prefix, message = stderr.partition("shimmer: error: ")
    assert prefix, stderr
    return message


def refusal(*arguments, code=1, timeout=30, **options):
    """The error message of a command that must fail without printing a result."""
    done = shimmer(*arguments, code=code, timeout=timeout, **options)
    assert done.stdout == ""
    return error_in(done.stderr)
