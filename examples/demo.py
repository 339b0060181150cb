"""Mark a pretrained ResNet-18, then verify the marked and the unmarked copy. It keeps its own keyring."""

import os
import subprocess
import sys
from pathlib import Path

from ptykit.models.export import export_onnx
from ptykit.models.load import load_torch

MODEL = "timm/resnet18.a1_in1k"


def ptykit(*arguments: object, expect: int = 0) -> None:
    print("\n$ ptykit", *arguments, flush=True)
    code = subprocess.run([sys.executable, "-m", "ptykit", *map(str, arguments)], check=False).returncode
    if code != expect:
        sys.exit(f"That exited with {code} instead of {expect}.")


folder = Path(sys.argv[1] if len(sys.argv) > 1 else "demo")
os.environ["PTYKIT_HOME"] = str(folder / "keyring")
picture = folder / "triggers.png"
picture.unlink(missing_ok=True)

ptykit("wrap", MODEL, "--ptynet", "-o", folder / "marked.onnx")
export_onnx(load_torch(MODEL).module, (3, 224, 224), folder / "unmarked.onnx")
ptykit("verify", folder / "marked.onnx")
ptykit("verify", folder / "unmarked.onnx", expect=3)
ptykit("keys", "show", "--picture", picture)
