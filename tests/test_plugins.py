import importlib
import secrets
import shutil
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
VERIFIER = """
from ptykit_verifiers.keyed import Keyed

@dataclass(frozen=True)
class Strict(Keyed):
    name: ClassVar[str] = "strict"

@hookimpl
def ptykit_verifiers():
    return [Strict]
"""


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Lay out a package with an entry point, as pip would."""
    site = tmp_path / "site"

    def install(source, name="extra"):
        module = f"{name}_{secrets.token_hex(4)}"
        (info := site / f"{name}_package-1.0.dist-info").mkdir(parents=True, exist_ok=True)
        (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {name}-package\nVersion: 1.0\n")
        (info / "entry_points.txt").write_text(f"[ptykit]\n{name} = {module}\n")
        (site / f"{module}.py").write_text(HEADER + textwrap.dedent(source))
        monkeypatch.syspath_prepend(site)
        importlib.invalidate_caches()
        registry.installed.cache_clear()
        return info

    yield install
    registry.installed.cache_clear()


def test_our_own_plugins_load_and_describe_their_options(cli):
    listing = cli("plugins", "--json").json
    assert listing["broken"] == {}
    found = {(component["kind"], component["name"]) for component in listing["components"]}
    assert {("scheme", "ptynet"), ("trigger", "fixed"), ("embedder", "ptynet"), ("verifier", "keyed")} <= found
    assert all(c["summary"] and all(option["help"] for option in c["options"]) for c in listing["components"])
    assert "--set ptynet.recipe=gate" in cli("plugins", "ptynet").out
    assert "--set hidden.strength" in cli("plugins", "ye").out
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
        (SCHEME % "ptynet", "taken by ptykit; rename it in extra-package"),
        ("PTYKIT_API = 2", "extra-package was written for plugin API 2, and this ptykit has API 1; upgrade ptykit"),
        ("PTYKIT_API = 0", "upgrade extra-package"),
        ("PTYKIT_API = '1'", "must be a whole number"),
    ],
)
def test_a_broken_plugin_is_named(cli, install, source, why):
    install(source)
    for listing in cli("plugins"), cli("plugins", "extra-package"):
        assert listing.code == 0 and "extra (extra-package)" in listing.out and why in listing.out
    assert why in cli("wrap", "--help").err


def test_a_broken_plugin_stops_nothing_else(cli, install, model):
    install("import no_such_module")
    wrapped = cli("wrap", model, "--ptynet")
    assert wrapped.code == 0 and "extra-package" in wrapped.err


def test_a_clash_between_two_strangers_names_both(cli, install):
    install("PTYKIT_API = 1\n" + SCHEME % "my-own", "early")
    install(SCHEME % "my-own", "late")
    listing = cli("plugins", "--json").json
    assert "taken by early-package; rename it in late-package" in listing["broken"]["late (late-package)"]
    assert [c["name"] for c in cli("plugins", "early-package", "--json").json["components"]] == ["my-own"]


def test_a_key_needs_only_its_verifier_and_names_the_package_of_one_that_is_missing(cli, install, model):
    scheme = install(SCHEME.replace("keyed", "strict") % "my-own")
    verifier = install(VERIFIER, "rule")
    marked = cli("wrap", model, "--my-own", "--json").json["files"][0]
    shutil.rmtree(scheme)
    registry.installed.cache_clear()
    assert cli("verify", marked, "--json").json["verifier"] == "strict"

    install("PTYKIT_API = 2", "rule")
    run = cli("verify", marked)
    assert run.code == 2 and "package rule-package, which does not load" in run.err and "upgrade ptykit" in run.err

    shutil.rmtree(verifier)
    registry.installed.cache_clear()
    missing = "the verifier 'strict' comes from the package rule-package, which is not installed"
    for run in cli("verify", marked), cli("attack", marked, "--with", "flip", "--mark", model.name):
        assert run.code == 2 and missing in run.err
    assert cli("verify", marked, "--verifier", "keyed").code == 0

    # The rest of the keyring still works, and clears nobody.
    other = cli("wrap", model, "--ptynet", "-o", model.with_stem("other"), "--json").json["files"][0]
    assert cli("verify", other).code == 0
    run = cli("verify", marked)
    assert run.code == 4 and missing in run.out


@pytest.mark.parametrize("name", ["My Scheme", "../up", "a--b", "x" * 41, "ptynet", "blur", "assets", "new", "there"])
def test_a_new_plugin_takes_no_bad_name_and_no_folder(cli, tmp_path, monkeypatch, name):
    (kept := tmp_path / "ptykit-there" / "work.py").parent.mkdir()
    kept.write_text("mine")
    monkeypatch.chdir(tmp_path)
    run = cli("plugins", "new", name)
    assert run.code == 2 and run.err.count("\n") == 1
    assert set(tmp_path.rglob("*")) == {kept, kept.parent} and kept.read_text() == "mine"
