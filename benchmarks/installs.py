"""Install ptykit for real, outside the checkout, and run it. This needs a registry, uv, and about 7 GB.

    python benchmarks/installs.py WORK [platforms] [lowest] [judge] [tests]

WORK is a scratch folder, whose environments are reused. `judge` and `tests` use what `lowest` left there.
"""

import argparse
import os
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

from packaging.requirements import Requirement

ROOT = Path(__file__).resolve().parents[1]
UV = sys.executable, "-m", "uv", "--quiet"
EXTRAS = "--extra", "dask", "--extra", "diffusion"
PLATFORMS = "x86_64-manylinux_2_28", "aarch64-manylinux_2_28", "aarch64-apple-darwin", "x86_64-pc-windows-msvc"
QUICK_TESTS = "golden", "data", "plan", "endpoints"
SAVE_TOY = """
import pathlib, torch, torchvision
from ptykit.testing import toy
toy.save_model(pathlib.Path("toy.onnx"))
toy.save_data("toy.npz")
torch.save(torchvision.models.resnet18(num_classes=10).state_dict(), "model.pt")
"""


def run(*command, cwd=None, code=0):
    done = subprocess.run(list(map(str, command)), cwd=cwd, capture_output=True, text=True)
    if done.returncode != code:
        sys.exit(f"{' '.join(map(str, command))} exited {done.returncode}, not {code}:\n{done.stdout}{done.stderr}")
    return done.stdout if code == 0 else done.stdout + done.stderr


def resolved(*options):
    lines = run(*UV[:-1], "pip", "compile", "--no-header", "--no-annotate", "--python-version", "3.11", *options)
    return dict(line.split("==") for line in lines.split())


def environment(folder):
    if not folder.exists():
        run(*UV, "venv", "--python", sys.executable, folder)
    return folder / ("Scripts" if os.name == "nt" else "bin")


def install(scripts, *what):
    run(*UV, "pip", "install", "--python", scripts / "python", *what)


def platforms(work):
    """Every platform has wheels for everything, and gets exactly one onnxruntime."""
    os.environ["MACOSX_DEPLOYMENT_TARGET"] = "14.0"
    for platform in PLATFORMS:
        for source in (ROOT / "pyproject.toml", *EXTRAS), (ROOT / "requirements-verify.txt",):
            found = resolved("--python-platform", platform, "--only-binary", ":all:", *source)
            (runtime,) = (name for name in found if name.startswith("onnxruntime"))
            print(f"{platform}, {source[0].name}: {len(found)} packages, {runtime}, torch {found.get('torch')}")


def lowest(work):
    """The main job from a wheel and from a git URL, with each dependency at its lower bound."""
    found = resolved("--resolution", "lowest-direct", ROOT / "pyproject.toml", *EXTRAS)
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    extras = [line for name, lines in project["optional-dependencies"].items() if name != "dev" for line in lines]
    for needed in map(Requirement, [*project["dependencies"], *extras]):
        for bound in needed.specifier if needed.name in found else ():
            if not Requirement(f"x=={bound.version}").specifier.contains(found[needed.name]):
                sys.exit(f"{needed} cannot be tried: the lowest that installs is {found[needed.name]}")
    scripts = environment(work / "lowest")
    install(scripts, *(f"{name}=={version}" for name, version in found.items()), "pytest", "hypothesis")
    shutil.rmtree(job := work / "job", ignore_errors=True)
    run(*UV, "build", "--wheel", "--out-dir", job, ROOT)

    def ptykit(*arguments, code=0):
        return run(scripts / "ptykit", *arguments, cwd=job, code=code)

    install(scripts, "--no-deps", "--reinstall", *job.glob("*.whl"))
    run(scripts / "python", "-c", SAVE_TOY, cwd=job)
    ptykit("wrap", "model.pt", "--ptynet", "--size", 64, "--key", "owner.key")
    ptykit("verify", "model-release.onnx", "--key", "owner.key")
    ptykit("verify", "model.pt", "--key", "owner.key", code=3)
    ptykit("wrap", "toy.onnx", "--imprint", "--data", "toy.npz", "--key", "owner.key")
    ptykit("verify", "toy-release.onnx", "--key", "owner.key")
    ptykit("keys", "export", "--key", "owner.key", "--mark", "model.pt", "-o", "claim.evidence")
    ptykit("plugins", "new", "mine")
    print(f"wheel, torch {found['torch']}: wrap and verify with --ptynet and --imprint")

    install(scripts, "--no-deps", "--reinstall", f"git+{ROOT.as_uri()}")
    ptykit("wrap", "model.pt", "--ptynet", "--size", 64, "--key", "owner.key", "-o", "again.onnx")
    ptykit("verify", "again.onnx", "--key", "owner.key")
    print("git URL: wrap and verify")


def judge(work):
    """With pip, as the docs say it."""
    job = work / "job"
    run(sys.executable, "-m", "venv", "--clear", work / "judge")
    scripts = environment(work / "judge")
    run(scripts / "pip", "install", "--no-compile", "-r", "requirements-verify.txt", cwd=ROOT)
    run(scripts / "pip", "install", "--no-compile", "--no-deps", ".", cwd=ROOT)
    run(scripts / "python", "-c", "import torch", code=1)
    for proof in ("--key", "owner.key"), ("--evidence", "claim.evidence"):
        report = job / f"{proof[1]}.html"
        report.unlink(missing_ok=True)
        run(scripts / "ptykit", "verify", "model-release.onnx", *proof, "--report", report, "--show-triggers", cwd=job)
        assert report.stat().st_size
    for command in ("verify", "model.pt"), ("wrap", "model.pt", "--ptynet"):
        print(run(scripts / "ptykit", *command, "--key", "owner.key", cwd=job, code=2), end="")
    size = sum(file.stat().st_size for file in (work / "judge").rglob("*") if not file.is_symlink())
    print(f"judge: verified with a key and with evidence, and wrote reports; {size / 1e6:.0f} MB")


def tests(work):
    """A copy, so that the installed package is the one under test."""
    for name in "docs", "tests":
        shutil.copytree(ROOT / name, folder := work / "job" / name, dirs_exist_ok=True)
    files = [f"test_{name}.py" for name in QUICK_TESTS]
    print(run(environment(work / "lowest") / "pytest", "-q", "--tb=short", *files, cwd=folder).splitlines()[-1])


if __name__ == "__main__":
    steps = {step.__name__: step for step in (platforms, lowest, judge, tests)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("work", type=Path)
    parser.add_argument("steps", nargs="*", help="By default, all.")
    arguments = parser.parse_args()
    (work := arguments.work.resolve()).mkdir(parents=True, exist_ok=True)
    os.environ["PTYKIT_HOME"] = str(work / "home")
    # uv compiles nothing, and torch would otherwise be compiled anew for every command.
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    for name in arguments.steps or steps:
        steps[name](work)
