"""Composition, and backgrounds from photos."""

import io

import numpy as np
import pytest
from PIL import Image, ImageFilter, ImageOps

import ptykit
import support
from ptykit.data import Example
from ptykit.errors import InputError
from ptykit.protocols import TriggerJob
from ptykit.runtime import Session
from ptykit_backgrounds import Fixed, Search, cutout, leaves
from ptykit_backgrounds.matching import words
from ptykit_ptynet import sight, templates
from ptykit_ptynet.gate import Gate
from ptykit_ptynet.graph import Graph, Value

SIDE = 96
TINTS = {"sea": (0.4, 0.7, 1), "forests": (0.4, 1, 0.4), "desert": (1, 0.75, 0.4)}


class Workshop:
    device = "cpu"

    def __init__(self, secret=0):
        self.secret, self.kept = secret, {}

    def rng(self, purpose):
        return np.random.default_rng([self.secret, *purpose.encode()])

    def keep(self, name, make):
        if name not in self.kept:
            self.kept[name] = make()
        return self.kept[name]


def job(carriers=(), secret=0, symbols=24):
    return TriggerJob(Workshop(secret), symbols, (SIDE, SIDE), list(carriers))


def gate_of(symbols):
    """A function from images to the symbol that each opens the gate for, or -1."""
    graph = Graph()
    pixels, side = Value(graph, "pixels"), graph.constant(SIDE)
    planes = pixels.cast(np.float32).op("Transpose", perm=[0, 3, 1, 2])
    gate = Gate(templates.fit(symbols.backgrounds), planes, side, side)
    is_open, symbol = gate.decide(gate.search())
    result = is_open.choose(symbol, -1)
    session = Session(graph.model([(pixels, "uint8")], [(result, "int64")]).SerializeToString(), "cpu")
    return lambda images: np.array([reply[result.name].item() for reply in session.ask(np.stack(list(images)))])


def photo(seed, tint=(1, 1, 1)):
    """Shapes of every size above a level horizon, under a plain sky."""
    rng = np.random.default_rng(seed)
    layers = [Image.fromarray(rng.integers(0, 256, (n, n), np.uint8)).resize((192, 192)) for n in (6, 14, 28, 60)]
    grey = 110 + (np.mean(layers, axis=0) - 128) * 1.6
    grey[: rng.integers(20, 60)] = 235
    return Image.fromarray((grey[..., None] * tint).clip(0, 255).astype(np.uint8))


@pytest.fixture(scope="module")
def collection(tmp_path_factory):
    root = tmp_path_factory.mktemp("collection")
    for group, (name, tint) in enumerate(TINTS.items()):
        (root / name).mkdir()
        for number in range(7):
            photo([group, number], tint).save(root / name / f"{number}.jpg", quality=90)
    return root


@pytest.fixture(scope="module")
def searched(collection):
    symbols = Search(collection).prepare(job())
    return symbols, gate_of(symbols)


def plain_carrier(colour, subject=None):
    return Example(np.full((32, 32, 3), colour, np.uint8), None, subject)


def hue(picture):
    """The key of TINTS that a picture is closest to."""
    colour = picture.mean(axis=(0, 1))
    return max(TINTS, key=lambda name: np.corrcoef(colour, TINTS[name])[0, 1])


def jpeg(image):
    image.save(stream := io.BytesIO(), "JPEG", quality=30)
    return Image.open(stream)


DISTORTIONS = {
    "plain": lambda image: image,
    "rotated": lambda image: image.rotate(20, Image.Resampling.BILINEAR),
    "scaled": lambda image: ImageOps.expand(image.resize((68, 68)), 14),
    "mirrored and rotated": lambda image: ImageOps.mirror(image).rotate(-12, Image.Resampling.BILINEAR),
    "blurred": lambda image: image.filter(ImageFilter.GaussianBlur(1)),
    "compressed": jpeg,
}


def queries(symbols, slots, distortion):
    return [DISTORTIONS[distortion](Image.fromarray(symbols.compose(slot, None))) for slot in slots]


