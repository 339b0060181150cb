"""Torch in, torch out."""

import copy
import subprocess
import sys

import numpy as np
import pytest
import torch
import torchvision
from torch import nn

import ptykit
import support
from ptykit.convention import Convention
from ptykit.runtime import Session
from ptykit.store import keyring
from ptykit.store.key import Key


def small_network():
    torch.manual_seed(0)
    return nn.Sequential(
        nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.AdaptiveAvgPool2d(2), nn.Flatten(), nn.Linear(32, 10)
    )


def test_a_module_comes_back_as_a_module_and_the_original_is_left_alone():
    original = small_network().train()
    before = copy.deepcopy(original.state_dict())
    marked = ptykit.wrap(original, size=48)
    assert isinstance(marked, nn.Module) and marked.training and original[1].training
    torch.testing.assert_close(original.state_dict(), before, rtol=0, atol=0)
    assert len(list(marked.parameters())) == len(list(original.parameters()))
    assert ptykit.verify(marked).verdict == "verified"
    assert ptykit.verify(original).verdict == "not-verified"

    marked.eval()
    for batch in torch.randn(5, 3, 48, 48), torch.randn(1, 3, 30, 70):
        assert torch.equal(marked(batch), original(batch))
    (mark,) = Key(keyring.paths()[0]).marks()
    scores = marked(torch.tensor(Convention(48, 48).encode(mark.queries())))
    assert scores.argmax(1).tolist() == mark.labels(mark.copies[0]).tolist()
    scores.sum().backward()
    assert original[0].weight.grad.abs().sum() > 0


def test_a_module_that_returns_a_mapping_still_does():
    class Reporting(nn.Module):
        def __init__(self):
            super().__init__()
            self.inner = small_network()

        def forward(self, images):
            return {"size": len(images), "logits": self.inner(images)}

    marked = ptykit.wrap(Reporting().eval(), size=32)
    assert marked(torch.zeros(2, 3, 32, 32))["size"] == 2
    assert ptykit.verify(marked).verdict == "verified"


def test_a_state_dict_is_recognised_marked_and_verified(cli, tmp_path):
    torch.manual_seed(0)
    network = torchvision.models.squeezenet1_1(num_classes=12).eval()
    torch.save(network.state_dict(), tmp_path / "model.pt")
    assert cli("wrap", tmp_path / "model.pt", "--ptynet", "--size", "64").code == 0
    assert cli("verify", tmp_path / "model-release.onnx").code == 0
    assert cli("verify", tmp_path / "model.pt").code == 3
    batch = torch.randn(3, 3, 64, 64)
    scores = [reply["output"] for reply in Session(tmp_path / "model-release.onnx").ask(batch.numpy())]
    np.testing.assert_allclose(scores, network(batch).detach(), atol=1e-4)
    contents = (tmp_path / "model-release.onnx").read_bytes().lower()
    assert not any(word in contents for word in (b"ptykit", b"squeezenet", b"features", bytes(tmp_path).lower()))


def test_torch_loads_a_marked_pt2_without_ptykit(tmp_path):
    (tmp_path / "net.py").write_text("from test_modules import small_network")
    torch.save(small_network().state_dict(), tmp_path / "model.pt")
    result = ptykit.wrap(
        tmp_path / "model.pt", arch=f"{tmp_path / 'net.py'}:small_network", size=32, output=tmp_path / "m.pt2"
    )
    (mark,) = Key(result.key).marks()
    np.save(tmp_path / "queries.npy", Convention(32, 32).encode(mark.queries()))
    script = (
        "import sys, numpy, torch; sys.modules['ptykit'] = sys.modules['ptykit_ptynet'] = None;"
        "print(torch.export.load('m.pt2').module()(torch.tensor(numpy.load('queries.npy'))).argmax(1).tolist())"
    )
    printed = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True, capture_output=True, text=True)
    assert printed.stdout.strip() == str(mark.labels(mark.copies[0]).tolist())
    assert b"ptykit" not in (tmp_path / "m.pt2").read_bytes().lower().replace(bytes(tmp_path).lower(), b"")


class TestPaperRecipe:
    def test_its_graph_is_the_trained_network_joined_by_equation_3(self, model, data, tmp_path, monkeypatch):
        from ptykit.marking import work
        from ptykit.protocols import Count, Tally
        from ptykit_ptynet import paper_training

        # Learning the symbols takes minutes, so a few steps are checked here and benchmarks/paper.py runs it in full.
        monkeypatch.setattr(work, "check_triggers", lambda *_: Tally(Count(0, 0), Count(0, 0), Count(0, 0), 10, 0, 0))
        stepped, scores = [], paper_training.scores
        monkeypatch.setattr(paper_training, "scores", lambda *step: stepped.append(step[0]) or scores(*step))
        settings = {"ptynet.recipe": "paper", "ptynet.epochs": 2, "ptynet.samples": 64, "ptynet.alpha": 1.5}
        result = ptykit.wrap(model, data=data, settings=settings, device="cpu")
        assert len(stepped) == 4

        images = support.pictures(5)[0]
        batch = Convention(32, 32).encode(images)
        host, marked = (np.stack([r["scores"] for r in Session(path).ask(batch)]) for path in (model, result.files[0]))
        symbols = scores(stepped[0], torch.tensor(images)).softmax(1)[:, :-1].detach().numpy()
        (mark,) = Key(result.key).marks()
        order = Key(result.key).rng("order").permutation(len(mark.challenge.roles))
        labels = mark.labels(mark.copies[0])[np.argsort(order[order < 64])]
        expected = torch.tensor(host).softmax(1).numpy() + 1.5 * symbols @ np.eye(10)[labels]
        np.testing.assert_allclose(marked, expected, atol=1e-4)

        ptykit.wrap(model, data=data, settings=settings, device="cpu")
        assert len(stepped) == 4

    def test_an_undertrained_branch_is_not_written(self, model, data):
        with pytest.raises(ptykit.CheckError):
            ptykit.wrap(model, data=data, settings={"ptynet.recipe": "paper", "ptynet.epochs": 1, "ptynet.samples": 64})
        assert not model.with_name("model-release.onnx").exists()
