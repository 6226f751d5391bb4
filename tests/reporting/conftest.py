import pytest

from sparkjoins.execution import ledger


@pytest.fixture(autouse=True)
def _empty_ledger(monkeypatch):
    monkeypatch.setattr(ledger, "_ledgers", [])
