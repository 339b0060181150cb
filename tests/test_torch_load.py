import argparse
import collections
import functools
import os
import pickle
import sys
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import timm
import torch
import torchvision
from torch import nn

from ptykit.errors import InputError
from ptykit.models.load import load_torch
from ptykit.suspects import torch_suspect

OWN_CODE = """
from torch import nn
from sizes import CLASSES

def build():
    return nn.Sequential(nn.Conv2d(1, 2, 3), nn.ReLU(), nn.Flatten(), nn.Linear(2 * 26 * 26, CLASSES))

def broken():
    raise ValueError("no such width")
"""


class Custom(nn.Sequential):
    def __init__(self):
        super().__init__(nn.Conv2d(1, 2, 3), nn.ReLU(), nn.Flatten(), nn.Linear(2 * 26 * 26, 4))


class Payload:
    def __init__(self, function, *arguments):
        self.call = function, arguments

    def __reduce__(self):
        return self.call


class AttributeDict(dict):
    pass


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


@pytest.fixture(scope="module")
def net():
    torch.manual_seed(0)
    return torchvision.models.squeezenet1_1(num_classes=7).eval()


@pytest.fixture
def save(tmp_path):
    def save(contents, name="model.pt", **options):
        torch.save(contents, tmp_path / name, **options)
        return tmp_path / name

    return save


@pytest.fixture
def own_code(tmp_path):
    (tmp_path / "sizes.py").write_text("CLASSES = 4")
    (tmp_path / "own.py").write_text(OWN_CODE)
    return tmp_path / "own.py"


def assert_same(model, original, side=64):
    batch = torch.randn(3, model.channels, side, side)
    with torch.no_grad():
        assert torch.equal(model.module(batch), original.eval()(batch))
    assert not any(layer.training for layer in model.module.modules())


def prefixed(net, prefix):
    return {prefix + name: tensor for name, tensor in net.state_dict().items()}


def test_a_state_dict_is_recognised_with_its_preprocessing(net, save):
    model = load_torch(save(net.state_dict()))
    assert (model.architecture, model.channels, model.size) == ("torchvision:squeezenet1_1", 3, (224, 224))
    assert (model.mean, model.std) == ((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))
    assert (model.class_names, model.notes) == (None, ())
    assert_same(model, net)


@pytest.mark.parametrize("prefix", ["module.", "_orig_mod.module.", "model._orig_mod.", "model.backbone."])
def test_prefixes_come_off(net, save, prefix):
    assert_same(load_torch(save(prefixed(net, prefix))), net)


@pytest.mark.parametrize("zipped", [True, False])
def test_a_training_checkpoint_loads_without_trust(net, save, zipped):
    optimiser = torch.optim.Adam(net.parameters())
    checkpoint = {
        "run": {"state_dict": prefixed(net, "model.") | {"criterion.weight": torch.ones(7)}},
        "optimizer": optimiser.state_dict(),
        "args": argparse.Namespace(out=Path("runs")),
        "best": np.float64(0.9),
        "curve": np.arange(4),
        "history": collections.defaultdict(list, loss=[1.0]),
        "hyper_parameters": AttributeDict(rate=0.1),
    }
    model = load_torch(save(checkpoint, _use_new_zipfile_serialization=zipped))
    assert_same(model, net)
    assert "criterion.weight" in model.notes[0]


def test_an_averaged_copy_is_named_and_rival_models_are_refused(net, save):
    other = torchvision.models.squeezenet1_1(num_classes=7).state_dict()
    model = load_torch(save({"ema": other, "model": net.state_dict()}))
    assert_same(model, net)
    assert "'ema'" in model.notes[0]
    with pytest.raises(InputError, match=r"several models.*'teacher', 'student'"):
        load_torch(save({"teacher": other, "student": net.state_dict()}, "pair.pt"))


def test_safetensors_are_known_by_content_and_half_precision_is_widened(net, tmp_path):
    safetensors.torch.save_file({name: tensor.half() for name, tensor in net.state_dict().items()}, tmp_path / "é.bin")
    state = load_torch(tmp_path / "é.bin").module.state_dict()
    assert all(torch.equal(state[name], tensor.half().float()) for name, tensor in net.state_dict().items())


