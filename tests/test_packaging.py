"""What can be checked without a registry. benchmarks/installs.py does real installations."""

import lzma
import os
import runpy
import shutil
import subprocess
import sys
import tomllib
from importlib.metadata import version
from pathlib import Path

import pytest
from packaging.requirements import Requirement

from ptykit.errors import BEYOND_VERIFY

ROOT = Path(__file__).resolve().parents[1]
GOLDEN = ROOT / "tests" / "golden"
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
DEPENDENCIES = [Requirement(line) for line in PROJECT["dependencies"]]


def python(*arguments, path, **options):
    environment = os.environ | {"PYTHONPATH": str(path)}
    return subprocess.run([sys.executable, *arguments], env=environment, capture_output=True, text=True, **options)


def test_the_references_the_example_and_the_tutorial_are_current():
    files = runpy.run_path(ROOT / "docs" / "generate.py")["generated"]()
    stale = [path.name for path, text in files.items() if path.read_text("utf-8") != text]
    assert not stale, "run make docs"


def test_the_example_is_short():
    source = ROOT / "examples" / "plugin" / "src" / "ptykit_mosaic"
    assert len((source / "__init__.py").read_text().splitlines()) <= 40
    assert len([line for line in (source / "attack.py").read_text().splitlines() if line]) <= 15


def test_a_new_plugin_is_the_example_and_installs_and_passes_its_tests(cli, tmp_path):
    folder, site = tmp_path / "a new plugin", tmp_path / "site"
    assert cli("plugins", "new", "mosaic", "-o", folder).code == 0
    for file in filter(Path.is_file, folder.rglob("*")):
        assert file.read_text() == (ROOT / "examples" / "plugin" / file.relative_to(folder)).read_text()
    offline = "--isolated", "--no-index", "--no-deps", "--no-build-isolation", "--disable-pip-version-check"
    installed = python("-m", "pip", "install", *offline, "--target", site, folder, path=site)
    assert installed.returncode == 0, installed.stderr
    tested = python("-m", "pytest", "-q", path=site, cwd=folder)
    assert tested.returncode == 0 and "3 passed" in tested.stdout, tested.stdout
    assert "--mosaic" in python("-m", "ptykit", "wrap", "--help", path=site).stdout


@pytest.mark.parametrize(
    ("platform", "machine", "runtime"),
    [
        ("linux", "x86_64", "onnxruntime-gpu"),
        ("linux", "aarch64", "onnxruntime"),
        ("darwin", "arm64", "onnxruntime"),
        ("win32", "AMD64", "onnxruntime"),
    ],
)
def test_each_platform_gets_one_runtime(platform, machine, runtime):
    here = {"sys_platform": platform, "platform_machine": machine}
    assert [d.name for d in DEPENDENCIES if d.name.startswith("onnxruntime") and d.marker.evaluate(here)] == [runtime]


def test_the_judges_list_is_our_dependencies_less_the_heavy_ones():
    lines = (ROOT / "requirements-verify.txt").read_text().splitlines()
    expected = [f"{d.name}{d.specifier}" for d in DEPENDENCIES if d.name not in {*BEYOND_VERIFY, "onnxruntime-gpu"}]
    assert [line for line in lines if not line.startswith("#")] == expected
    assert all(dependency.specifier for dependency in DEPENDENCIES)


def test_a_judge_verifies_without_the_heavy_libraries_and_is_told_when_one_is_needed(tmp_path):
    (site := tmp_path / "site").mkdir()
    (site / "sitecustomize.py").write_text(f"import sys; sys.modules.update(dict.fromkeys({sorted(BEYOND_VERIFY)}))")
    (marked := tmp_path / "marked.onnx").write_bytes(lzma.decompress((GOLDEN / "marked.onnx.xz").read_bytes()))
    claim = "--evidence", GOLDEN / "claim.evidence"
    run = python(
        "-m", "ptykit", "verify", marked, *claim, "--report", tmp_path / "r.html", "--show-triggers", path=site
    )
    assert run.returncode == 0 and (tmp_path / "r.html").is_file(), run.stderr

    (checkpoint := tmp_path / "model.pt").write_bytes(b"PK" * 100)
    for command in ("verify", checkpoint, *claim), ("wrap", checkpoint, "--ptynet"):
        run = python("-m", "ptykit", *command, path=site)
        assert run.returncode == 2 and run.stderr.count("\n") == 1 and "run: pip install ." in run.stderr, run.stderr


def test_the_version_is_shown(cli):
    assert cli("--version").out == f"ptykit {version('ptykit')}\n"


@pytest.mark.skipif(not shutil.which("bash"), reason="needs bash")
def test_bash_completes_commands_and_schemes():
    script = """
        source <(ptykit --show-completion; :)
        offer() { COMP_WORDS=(ptykit "$@") COMP_CWORD=$#; _ptykit_completion ptykit; echo "${COMPREPLY[*]}"; }
        offer ver; offer wrap m.onnx --pty; offer keys exp
    """
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    run = subprocess.run(["bash", "-c", script], env=environment, capture_output=True, text=True)
    assert run.stdout.split() == ["verify", "--ptynet", "export"], run.stderr