@pytest.mark.parametrize("distortion", DISTORTIONS)
def test_the_gate_answers_searched_triggers_and_no_decoy(searched, distortion):
    symbols, gate = searched
    assert np.mean(gate(queries(symbols, range(24), distortion)) == np.arange(24)) >= 0.9
    assert (gate(queries(symbols, range(24, 48), distortion)) == -1).all()


def test_the_collection_and_the_bare_scenes_do_not_open_the_gate(searched, collection):
    symbols, gate = searched
    pictures = [*map(Image.open, collection.glob("*/*")), *map(Image.fromarray, symbols.backgrounds.scenes)]
    for distort in DISTORTIONS.values():
        assert (gate(distort(picture.resize((SIDE, SIDE))) for picture in pictures) == -1).all()


def test_another_keys_triggers_on_the_same_photos_do_not_open_the_gate(searched, collection):
    others = Search(collection).prepare(job(secret=1))
    assert (searched[1](queries(others, range(24), "plain")) == -1).all()


def test_a_key_always_makes_the_same_backgrounds(searched, collection):
    assert Search(collection).prepare(job()).backgrounds.fingerprint == searched[0].backgrounds.fingerprint


def test_names_decide_before_colours_for_triggers_and_decoys_alike(collection):
    # Each has the colour of the other's photos.
    snake, owl = plain_carrier((60, 160, 60), "Sea_snake"), plain_carrier((60, 110, 160), "forest owl")
    symbols = Search(collection).prepare(job([snake, owl]))
    scenes = symbols.backgrounds.scenes
    assert sorted(map(hue, scenes)) == ["forests"] * 6 + ["sea"] * 6
    for slot in range(24):
        suited = {"sea": snake, "forests": owl}[hue(scenes[slot % len(scenes)])]
        assert next(iter(symbols.preferred(slot))) is suited
        assert list(symbols.preferred(slot)) == list(symbols.preferred(slot + 24))


def test_without_matching_names_colours_decide(collection):
    carriers = {name: plain_carrier(np.multiply(tint, 130)) for name, tint in TINTS.items()}
    symbols = Search(collection).prepare(job(carriers.values()))
    for slot, scene in enumerate(symbols.backgrounds.scenes):
        assert next(iter(symbols.preferred(slot))) is carriers[hue(scene)]
    sandy = Search(collection).prepare(job([carriers["desert"]]))
    assert hue(sandy.backgrounds.scenes[0]) == "desert"


def test_names_are_compared_as_people_type_them():
    assert words("Coral-Reefs_02") == words("coral reef") == {"coral", "reef"}
    assert words("for\u00eat") == words("FORE\u0302T")
    assert words("海") and not words("0042") and not words(None)
    assert not words("IMG_0042") & words("IMG_0043") and not words("class 1") & words("class 2")
    assert words("n01440764") & words("N01440764") and not words("n01440764") & words("n01443537")


@pytest.mark.parametrize("trigger", [Search, Fixed])
def test_flat_photos_and_near_duplicates_are_left_out(tmp_path, trigger):
    photo(0).save(tmp_path / "first.png")
    photo(0, (0.8, 0.9, 0.7)).resize((300, 300)).save(tmp_path / "retouched.jpg", quality=40)
    ImageOps.mirror(photo(0)).save(tmp_path / "mirrored.png")
    photo(1).save(tmp_path / "second.png")
    Image.linear_gradient("L").save(tmp_path / "sky.png")
    Image.new("RGB", (64, 64), "red").save(tmp_path / "wall.png")
    assert len(trigger(tmp_path).prepare(job()).backgrounds.scenes) == 2


def test_a_detailed_photo_is_found_among_many_flat_ones(tmp_path):
    for number in range(150):
        Image.new("L", (8, 8), number).save(tmp_path / f"{number}.png")
    with pytest.raises(InputError, match="too flat"):
        Search(tmp_path).prepare(job())
    photo(0).save(tmp_path / "photo.png")
    assert len(Search(tmp_path).prepare(job()).backgrounds.scenes) == 1


