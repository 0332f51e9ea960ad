"""Points every test here at a stand-in Hub, and away from the user's token and cache."""

import os

import pytest

from support.hub import Hub
from support.hub_model import FILES, REPO


@pytest.fixture(autouse=True)
def hub(tmp_path, monkeypatch):
    for name in list(os.environ):
        if name.startswith("HF_") or name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)
    with Hub() as hub:
        hub.publish(REPO, FILES)
        monkeypatch.setenv("HF_ENDPOINT", hub.url + "/")
        monkeypatch.setenv("HF_HOME", str(tmp_path / "hf"))
        yield hub
