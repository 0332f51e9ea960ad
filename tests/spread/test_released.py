"""What earlier releases stored still opens.

Each archive in fixtures/released is a home that the commit of its name wrote. To add one, run
`cd tests && SHIMMER_BUILD=ITS_BUILD python -m spread.test_released ARCHIVE`.
"""

import os
import sys
import tarfile
import tempfile
from pathlib import Path

import pytest

from support.checkpoints import DEEPSEEK, PROMPT, editing_json, name_of
from support.completions import NO_CACHE, complete, some_ids
from support.programs import FIXTURES, shimmer
from support.runs import assert_same_bits, run
from support.server import serve
from support.stores import spread

SPREAD = FIXTURES / "hy_v3-fp8"
SERVED = [SPREAD, DEEPSEEK]
FIRST = some_ids(1, 40)


def write_home(archive):
    with tempfile.TemporaryDirectory() as home:
        os.environ["SHIMMER_HOME"] = home
        spread(SPREAD, None, "--local-workers", 2)
        with editing_json(Path(home) / "models" / "tiny" / "spread.json") as record:
            record["source"] = "/nowhere"
        for model in SERVED:
            with serve(model) as server:
                complete(server, FIRST, 1)
        with tarfile.open(archive, "w:xz") as tar:
            for folder in "models", "stores", "prefixes":
                tar.add(Path(home) / folder, folder)


@pytest.fixture(params=sorted((FIXTURES / "released").glob("*.tar.xz")), ids=name_of, autouse=True)
def released_home(request, shimmer_home):
    with tarfile.open(request.param) as tar:
        tar.extraction_filter = getattr(tarfile, "data_filter", None)
        tar.extractall(shimmer_home)


def test_a_spread_model_runs_and_moves():
    expected = run(SPREAD, tokens=PROMPT)
    assert_same_bits(run("tiny", "--draft", "on", tokens=PROMPT), expected)
    assert 0 < spread("tiny", None, "--local-workers", 3) < 0.5
    shimmer("verify", "tiny")
    assert_same_bits(run("tiny", "--draft", "on", tokens=PROMPT), expected)


def test_a_spread_model_gains_its_head():
    assert spread(SPREAD, None) == pytest.approx(1 / 3, abs=0.01)
    shimmer("verify", "tiny")
    there, here = (run(each, "--draft", "on", tokens=PROMPT, n=8) for each in ("tiny", SPREAD))
    assert_same_bits(there, here)
    assert there.report["drafted"] == here.report["drafted"] > 0


@pytest.mark.parametrize("model", SERVED, ids=name_of)
def test_a_conversation_goes_on(model):
    second = FIRST + some_ids(2, 20)
    with serve(model, "--draft", "on") as server, serve(model, *NO_CACHE) as fresh:
        assert complete(server, second) == (complete(fresh, second)[0], len(FIRST))


if __name__ == "__main__":
    write_home(sys.argv[1])
