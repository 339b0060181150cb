import importlib
import textwrap

import pytest

import ptykit
from ptykit import registry

HEADER = """
from dataclasses import dataclass, field
from typing import ClassVar
from ptykit.hookspecs import hookimpl
"""
SCHEME = """
@dataclass(frozen=True)
class Mine:
    "My own scheme."
    name: ClassVar[str] = "%s"
    trigger: ClassVar[str] = "fixed"
    embedder: ClassVar[str] = "ptynet"
    verifier: ClassVar[str] = "keyed"

@hookimpl
def ptykit_schemes():
    return [Mine]
"""


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Lay out a package with an entry point, as pip would."""
    site = tmp_path / "site"

    def install(source):
        module = f"extra_{tmp_path.name}"
        (info := site / "extra_package-1.0.dist-info").mkdir(parents=True)
        (info / "METADATA").write_text("Metadata-Version: 2.1\nName: extra-package\nVersion: 1.0\n")
        (info / "entry_points.txt").write_text(f"[ptykit]\nextra = {module}\n")
        (site / f"{module}.py").write_text(HEADER + textwrap.dedent(source))
        monkeypatch.syspath_prepend(site)
        importlib.invalidate_caches()
        registry.installed.cache_clear()

    yield install
    registry.installed.cache_clear()


def test_our_own_plugins_load_and_describe_their_options(cli):
    listing = cli("plugins", "--json").json
    assert listing["broken"] == {}
    found = {(component["kind"], component["name"]) for component in listing["components"]}
    assert {("scheme", "ptynet"), ("trigger", "fixed"), ("embedder", "ptynet"), ("verifier", "keyed")} <= found
    assert all(c["summary"] and all(option["help"] for option in c["options"]) for c in listing["components"])
    assert "--set ptynet.recipe=gate" in cli("plugins", "ptynet").out
    assert cli("plugins", "nope").code == 2


def test_an_installed_scheme_gets_a_flag_and_can_be_layered(cli, install, model):
    install(SCHEME % "my-own")
    assert "My own scheme. [extra-package]" in cli("plugins").out
    result = cli("wrap", model, "--my-own", "--ptynet", "--recipient", "a", "--recipient", "b", "--json").json
    assert result["trigger_hits"] == result["trigger_queries"] == 128
    found = ptykit.verify(result["files"][1])
    assert (found.trigger_hits, found.recipients, set(found.mark.schemes)) == (128, ("b",), {"ptynet", "my-own"})


@pytest.mark.parametrize(
    ("source", "why"),
    [
        ("import no_such_module", "no_such_module"),
        ("raise SystemExit('giving up')", "giving up"),
        ("@hookimpl\ndef ptykit_scheme(): return []", "ptykit_scheme"),
        ("@hookimpl\ndef ptykit_triggers(): return [int]", "not a dataclass"),
        (SCHEME.replace("ptykit_schemes", "ptykit_verifiers") % "x", "lacks decide"),
        (SCHEME % "ptynet", "taken by ptykit"),
    ],
)
def test_a_broken_plugin_is_named_and_stops_nothing_else(cli, install, model, source, why):
    install(source)
    listing = cli("plugins")
    assert listing.code == 0 and "extra (extra-package)" in listing.out and why in listing.out
    wrapped = cli("wrap", model, "--ptynet")
    assert wrapped.code == 0 and "extra-package" in wrapped.err
