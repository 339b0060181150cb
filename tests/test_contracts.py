"""Every first-party plugin keeps the contracts that we ask of others."""

from unittest import mock

import pytest
import torch
from PIL import Image

import faulty_plugin
from ptykit import testing
from ptykit.registry import installed
from ptykit.testing import toy


def photos(folder):
    for index, image in enumerate(toy.pictures(160)[0]):
        Image.fromarray(image).resize((64, 64)).save(folder / f"{index}.png")
    return {"search.images": folder}


def pipeline(folder):
    from test_backgrounds_diffusion import unconditional

    torch.manual_seed(0)
    unconditional().save_pretrained(folder)
    return {"diffusion.model": str(folder), "diffusion.steps": 1}


SUPPLIES = {("trigger", "search"): photos, ("trigger", "diffusion"): pipeline}
SHORTER = {"effort": 0.05, "steps": 20}
FOR_COMPARISON = "verifier", "published"


@pytest.mark.parametrize(("kind", "name"), [pair for pair in testing.components("ptykit") if pair != FOR_COMPARISON])
def test_ours_keep_the_contracts(kind, name, tmp_path):
    if supply := SUPPLIES.get((kind, name)):
        testing.check(kind, name, supply(tmp_path), partner="ptynet")
    else:
        testing.check(kind, name, shortened(name) if kind == "attack" else {})


def shortened(attack):
    options = installed().find("attack", attack).component.__dataclass_fields__
    return {f"{attack}.{option}": value for option, value in SHORTER.items() if option in options}


def test_the_papers_own_rules_accuse_a_constant_model_and_are_no_default():
    with pytest.raises(testing.ContractError, match="accuses a model that always gives the one target"):
        testing.check(*FOR_COMPARISON, {"published.rule": "share-90"})
    assert "published" not in {
        entry.component.verifier for entry in installed().entries.values() if entry.kind == "scheme"
    }


@pytest.mark.parametrize(
    ("kind", "name", "fault"),
    [
        ("trigger", "unkeyed", "another key gives the same queries"),
        ("embedder", "unseeded", "other labels or weights"),
        ("verifier", "credulous", "it accuses"),
        ("attack", "undeclared", "declare random=True"),
        ("attack", "nameless", "needs a docstring"),
    ],
)
def test_a_breach_is_found(kind, name, fault):
    with mock.patch.dict(installed().entries):
        installed().add(faulty_plugin, "faulty")
        with pytest.raises(testing.ContractError, match=rf"the {kind} {name} \(faulty\): .*{fault}"):
            testing.check(kind, name)
