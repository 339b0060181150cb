import numpy as np
import pytest
import safetensors.torch
import timm
import torch
import torchvision
from PIL import Image

from ptykit.errors import InputError
from ptykit.models import build_index, evidence, index
from ptykit.models.load import load_torch
from ptykit.models.twins import Twin, choose


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


@pytest.fixture
def bare(tmp_path):
    """Saves weights in a form that lists no layers."""

    def save(module):
        safetensors.torch.save_file(module.state_dict(), tmp_path / "weights.safetensors")
        return tmp_path / "weights.safetensors"

    return save


def pictures(height, width, side=32):
    images = evidence.dead_leaves(128, side, side)[64:]
    return np.stack([Image.fromarray(image).resize((width, height)) for image in images])


def as_input(images):
    return (torch.tensor(images).permute(0, 3, 1, 2) / 255 - 0.45) / 0.226


def calibrated(name):
    """A model whose batch-norm statistics come from small pictures, as after training on them."""
    module = timm.create_model(name, num_classes=10)
    for layer in module.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            torch.nn.init.ones_(layer.weight)
            layer.momentum = 1.0
    with torch.no_grad():
        module(as_input(pictures(32, 32)))
    return module.eval()


@pytest.mark.parametrize("name", ["torchvision:resnet18", "torchvision:regnet_x_400mf", "timm:levit_128s"])
def test_the_index_is_what_its_generator_writes(name):
    assert build_index.describe(name, {}) in index.architectures()


@pytest.mark.parametrize("name", ["resnet18", "resnetblur18", "tf_mobilenetv3_small_100"])
def test_what_the_file_says_settles_it(tmp_path, name):
    state = timm.create_model(name, num_classes=2).state_dict()
    torch.save(state if name.startswith("resnet") else {"arch": name, "state_dict": state}, tmp_path / "model.pt")
    model = load_torch(tmp_path / "model.pt")
    assert model.architecture == f"timm:{name}"
    assert "in the file says so" in model.notes[0]


def test_untrained_weights_get_the_plain_model_and_arch_overrules_it(bare):
    path = bare(torchvision.models.resnet18())
    model = load_torch(path)
    assert model.architecture == "torchvision:resnet18"
    assert "over timm:resnetblur18: the weights are untrained" in model.notes[0]
    assert load_torch(path, arch="resnetblur18").architecture == "timm:resnetblur18"


@pytest.mark.parametrize(
    ("name", "expected"),
    [("resnet18", "torchvision:resnet18"), ("resnetblur18", "timm:resnetblur18")],
)
def test_batch_norm_statistics_and_data_tell_twins_apart(bare, name, expected):
    model = load_torch(bare(calibrated(name)), sample=lambda height, width: (pictures(height, width), None))
    assert model.architecture == expected
    assert "batch-norm statistics fit your images" in model.notes[0]


def test_without_data_the_standard_model_is_taken_unless_there_is_doubt(bare):
    model = load_torch(bare(calibrated("resnet18")))
    assert model.architecture == "torchvision:resnet18"
    assert "assumed" in model.notes[0]
    with pytest.raises(InputError, match=r"torchvision:resnet18, timm:resnetblur18.*--arch"):
        load_torch(bare(calibrated("resnetblur18")))


def test_a_few_steps_on_noise_still_give_the_standard_model(bare):
    module = torchvision.models.resnet18(num_classes=3)
    with torch.no_grad():
        for _ in range(3):
            module(torch.randn(4, 3, 32, 32))
    assert load_torch(bare(module)).architecture == "torchvision:resnet18"


def test_twins_that_agree_need_no_choice_but_may_normalise_differently(bare):
    model = load_torch(bare(timm.create_model("deit_tiny_patch16_224", num_classes=2)))
    assert (model.size, model.mean, model.std, model.notes) == ((224, 224), None, None, ())


def test_the_input_transform_of_a_trained_googlenet_is_never_guessed(bare):
    module = torchvision.models.googlenet(aux_logits=False, transform_input=True, init_weights=False)
    with torch.no_grad():
        module(torch.randn(2, 3, 64, 64))
    with pytest.raises(InputError, match=r"googlenet\+transform_input"):
        load_torch(bare(module))
    assert load_torch(bare(module), arch="googlenet+transform_input").module.transform_input


def test_labels_tell_twins_apart_that_have_no_batch_norm():
    entry = index.Architecture("timm:a", {}, [], None, "", "", [4, 4], [[[0.5] * 3, [0.5] * 3]])
    pool = [torch.nn.AdaptiveAvgPool2d(1), torch.nn.Flatten()]
    wrong, right = torch.nn.Sequential(torch.nn.Threshold(9, 0), *pool), torch.nn.Sequential(*pool)
    twins = [Twin(module, [entry], []) for module in (wrong, right)]
    images = np.random.default_rng(0).integers(0, 256, (64, 4, 4, 3), np.uint8)
    labels = images.mean((1, 2)).argmax(1)
    chosen, notes = choose(twins, 3, lambda height, width: (images, labels))
    assert chosen.module is right
    assert "64 of your 64" in notes[0]
    for sample in (None, lambda height, width: (images, None), lambda height, width: (images[:5], labels[:5])):
        with pytest.raises(InputError, match="--arch"):
            choose(twins, 3, sample)