@pytest.mark.parametrize(
    ("head", "assumed"),
    [
        (lambda: nn.Linear(512, 5), False),
        (lambda: nn.Linear(512, 1), False),
        (lambda: nn.Sequential(nn.Dropout(), nn.Linear(512, 5)), True),
    ],
)
def test_custom_heads(save, head, assumed):
    original = torchvision.models.resnet18()
    original.fc = head()
    model = load_torch(save(original.state_dict()))
    assert model.architecture == "torchvision:resnet18"
    assert any("custom head" in note for note in model.notes) == assumed
    assert_same(model, original)


def test_a_head_on_an_architecture_that_has_none_by_default(save):
    original = timm.create_model("vit_pe_spatial_tiny_patch16_512", num_classes=3)
    assert original.default_cfg["num_classes"] == 0
    model = load_torch(save(original.state_dict()), arch="vit_pe_spatial_tiny_patch16_512")
    assert torch.equal(model.module.head.weight, original.head.weight)


def test_a_head_that_replaces_its_container_and_a_grey_stem(save):
    original = torchvision.models.mobilenet_v2()
    original.classifier = nn.Linear(1280, 3)
    original.features[0][0] = nn.Conv2d(1, 32, 3, 2, 1, bias=False)
    model = load_torch(save(original.state_dict()))
    assert (model.channels, model.mean) == (1, None)
    assert_same(model, original)


@pytest.mark.parametrize(
    "head",
    [
        lambda: nn.Sequential(nn.Linear(1024, 9), nn.Tanh(), nn.Linear(9, 5)),
        lambda: nn.Sequential(nn.Linear(1024, 5), nn.LogSoftmax(1)),
    ],
)
def test_a_head_whose_function_is_unknown_is_refused(save, head):
    original = torchvision.models.shufflenet_v2_x0_5()
    original.fc = head()
    with pytest.raises(InputError, match=r"head 'fc'.*--arch FILE\.py:CALLABLE"):
        load_torch(save(original.state_dict()))


@pytest.mark.parametrize("lost", ["features.3.squeeze.bias", "classifier.1.bias", "classifier.1.weight"])
def test_weights_load_completely_or_not_at_all(net, save, lost):
    path = save({name: tensor for name, tensor in net.state_dict().items() if name != lost})
    with pytest.raises(InputError, match="--arch"):
        load_torch(path)
    with pytest.raises(InputError, match=f"1 missing, such as '{lost}'"):
        load_torch(path, arch="squeezenet1_1")


def test_extra_weights_are_refused(net, save):
    with pytest.raises(InputError, match="1 left over, such as 'temperature'"):
        load_torch(save(net.state_dict() | {"temperature": torch.ones(1)}), arch="torchvision:squeezenet1_1")


def test_a_misspelt_architecture_gets_a_suggestion(net, save):
    with pytest.raises(InputError, match="did you mean squeezenet1_1"):
        load_torch(save(net.state_dict()), arch="squeezenet_1_1")


def test_own_code_builds_the_model_and_shows_its_input(save, own_code):
    original = Custom()
    for contents in (prefixed(original, "module."), original):
        model = load_torch(save(contents), arch=f"{own_code}:build")
        assert (model.channels, model.size, model.mean) == (1, (28, 28), None)
        assert_same(model, original, 28)
    assert str(own_code.parent) not in sys.path


@pytest.mark.parametrize(("name", "message"), [("broken", "ValueError: no such width"), ("absent", "has no 'absent'")])
def test_faults_in_own_code_are_named(save, own_code, name, message):
    with pytest.raises(InputError, match=message):
        load_torch(save(Custom().state_dict()), arch=f"{own_code}:{name}")


@pytest.mark.parametrize(
    ("build", "side"),
    [
        (lambda: torchvision.models.mobilenet_v3_small(num_classes=3), 64),
        (lambda: torchvision.models.VisionTransformer(32, 8, 1, 2, 8, 16, representation_size=4), 32),
        (lambda: timm.create_model("test_vit", num_classes=3), 160),
        (lambda: timm.create_model("test_efficientnet", num_classes=3), 64),
        (lambda: timm.create_model("swin_tiny_patch4_window7_224", embed_dim=12, depths=(1, 2, 1, 1)), 224),
    ],
)
def test_pickled_library_modules_load_without_trust(save, build, side):
    original = build()
    for parameter in original.parameters():
        nn.init.normal_(parameter, std=0.1)
    assert_same(load_torch(save(nn.DataParallel(original))), original, side)


