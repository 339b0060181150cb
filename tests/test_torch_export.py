import subprocess
import sys
import zipfile

import numpy as np
import onnx
import pytest
import timm
import torch
import torchvision
from torch import nn

from ptykit.errors import InputError
from ptykit.models import export
from ptykit.models.export import export_onnx, save_torch
from ptykit.models.load import load_torch
from ptykit.runtime import import_onnxruntime

SHAPE = (3, 8, 12)
TELLTALES = [b"secret", b"ptykit", b"test_torch", b".py", b"site-packages"]


class SecretNet(nn.Module):
    """A secret doc string."""

    def __init__(self, step=lambda scores: scores):
        super().__init__()
        self.secret_stem = nn.Sequential(nn.Conv2d(3, 16, 3), nn.BatchNorm2d(16), nn.Dropout(), nn.ReLU())
        self.secret_mixer = nn.Linear(60, 40)
        self.secret_head = nn.Linear(640, 5)
        self.register_buffer("secret_scale", torch.rand(5), persistent=False)
        self.secret_shift = torch.rand(5)
        self.step = step

    def forward(self, secret_batch):
        secret_features = self.secret_mixer(self.secret_stem(secret_batch).flatten(2))  # A secret comment.
        return self.step(self.secret_head(secret_features.flatten(1)) * self.secret_scale + self.secret_shift)


STEPS = {
    "traceable": lambda scores: scores,
    "batch size as a Python int": lambda scores: scores.reshape(len(scores), -1),
    "batch size as a bound": lambda scores: scores[: len(scores)],
    "unknown to the tracer": lambda scores: scores.sinh(),
    "conditional": lambda scores: torch.cond(scores.sum() > 1e9, torch.sin, torch.cos, (scores,)),
}


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


def assert_runs_alike(path, module, shape=SHAPE):
    session = import_onnxruntime().InferenceSession(path, providers=["CPUExecutionProvider"])
    assert [(value.name, value.shape) for value in session.get_inputs()] == [("input", ["batch", *shape])]
    for count in (1, 5):
        batch = torch.randn(count, *shape)
        (actual,) = session.run(["output"], {"input": batch.numpy()})
        np.testing.assert_allclose(actual, module.eval()(batch).detach(), atol=1e-5)


@pytest.mark.parametrize("step", STEPS)
def test_an_export_is_one_quiet_anonymous_file(tmp_path, capfd, step):
    module, path = SecretNet(STEPS[step]), tmp_path / "model.onnx"
    export_onnx(module, SHAPE, path)
    assert capfd.readouterr() == ("", "")
    assert list(tmp_path.iterdir()) == [path]
    contents = path.read_bytes().lower()
    assert [word for word in (*TELLTALES, b"torch", b"aten", b"onnx::") if word in contents] == []
    onnx.checker.check_model(path, full_check=True)
    assert onnx.load(path).opset_import[0].version >= 17
    assert_runs_alike(path, module)


@pytest.mark.parametrize("step", STEPS)
def test_a_large_model_gets_one_sidecar(tmp_path, monkeypatch, step):
    monkeypatch.setattr(export, "SINGLE_FILE_BYTES", 1000)
    module, path = SecretNet(STEPS[step]), tmp_path / "model.onnx"
    export_onnx(module, SHAPE, path)
    assert sorted(file.name for file in tmp_path.iterdir()) == ["model.onnx", "model.onnx.data"]
    assert path.stat().st_size < 5000
    assert [word for word in TELLTALES if word in path.read_bytes().lower()] == []
    onnx.checker.check_model(path)
    assert_runs_alike(path, module)


@pytest.mark.parametrize("library", ["timm", "torchvision"])
def test_a_transformer_keeps_its_batch_free(tmp_path, library):
    if library == "timm":
        module = timm.create_model("test_vit", img_size=32, num_classes=4)
    else:
        module = torchvision.models.VisionTransformer(32, 8, 1, 2, 8, 16, num_classes=4)
        nn.init.normal_(module.heads.head.weight)
    export_onnx(module, (3, 32, 32), tmp_path / "model.onnx")
    assert_runs_alike(tmp_path / "model.onnx", module, (3, 32, 32))


@pytest.mark.parametrize("write", [export_onnx, save_torch])
def test_the_module_is_left_as_it_was(tmp_path, write):
    module = SecretNet()
    module.secret_stem[2].eval()
    modes = [layer.training for layer in module.modules()]
    state = {name: tensor.clone() for name, tensor in module.state_dict().items()}
    write(module, SHAPE, tmp_path / "model")
    assert [layer.training for layer in module.modules()] == modes
    assert all(torch.equal(tensor, state[name]) for name, tensor in module.state_dict().items())
    assert all(parameter.requires_grad for parameter in module.parameters())


@pytest.mark.parametrize(
    ("step", "message"),
    [
        (lambda scores: -scores if scores.max() > 1e6 else scores, "cannot be"),
        (lambda scores: scores + torch.rand_like(scores), "differ"),
        (lambda scores: scores * torch.nan, "NaN"),
        (lambda scores: (scores, scores), "one tensor"),
        (lambda scores: scores @ scores, "does not run"),
    ],
)
@pytest.mark.parametrize("write", [export_onnx, save_torch])
def test_an_unfaithful_copy_is_refused_and_the_old_file_kept(tmp_path, capfd, write, step, message):
    path = tmp_path / "model"
    path.write_bytes(b"older")
    with pytest.raises(InputError, match=message) as error:
        write(SecretNet(step), SHAPE, path)
    assert "\n" not in str(error.value)
    assert capfd.readouterr() == ("", "")
    assert [file.read_bytes() for file in tmp_path.iterdir()] == [b"older"]


@pytest.mark.parametrize("kind", ["script", "wrapped script", "pt2"])
@pytest.mark.filterwarnings("ignore::FutureWarning", "ignore::DeprecationWarning")
def test_loaded_programs_export(tmp_path, kind):
    original, example = SecretNet().eval(), torch.randn(1, *SHAPE)
    if kind == "pt2":
        torch.export.save(torch.export.export(original, (example,)), tmp_path / "in.pt2")
        module = load_torch(tmp_path / "in.pt2", trust_code=True).module
    else:
        module = torch.jit.trace(original, example)
    export_onnx(nn.Sequential(module) if kind == "wrapped script" else module, SHAPE, tmp_path / "model.onnx")
    assert b"secret" not in (tmp_path / "model.onnx").read_bytes().lower()
    assert_runs_alike(tmp_path / "model.onnx", original)


@pytest.mark.parametrize("step", ["traceable", "conditional"])
def test_a_saved_program_is_anonymous(tmp_path, step):
    module, path = SecretNet(STEPS[step]).eval(), tmp_path / "secret.pt2"
    save_torch(module, SHAPE, path)
    with zipfile.ZipFile(path) as archive:
        contents = b"".join(name.encode() + archive.read(name) for name in archive.namelist()).lower()
    assert [word for word in TELLTALES if word in contents] == []
    for count in (1, 5):
        batch = torch.randn(count, *SHAPE)
        assert torch.equal(torch.export.load(path).module()(batch), module(batch))


def test_a_saved_program_loads_without_ptykit(tmp_path):
    save_torch(SecretNet(), SHAPE, tmp_path / "model.pt2")
    script = f"""
import sys, torch
sys.modules["ptykit"] = None
print(tuple(torch.export.load("model.pt2").module()(torch.zeros(4, *{SHAPE})).shape))
"""
    result = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True, check=True)
    assert result.stdout.strip() == "(4, 5)"
