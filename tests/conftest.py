import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=40)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    """No test touches the real keyring."""
    monkeypatch.setenv("PTYKIT_HOME", str(tmp_path / "home"))
    monkeypatch.delenv("PTYKIT_PASSPHRASE", raising=False)
    return tmp_path / "home"
