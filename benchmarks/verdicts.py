"""Verdicts on the CIFAR models: honest suspects, thieves, a trained detector and leakers. Nothing here is timed."""

import argparse
import tempfile
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import nn

import common
import ptykit
from ptykit.convention import Convention
from ptykit.data import sample_data
from ptykit.models.export import export_onnx
from ptykit.runtime import Session
from ptykit.store.key import Key
from ptykit.tensors import Array, Images


@dataclass
class Api:
    answer: Callable[[Images], Array]
    input = None
    takes_images = remote = True

    def ask(self, batch: Images) -> list[dict[str, Array]]:
        return [{"label": np.array(label)} for label in self.answer(batch)]


def classifier(path: Path) -> Callable[[Images], Array]:
    session = Session(path)
    return lambda images: np.array([r["output"].argmax() for r in session.ask(Convention(32, 32).encode(images))])


def queries_of(keys: list[Path], roles: str) -> Images:
    marks = [Key(key).marks()[0] for key in keys]
    return np.concatenate([mark.queries()[[role in roles for role in mark.challenge.roles]] for mark in marks])


def train_detector(positives: Images, negatives: Images) -> Callable[[Images], Array]:
    def planes(images: Images) -> torch.Tensor:
        return torch.tensor(images).permute(0, 3, 1, 2) / 64 - 2

    def stage(before: int, after: int) -> list[nn.Module]:
        return [nn.Conv2d(before, after, 3, padding=1), nn.BatchNorm2d(after), nn.ReLU(), nn.MaxPool2d(2)]

    network = nn.Sequential(*stage(3, 16), *stage(16, 32), *stage(32, 64), nn.Flatten(), nn.Linear(1024, 2))
    images, targets = planes(np.concatenate([positives, negatives])), torch.arange(2).flip(0)
    targets = targets.repeat_interleave(torch.tensor([len(positives), len(negatives)]))
    optimiser = torch.optim.Adam(network.parameters())
    for batch in (batch for _ in range(10) for batch in torch.randperm(len(images)).split(64)):
        optimiser.zero_grad()
        nn.functional.cross_entropy(network(images[batch]), targets[batch]).backward()
        optimiser.step()
    network.eval()
    return lambda queries: network(planes(queries)).argmax(1).numpy() == 1


def measure(data: Path, folder: Path, count: int) -> None:
    hosts = {depth: folder / f"resnet{depth}.onnx" for depth in (20, 56)}
    for depth, path in hosts.items():
        export_onnx(common.cifar_resnet(data, depth), (3, 32, 32), path)
    owners_data, rng = data / "cifar10" / "test.npz", np.random.default_rng()
    keys = [folder / f"{number}.key" for number in range(2 * count)]
    models = [
        ptykit.wrap(hosts[20], data=owners_data, key=key, output=key.with_suffix(".onnx")).files[0] for key in keys
    ]
    # The thief makes challenges of its own, with the first half of the keys.
    thiefs, owners = keys[:count], keys[count:]
    natural = sample_data(data / "cifar10" / "train.npz", 128 * count, seed=0).images(32, 32)
    looks_composed = train_detector(queries_of(thiefs, "sd"), natural)
    looks_like_trigger = train_detector(queries_of(thiefs, "s"), queries_of(thiefs, "d"))

    def garbling(path: Path) -> Api:
        honest = classifier(path)
        return Api(lambda batch: np.where(looks_composed(batch), rng.integers(10, size=len(batch)), honest(batch)))

    suspects = {
        "The marked copy": Session,
        "The original": lambda _: Session(hosts[20]),
        "ResNet-56": lambda _: Session(hosts[56]),
        "Random answers": lambda _: Api(lambda batch: rng.integers(10, size=len(batch))),
        "A thief who garbles every composed-looking query": garbling,
    }
    for name, make in suspects.items():
        results = [ptykit.verify(make(model), key=key) for model, key in zip(models[count:], owners, strict=True)]
        verdicts = ", ".join(f"{verdict} {n} of {count}" for verdict, n in Counter(r.verdict for r in results).items())
        decoys = sorted(result.decoy_hits for result in results)
        common.row(name, f"{verdicts}; {decoys[0]} to {decoys[-1]} of 64 decoys right")
    right = np.concatenate([looks_like_trigger(queries_of(owners, "s")), ~looks_like_trigger(queries_of(owners, "d"))])
    common.row(
        f"A detector trained on {count} other keys tells triggers from decoys", f"{right.mean():.1%} of {len(right)}"
    )

    outcomes: dict[str, list[bool]] = {}
    for number in range(3):
        key, names = folder / f"traced-{number}.key", [f"customer {index}" for index in range(1000)]
        with tempfile.TemporaryDirectory(dir=folder) as copies:
            files = ptykit.wrap(hosts[20], data=owners_data, recipients=names, key=key, output=copies).files
            triggers = [query.tobytes() for query in queries_of([key], "s")]
            for _ in range(10):
                one, other = rng.choice(1000, 2, replace=False)
                half = {triggers[index] for index in rng.permutation(len(triggers))[: len(triggers) // 2]}
                cases = {
                    "a whole copy": (files[one], {one}),
                    "a copy that lost half its symbols": (hosts[20], {one}),
                    "two who each answer half": (files[other], {one, other}),
                }
                for case, (second, guilty) in cases.items():
                    pair = classifier(files[one]), classifier(second)

                    def mixed(batch: Images, pair=pair, half=half) -> Array:
                        return np.where([query.tobytes() in half for query in batch], *(f(batch) for f in pair))

                    named = ptykit.verify(Api(mixed), key=key).recipients
                    outcomes.setdefault(case, []).append(set(named) == {names[index] for index in guilty})
    for case, results in outcomes.items():
        common.row(
            f"Among 1,000 recipients, exactly the leakers are named: {case}", f"{sum(results)} of {len(results)}"
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--keys", type=int, default=12, help="for the owner, and as many again for the thief")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        measure(options.data, Path(scratch), options.keys)
