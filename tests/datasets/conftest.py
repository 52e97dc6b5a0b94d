import pytest


@pytest.fixture(autouse=True)
def empty_cache(monkeypatch, tmp_path):
    monkeypatch.setenv("BCI_MTML_CACHE", str(tmp_path / "cache"))