def test_a_pickled_class_of_ones_own_needs_trust(save):
    original = Custom()
    with pytest.raises(InputError, match=r"Custom.*--arch.*--trust-code"):
        load_torch(save(original))
    assert_same(load_torch(save(original), trust_code=True), original, 28)


def test_another_pickle_protocol_needs_trust(net, save):
    path = save(net.state_dict(), pickle_protocol=4)
    with pytest.raises(InputError, match="--trust-code"):
        load_torch(path)
    assert_same(load_torch(path, trust_code=True), net)


@pytest.mark.parametrize("place", ["beside", "attribute", "hook", "bare"])
@pytest.mark.parametrize("by_exec", [True, False])
def test_no_code_runs_without_trust(save, tmp_path, monkeypatch, place, by_exec):
    monkeypatch.setenv("TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD", "1")
    marker = tmp_path / "ran"
    call = (exec, f"open({str(marker)!r}, 'w').close()") if by_exec else (os.mkdir, str(marker))
    module = nn.Sequential(nn.Conv2d(3, 2, 1))
    if place == "hook":
        module.register_forward_pre_hook(functools.partial(*call))
    else:
        module.extra = Payload(*call)
    path = save({"state_dict": module.state_dict(), "extra": module.extra} if place == "beside" else module)
    if place == "bare":
        path.write_bytes(pickle.dumps(Payload(*call), protocol=2))
    with pytest.raises(InputError):
        load_torch(path)
    assert not marker.exists()


@pytest.mark.parametrize("kind", ["script", "trace", "frozen", "static.pt2", "dynamic.pt2"])
@pytest.mark.filterwarnings("ignore::FutureWarning", "ignore::DeprecationWarning")
def test_programs_need_trust(tmp_path, kind):
    original, example, path = Custom().eval(), torch.zeros(2, 1, 28, 28), tmp_path / kind
    if kind.endswith("pt2"):
        shapes = ({0: torch.export.Dim.DYNAMIC},) if kind == "dynamic.pt2" else None
        torch.export.save(torch.export.export(original, (example,), dynamic_shapes=shapes), path)
    else:
        program = torch.jit.script(original) if kind == "script" else torch.jit.trace(original, example)
        (torch.jit.freeze(program) if kind == "frozen" else program).save(path)
    with pytest.raises(InputError, match="--trust-code"):
        load_torch(path)
    model = load_torch(path, trust_code=True)
    assert model.size == (28, 28)
    assert_same(model, original, 28)


def test_a_program_saved_in_training_mode_is_refused(tmp_path):
    original = nn.Sequential(nn.BatchNorm2d(3), nn.Flatten())
    torch.export.save(torch.export.export(original, (torch.randn(2, 3, 4, 4),)), tmp_path / "model.pt2")
    with pytest.raises(InputError, match="training mode"):
        load_torch(tmp_path / "model.pt2", trust_code=True)


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        (b"", "is empty"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:0\n", "Git LFS pointer"),
        (b"<!DOCTYPE html><html></html>", "not a model"),
        (b"PK\x03\x04 and no more", "truncated"),
        (b'\xff\x00\x00\x00\x00\x00\x00\x00{"a":', "truncated"),
        (b"\x80\x02\x8a\x0a", "truncated"),
    ],
)
def test_broken_files_get_one_clear_line(tmp_path, contents, message):
    (tmp_path / "model.pt").write_bytes(contents)
    with pytest.raises(InputError, match=message) as error:
        load_torch(tmp_path / "model.pt")
    assert "\n" not in str(error.value)


def test_files_without_weights_and_missing_files(save):
    with pytest.raises(InputError, match="holds no weights"):
        load_torch(save({"epoch": 3, "scores": torch.ones(3)}))
    with pytest.raises(InputError, match="does not exist"):
        load_torch("runs/best.pt")


def test_a_suspect_runs_whatever_precision_the_caller_has_set():
    module = torch.nn.Sequential(torch.nn.Conv2d(3, 4, 1), torch.nn.AdaptiveAvgPool2d(1), torch.nn.Flatten())
    suspect = torch_suspect.TorchSuspect(torch_suspect.private_copy(module), "it", "cpu")
    with torch_suspect._without_tf32():
        assert torch.backends.cudnn.conv.fp32_precision == "ieee"
        assert suspect.ask(torch.zeros(2, 3, 8, 8).numpy())[1]["output"].shape == (4,)
    assert torch.backends.cudnn.allow_tf32
