"""Fixtures that every suite shares."""

import collections

import pytest

MOST_SANITIZED_CASES = 4


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Of a test with many cases, all but a few that are evenly spaced count as repeats."""
    cases = collections.defaultdict(list)
    for item in items:
        if not item.get_closest_marker("repeats"):
            cases[item.nodeid.partition("[")[0]].append(item)
    for each in cases.values():
        kept = {i * len(each) // MOST_SANITIZED_CASES for i in range(MOST_SANITIZED_CASES)}
        for index, item in enumerate(each):
            # Each family's own arithmetic is no repeat.
            if index not in kept and item.path.name != "test_tiny_models.py":
                item.add_marker(pytest.mark.repeats)


@pytest.fixture(autouse=True)
def shimmer_home(tmp_path, monkeypatch):
    """Keeps each test's state out of the user's own."""
    home = tmp_path / "shimmer-home"
    monkeypatch.setenv("SHIMMER_HOME", str(home))
    return home
