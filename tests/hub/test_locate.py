"""The ways to name a model."""

from pathlib import Path

import pytest

from support.hub_model import pull, pull_error
from support.programs import shimmer


@pytest.fixture(autouse=True)
def checkpoint(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("my model").mkdir()
    for name in ("config.json", "model.safetensors", "model.gguf", "notes.txt"):
        Path("my model", name).touch()


@pytest.mark.parametrize("leaf", ["", "/", "/config.json", "/model.safetensors"])
def test_a_folder_or_a_file_in_it(leaf):
    assert pull(model=f"my model{leaf}") == Path("my model")


def test_a_spread_model_by_its_name(shimmer_home):
    (shimmer_home / "models" / "big").mkdir(parents=True)
    (shimmer_home / "models" / "big" / "spread.json").write_text("{}")
    assert pull(model="big") == shimmer_home / "models" / "big"


@pytest.mark.parametrize(
    ("model", "advice"),
    [
        ("acme/tiny-moe", "write hf://acme/tiny-moe"),
        ("https://huggingface.co/acme/tiny-moe", "write hf://acme/tiny-moe"),
        ("my model/notes.txt", "give the folder that holds config.json"),
        ("big", "no folder or spread model named 'big'"),
        ("./gone", "no folder './gone'"),
        ("", "no folder"),
        pytest.param("x" * 5000, "give a checkpoint folder", id="long"),
    ],
)
def test_what_is_no_model_gets_advice(hub, model, advice):
    assert advice in pull_error(model=model)
    assert hub.requests == []


@pytest.mark.parametrize(
    "name",
    ["", "a", "a/", "/b", "a/b/c", "../b", "a/..", "a/b@", "a/b@../c", "a/b?c", "a/" + "b" * 97],
)
def test_a_malformed_hub_name_is_a_usage_error(hub, name):
    assert "hf://org/repo" in shimmer("pull", f"hf://{name}", code=2).stderr
    assert hub.requests == []