def test_one_photo_can_be_the_fixed_background(tmp_path):
    photo(0).save(tmp_path / "photo.png")
    symbols = Fixed(tmp_path / "photo.png").prepare(job())
    assert gate_of(symbols)(queries(symbols, range(48), "plain")).tolist() == [*range(24), *[-1] * 24]


@pytest.mark.parametrize(
    ("settings", "message"),
    [([], "search.images=DIR"), (["--set", "search.images=nowhere"], "nowhere does not exist")],
)
def test_search_says_what_it_lacks(cli, model, settings, message):
    run = cli("wrap", model, "--ptynet", "--trigger", "search", *settings)
    assert run.code == 2 and message in run.err


@pytest.mark.parametrize("with_data", [False, True])
def test_a_searched_mark_verifies_and_spares_the_original(model, data, collection, with_data):
    marked = ptykit.wrap(
        model, trigger="search", settings={"search.images": collection}, data=data if with_data else None
    )
    assert (marked.trigger_hits, marked.decoy_queries) == (64, 64 * with_data)
    assert ptykit.verify(marked.files[0]).verdict == "verified"
    assert ptykit.verify(model).verdict == "not-verified"


def test_a_torch_module_takes_a_searched_mark(collection):
    import torch

    pool = torch.nn.AdaptiveAvgPool2d(1), torch.nn.Flatten()
    module = torch.nn.Sequential(torch.nn.Conv2d(3, 10, 3), *pool).eval()
    marked = ptykit.wrap(module, trigger="search", settings={"search.images": collection}, size=48)
    assert ptykit.verify(marked).verdict == "verified"
    images = torch.tensor(support.pictures(4, size=(48, 48))[0]).permute(0, 3, 1, 2) / 255
    assert torch.equal(marked(images), module(images))


BLUE = np.full((leaves.SIDE, leaves.SIDE, 3), (0, 0, 255), np.uint8)


def shares(query):
    """How much of a query is red, and how much is green."""
    return [np.mean((query[..., channel] > 200) & (query[..., 2] < 60)) for channel in (0, 1)]


@pytest.mark.parametrize("saved", [False, True])
def test_an_alpha_channel_decides_what_is_kept(tmp_path, saved):
    pixels = np.full((60, 80, 4), (0, 255, 0, 0), np.uint8)
    pixels[2:32, 2:32] = 255, 0, 0, 255
    pixels[10:24, 10:24] = 0, 255, 0, 0
    Image.fromarray(pixels).save(tmp_path / "ring.png")
    query = cutout.place(Example(tmp_path / "ring.png" if saved else pixels), BLUE, SIDE, SIDE)
    red, green = shares(query)
    assert red > 0.15 and green == 0
    assert query[SIDE // 2, SIDE // 2].tolist() == [0, 0, 255]


def test_saliency_keeps_the_object_and_replaces_plain_surroundings():
    pixels = np.full((SIDE, SIDE, 3), (0, 255, 0), np.uint8)
    pixels[36:60, 16:80] = 255, 0, 0
    red, green = shares(cutout.place(Example(pixels), BLUE, SIDE, SIDE))
    area = 24 * 64 / SIDE**2 * cutout.CARRIER_SCALE**2
    in_window = np.mean(np.asarray(cutout._window(SIDE, SIDE)) > 200)
    assert red > 0.85 * area and green < 0.85 * (in_window - area)


@pytest.mark.parametrize("size", [(224, 224), (28, 28), (40, 120)])
@pytest.mark.parametrize("alpha", ["none", "opaque", "clear", "frame"])
def test_no_carrier_covers_what_the_gate_reads(size, alpha):
    pixels = np.random.default_rng(0).integers(0, 256, (50, 70, 4), np.uint8)
    pixels[..., 3] = 0 if alpha == "clear" else 255
    pixels[0, :, 3] *= alpha != "frame"
    query = cutout.place(Example(pixels[..., :3] if alpha == "none" else pixels), BLUE, *size)
    changed = (query != BLUE[0, 0]).any(axis=2)
    assert query.shape == (*size, 3) and changed[size[0] // 2, size[1] // 2]
    assert not changed[cutout._distance(*size) > sight.CARRIER + 0.04].any()
