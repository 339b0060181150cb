import functools
from types import SimpleNamespace
from unittest import mock

import pytest
from hypothesis import settings

import support

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=40)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    """No test touches the real keyring."""
    monkeypatch.setenv("PTYKIT_HOME", str(tmp_path / "home"))
    monkeypatch.delenv("PTYKIT_PASSPHRASE", raising=False)
    return tmp_path / "home"


@pytest.fixture(scope="module")
def seeded():
    """How well a short training goes depends on the key and the labels, so these are fixed."""
    fixed = SimpleNamespace(token_hex=lambda size: "00" * size)
    attempts = mock.patch.multiple("ptykit.marking.attempts", secrets=fixed, now=lambda: "2027-01-01T00:00:00Z")
    with mock.patch("ptykit.store.key.secrets", fixed), attempts:
        yield


@pytest.fixture
def cli(capsys):
    """Run a ptykit command in this process."""
    return functools.partial(support.run_cli, capsys)


@pytest.fixture
def model(tmp_path):
    return support.save_classifier(tmp_path / "model.onnx")


@pytest.fixture
def data(tmp_path):
    return support.save_data(tmp_path / "data.npz")
