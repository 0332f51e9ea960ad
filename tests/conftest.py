"""Fixtures that every suite shares."""

import pytest


@pytest.fixture(autouse=True)
def shimmer_home(tmp_path, monkeypatch):
    """Keeps each test's state out of the user's own."""
    home = tmp_path / "shimmer-home"
    monkeypatch.setenv("SHIMMER_HOME", str(home))
    return home
