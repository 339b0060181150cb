import json
import sys

import huggingface_hub
import pytest
import timm
import torch
import transformers
from timm.models._hub import save_for_hf

from ptykit.errors import InputError
from ptykit.models.load import load_torch

TINY = {"embedding_size": 4, "hidden_sizes": [4, 8], "depths": [1, 1]}


@pytest.fixture
def timm_model(tmp_path):
    module = timm.create_model("test_efficientnet", num_classes=2).eval()
    save_for_hf(module, tmp_path, model_config={"label_names": ["cat", "dog"]}, safe_serialization=True)
    return module


def edit_config(folder, **changes):
    path = folder / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


@pytest.mark.parametrize("name", ["", "model.safetensors"])
def test_a_timm_folder_gives_its_config(timm_model, tmp_path, name):
    model, batch = load_torch(tmp_path / name), torch.randn(2, 3, 64, 64)
    assert (model.architecture, model.size, model.class_names) == ("timm:test_efficientnet", (160, 160), ("cat", "dog"))
    assert model.mean == tuple(timm_model.pretrained_cfg["mean"])
    assert torch.equal(model.module(batch), timm_model(batch))


def test_a_hub_name_is_fetched(timm_model, tmp_path, monkeypatch):
    asked = []
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", lambda repo, name: asked.append(repo) or tmp_path / name)
    assert load_torch("someone/net.a1_in1k").class_names == ("cat", "dog")
    assert set(asked) == {"someone/net.a1_in1k"}


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"num_classes": 0}, "no classifier"),
        ({"model_args": {"num_classes": 5}}, "do not fit"),
        ({"model_args": {"checkpoint_path": "other.pt"}}, "refers to other files"),
        ({"architecture": "local-dir:other"}, "refers to other files"),
    ],
)
def test_a_timm_config_that_does_not_describe_the_weights(timm_model, tmp_path, changes, message):
    edit_config(tmp_path, **changes)
    with pytest.raises(InputError, match=message):
        load_torch(tmp_path)


@pytest.mark.parametrize("names", [("cat", "dog"), None])
def test_a_transformers_folder_gives_scores_and_its_config(tmp_path, names):
    config = transformers.ResNetConfig(**TINY, **({"id2label": dict(enumerate(names))} if names else {}))
    original = transformers.ResNetForImageClassification(config).eval()
    original.save_pretrained(tmp_path)
    processor = {"size": {"height": 40, "width": 48}, "image_mean": [0.5] * 3, "image_std": 0.25}
    (tmp_path / "preprocessor_config.json").write_text(json.dumps(processor))
    model, batch = load_torch(tmp_path), torch.randn(2, 3, 40, 48)
    assert (model.size, model.mean, model.std, model.class_names) == ((40, 48), (0.5,) * 3, (0.25,) * 3, names)
    assert torch.equal(model.module(batch), original(batch).logits)


def test_a_backbone_gets_no_random_head(tmp_path):
    transformers.ResNetModel(transformers.ResNetConfig(**TINY)).save_pretrained(tmp_path)
    with pytest.raises(InputError, match=r"not a whole image classifier.*classifier"):
        load_torch(tmp_path)


def test_a_folder_with_code_needs_trust(tmp_path):
    (tmp_path / "config.json").write_text(json.dumps({"model_type": "own", "auto_map": {"AutoConfig": "own.Config"}}))
    with pytest.raises(InputError, match="--trust-code"):
        load_torch(tmp_path)


def test_the_missing_extra_is_named(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "transformers", None)
    (tmp_path / "config.json").write_text('{"model_type": "resnet"}')
    with pytest.raises(InputError, match=r'pip install "\.\[transformers\]"'):
        load_torch(tmp_path)


def test_folders_that_are_no_model(tmp_path):
    with pytest.raises(InputError, match=r"no config\.json"):
        load_torch(tmp_path)
    (tmp_path / "config.json").write_text("{")
    with pytest.raises(InputError, match="not a JSON object"):
        load_torch(tmp_path)
