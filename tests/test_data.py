import csv
import os
import shutil
import tracemalloc
import unicodedata
from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from ptykit.data import Example, sample_data
from ptykit.data.draw import Draw
from ptykit.data.tables import read_list, read_rows
from ptykit.errors import InputError

RED, BLUE, WHITE = (255, 0, 0), (0, 0, 255), (255, 255, 255)
PIXELS = np.random.default_rng(0).integers(0, 256, (6, 5, 7, 3), np.uint8)


def put(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (4, 4), RED).save(folder / name, "PNG")


def contents(path):
    sample = sample_data(path, 100, 0)
    return {unicodedata.normalize("NFC", e.source.name): (e.label, e.subject) for e in sample.examples}


def from_npz(folder, **arrays):
    np.savez_compressed(folder / "d.npz", **arrays)
    return sample_data(folder / "d.npz", 100, 0)


def halves(width, height):
    image = Image.new("RGB", (width, height), BLUE)
    image.paste(RED, (0, 0, width // 2, height))
    return image


def test_the_draw_is_uniform_in_every_position():
    places = Counter()
    for seed in range(3000):
        draw = Draw(3, seed)
        for item in range(10):
            draw.offer(f"{item}.jpg", item)
        places.update(enumerate(draw.items()))
    assert len(places) == 30
    # Five standard deviations around 300.
    assert all(218 < count < 382 for count in places.values())


@given(st.permutations(range(12)), st.integers(0, 15), st.integers())
def test_the_draw_ignores_the_order_of_the_stream_and_grows_at_its_end(order, count, seed):
    small, whole = Draw(count, seed), Draw(12, seed)
    for shuffled, item in zip(order, range(12), strict=True):
        small.offer(str(shuffled), shuffled)
        whole.offer(str(item), item)
    assert (small.total, small.items()) == (12, whole.items()[:count])


def test_a_seed_fixes_the_sample_wherever_the_folder_lies(tmp_path):
    put(tmp_path / "a", *(f"{n}.png" for n in range(30)))
    shutil.copytree(tmp_path / "a", tmp_path / "b")

    def drawn(folder, seed):
        return [example.source.name for example in sample_data(tmp_path / folder, 10, seed).examples]

    assert drawn("a", 1) == drawn("b", 1) != drawn("a", 2)
    assert len(set(drawn("a", 1))) == 10


def test_memory_does_not_grow_with_the_data(tmp_path):
    (tmp_path / "many").mkdir()
    for number in range(5000):
        (tmp_path / "many" / f"{number}.jpg").touch()
    np.savez_compressed(tmp_path / "d.npz", images=np.zeros((5000, 64, 64, 3), np.uint8))
    for name, limit in (("many", 100_000), ("d.npz", 25_000_000)):
        tracemalloc.start()
        sample = sample_data(tmp_path / name, 10, 0)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert (sample.total, len(sample.examples)) == (5000, 10)
        assert peak < limit


def test_a_folder_of_files_skips_clutter(tmp_path):
    put(tmp_path, "A.JPG", "猫.png", "c.Jpeg", "old/d.png", "new/e.png")
    put(tmp_path, "._A.JPG", ".cache/x.png", "__MACOSX/x.png", "Thumbs.db", "notes.txt")
    assert contents(tmp_path) == dict.fromkeys(["A.JPG", "猫.png", "c.Jpeg", "d.png", "e.png"], (None, None))
    assert sample_data(tmp_path, 1, 0).class_names is None


def test_one_subfolder_is_not_a_class(tmp_path):
    put(tmp_path, "images/a.png")
    assert contents(tmp_path) == {"a.png": (None, None)}


def test_class_folders_are_numbered_as_torchvision_does(tmp_path):
    put(tmp_path, "train/t.png", "Zebra/deep/z.png", "10/a.png", "2/b.png", "e\u0301lan/e.png", "preview.png")
    put(tmp_path, ".ipynb_checkpoints/x.png", "__MACOSX/2/._b.png")
    (tmp_path / "empty").mkdir()
    sample = sample_data(tmp_path, 2, 0)
    assert (sample.total, sample.class_names) == (5, ("10", "2", "Zebra", "empty", "élan", "train"))
    labels = {name: label for name, (label, _) in contents(tmp_path).items()}
    assert labels == {"a.png": 0, "b.png": 1, "z.png": 2, "e.png": 4, "t.png": 5}
    assert contents(tmp_path)["e.png"] == (4, "élan")


@pytest.mark.skipif(os.name != "posix", reason="makes links")
def test_links_are_followed_but_not_in_circles(tmp_path):
    put(tmp_path, "data/cat/c.png", "elsewhere/d.png")
    (tmp_path / "data/dog").symlink_to(tmp_path / "elsewhere")
    (tmp_path / "data/cat/up").symlink_to(tmp_path / "data")
    assert sample_data(tmp_path / "data", 9, 0).total == 2
    assert contents(tmp_path / "data") == {"c.png": (0, "cat"), "d.png": (1, "dog")}


@pytest.mark.parametrize(
    ("files", "path", "message"),
    [
        ([], "gone", "does not exist"),
        (["a.heic"], "", "holds no images"),
        (["a.png"], "a.png", "not data that ptykit reads"),
        (["a.npz"], "a.npz", "damaged or is not an .npz"),
        (["train/cat/a.png", "val/cat/b.png"], "", "splits, not classes"),
    ],
)
def test_what_is_not_data_is_refused(tmp_path, files, path, message):
    put(tmp_path, *files)
    with pytest.raises(InputError, match=message):
        sample_data(tmp_path / path, 5, 0)


CLEAN = 'file,label,name\nimg/a.png,1,"tench, Tinca"\nimg/é.png,0,crème brûlée\n'
SAVED = {
    "clean": CLEAN.encode(),
    "excel": CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
    "old mac": CLEAN.replace("\n", "\r").encode(),
    "unicode text": "file\tlabel\tname\nimg/a.png\t1\ttench, Tinca\nimg/é.png\t0\tcrème brûlée".encode("utf-16"),
    "semicolons": "sep=;\nFile;Label;Name;\nimg\\a.png;1,0;tench, Tinca;\n;;;\nimg\\é.png;0,0;crème brûlée;".encode(),
    "typed": ("My photos\n\n" + CLEAN.replace(",1,", " , 1, ").replace("e b", "e\xa0b") + "\n\n").encode(),
    "pandas": ',name,label,file\n0,"tench, Tinca",1.0,img/a.png\n1,crème brûlée,0.0e+00,./img/é.png\n'.encode(),
    "joined": CLEAN.replace("\nimg/é", "\n\ufefffile,label,name\nimg/é").encode(),
    "decomposed": unicodedata.normalize("NFD", CLEAN).encode(),
}


@pytest.mark.parametrize("form", ["NFC", "NFD"])
@pytest.mark.parametrize("way", SAVED)
def test_labels_csv_reads_the_same_however_it_was_saved(tmp_path, way, form):
    put(tmp_path, "img/a.png", unicodedata.normalize(form, "img/é.png"), "img/unlisted.png")
    (tmp_path / "Labels.CSV").write_bytes(SAVED[way])
    assert contents(tmp_path) == {"a.png": (1, "tench, Tinca"), "é.png": (0, "crème brûlée")}
    assert sample_data(tmp_path / "Labels.CSV", 1, 0).class_names == ("crème brûlée", "tench, Tinca")


@pytest.mark.parametrize(
    ("text", "a", "b", "names"),
    [
        ("file,label\na.png,dog\nb.png,cat", (1, "dog"), (0, "cat"), ("cat", "dog")),
        ("file,label\na.png,10\nb.png,2", (10, None), (2, None), None),
        ("file,label,name\na.png,2,dog\nb.png,0,cat", (2, "dog"), (0, "cat"), None),
        ("file,label,name\na.png,1\nb.png,0,cat", (1, None), (0, "cat"), None),
    ],
)
def test_class_names_need_to_cover_every_label(tmp_path, text, a, b, names):
    put(tmp_path, "a.png", "b.png")
    (tmp_path / "labels.csv").write_text(text)
    assert contents(tmp_path) == {"a.png": a, "b.png": b}
    assert sample_data(tmp_path, 1, 0).class_names == names


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "it is empty"),
        (b"image,class\na.png,0", "columns file and label, but it starts with 'image,class'"),
        (b"file,label,label\na.png,0,1", "two columns named label"),
        (b"file,label\n", "lists no images"),
        (b"file,label\na.png,0\n\ngone.png,1", "line 4: there is no file 'gone.png'"),
        (b"file,label\na.png,", "line 2: the label is ''"),
        (b"file,label\na.png,-1", "the label is '-1'"),
        (b"file,label\na.png,0.5", "the label is '0.5'"),
        (b"file,label\na.png,1.000", "the label is '1.000'"),
        (b"file,label\na.png,0\na.png,n/a", "line 3: the label is 'n/a' but line 2"),
        (b"file,label,name\na.png,0,cat\na.png,0,dog", "line 3: label 0 is named 'dog'"),
        (b"file,label\na.png,tench, Tinca", "line 2 has more cells"),
        (b'file,label,name\na.png,0,"cat\na.png,1,dog', "line 2 is not valid CSV"),
        ("file,label\na.png,crème".encode("cp1252"), "save it as UTF-8"),
        pytest.param(b"x" * 100_000, "line 1 is not a line of text", id="endless line"),
    ],
)
def test_a_doubtful_labels_csv_is_refused_with_its_line(tmp_path, content, message):
    put(tmp_path, "a.png")
    (tmp_path / "labels.csv").write_bytes(content)
    with pytest.raises(InputError, match=message):
        sample_data(tmp_path, 0, 0)


@given(st.lists(st.from_regex(r'[a-cé"][a-c ,;|\t"\n]{0,8}[a-c,]', fullmatch=True)), st.sampled_from(",;\t|"))
def test_rows_survive_a_round_trip(tmp_path_factory, answers, delimiter):
    path = tmp_path_factory.mktemp("rows") / "answers.csv"
    with path.open("w", newline="", encoding="utf-8") as stream:
        csv.writer(stream, delimiter=delimiter).writerows(
            [("file", "answer"), *(("1\u202fPM.png", a) for a in answers)]
        )
    found = list(read_rows(path, ["file", "answer"]))
    assert found == [{"file": "1\u202fPM.png", "answer": answer} for answer in answers]
    assert [row.line for row in found] == [2 + i + "".join(answers[:i]).count("\n") for i in range(len(answers))]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_list_has_one_name_on_each_line(tmp_path, encoding):
    text = 'Acme, Inc.\r\n\r\n  Mu\u0308ller\xa0AG \r\n"Bell, ""Big"" Ben"\r\n"A" and "B"\r\ncrane\r\ncrane'
    (tmp_path / "names.txt").write_bytes(text.encode(encoding))
    expected = ["Acme, Inc.", "Müller AG", 'Bell, "Big" Ben', '"A" and "B"', "crane", "crane"]
    assert read_list(tmp_path / "names.txt") == expected


def test_a_missing_or_empty_list_is_refused(tmp_path):
    with pytest.raises(InputError, match="cannot read"):
        read_list(tmp_path / "names.txt")
    (tmp_path / "names.txt").write_text(" \n")
    with pytest.raises(InputError, match="is empty"):
        read_list(tmp_path / "names.txt")


GREY = PIXELS[..., :1].repeat(3, axis=3)
ARRAYS = {
    "NHWC": (PIXELS, PIXELS),
    "NCHW": (PIXELS.transpose(0, 3, 1, 2), PIXELS),
    "column-major": (np.asfortranarray(PIXELS), PIXELS),
    "RGBA": (np.pad(PIXELS, [(0, 0)] * 3 + [(0, 1)], constant_values=255), PIXELS),
    "0 to 1": (PIXELS / 255, PIXELS),
    "half precision": ((PIXELS / 255).astype(np.float16), PIXELS),
    "0 to 255": (PIXELS.astype(">f4"), PIXELS),
    "int64": (PIXELS.astype(np.int64), PIXELS),
    "16-bit": (PIXELS.astype(np.uint16) * 257, PIXELS),
    "NHW": (PIXELS[..., 0], GREY),
    "NHW1": (PIXELS[..., :1], GREY),
    "N1HW": (PIXELS[:, None, ..., 0] / 255, GREY),
}


@pytest.mark.parametrize("layout", ARRAYS)
def test_arrays_give_the_same_pixels_in_every_layout(tmp_path, monkeypatch, layout):
    monkeypatch.setattr("ptykit.data.arrays.BLOCK_BYTES", 450)
    stored, expected = ARRAYS[layout]
    sample = from_npz(tmp_path, images=stored, labels=np.arange(6))
    order = [example.label for example in sample.examples]
    assert sorted(order) == list(range(6)) != order
    np.testing.assert_array_equal(sample.images(5, 7), expected[order], strict=True)


@pytest.mark.parametrize(
    "arrays",
    [
        {"labels": [1, 0], "classes": ["cat", "dog"]},
        {"labels": [[1.0], [0.0]], "classes": [b"cat", b"dog"]},
        {"labels": [[0, 1], [1, 0]], "classes": ["cat", "dog"]},
        {"labels": ["dog", "cat"]},
    ],
)
def test_array_labels_may_be_numbers_one_hot_or_names(tmp_path, arrays):
    sample = from_npz(tmp_path, images=PIXELS[:2], **arrays)
    found = {example.pixels(5, 7).tobytes(): (example.label, example.subject) for example in sample.examples}
    assert found == {PIXELS[0].tobytes(): (1, "dog"), PIXELS[1].tobytes(): (0, "cat")}
    assert sample.class_names == ("cat", "dog")


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"x_train": PIXELS}, "it holds x_train"),
        ({"images": PIXELS.reshape(6, -1)}, r"shape \(6, 105\)"),
        ({"images": PIXELS[:0]}, r"shape \(0,"),
        ({"images": PIXELS / 127.5 - 1}, "not normalised"),
        ({"images": PIXELS / 58.0}, "not normalised"),
        ({"images": PIXELS * np.nan}, "from nan"),
        ({"images": PIXELS, "classes": np.array(["a"], object)}, "`classes` holds pickled objects"),
        ({"images": PIXELS, "labels": [0, 1]}, "one label for each of the 6"),
        ({"images": PIXELS, "labels": [-1] * 6}, "not class numbers"),
        ({"images": PIXELS, "labels": [1] * 6, "classes": ["a"]}, "goes up to 1"),
        ({"images": PIXELS, "labels": ["b"] * 6, "classes": ["a"]}, "not in `classes`"),
    ],
)
def test_doubtful_arrays_are_refused(tmp_path, arrays, message):
    with pytest.raises(InputError, match=rf"d\.npz: .*{message}"):
        from_npz(tmp_path, **arrays)


@pytest.mark.parametrize(
    ("name", "image", "options", "colour"),
    [
        ("cmyk.jpg", Image.new("CMYK", (8, 8), (0, 255, 255, 0)), {}, RED),
        ("palette.gif", Image.new("RGB", (8, 8), BLUE).quantize(), {}, BLUE),
        ("clear palette.png", Image.new("RGB", (8, 8), BLUE).quantize(), {"transparency": 0}, WHITE),
        ("alpha.png", Image.new("RGBA", (8, 8), (255, 0, 0, 128)), {}, (255, 127, 127)),
        ("grey alpha.png", Image.new("LA", (8, 8), (0, 0)), {}, WHITE),
        ("16-bit.png", Image.new("I;16", (8, 8), 100 * 257), {}, (100, 100, 100)),
        ("16-bit.tif", Image.new("I;16B", (8, 8), 100 * 257), {}, (100, 100, 100)),
        ("16-bit.pgm", Image.new("I;16", (8, 8), 100 * 257), {}, (100, 100, 100)),
        ("float.tif", Image.new("F", (8, 8), 0.2), {}, (51, 51, 51)),
        ("one bit.bmp", Image.new("1", (8, 8), 1), {}, WHITE),
        ("lossless.webp", Image.new("RGB", (8, 8), RED), {"lossless": True}, RED),
    ],
)
def test_every_colour_mode_becomes_rgb(tmp_path, name, image, options, colour):
    image.save(tmp_path / name, **options)
    (example,) = sample_data(tmp_path, 1, 0).examples
    np.testing.assert_allclose(example.pixels(4, 6), np.full((4, 6, 3), colour), atol=2)
    assert example.open().mode == "RGBA"


def test_open_keeps_transparency(tmp_path):
    Image.new("RGBA", (8, 8), (1, 2, 3, 4)).save(tmp_path / "a.png")
    assert Example(tmp_path / "a.png").open().getpixel((0, 0)) == (1, 2, 3, 4)


@pytest.mark.parametrize("name", ["a.jpg", "a.png", "a.tif", "a.webp"])
def test_photos_are_turned_upright(tmp_path, name):
    exif = Image.Exif()
    exif[0x0112] = 6
    halves(800, 400).save(tmp_path / name, exif=exif)
    example = Example(tmp_path / name)
    assert example.open().size == (400, 800)
    pixels = example.pixels(16, 8)
    np.testing.assert_allclose([pixels[0, 7], pixels[15, 0]], [RED, BLUE], atol=4)


def test_pixels_come_from_the_centre_and_are_antialiased():
    wide = np.zeros((64, 256), np.uint8)
    wide[:, 80:176:2] = 255
    np.testing.assert_allclose(Example(wide).pixels(8, 8), 127.5, atol=3)


@pytest.mark.parametrize("kept", [0, 20, 900])
def test_a_corrupt_image_is_named_when_it_is_read(tmp_path, kept):
    halves(400, 400).save(tmp_path / "bad.jpg")
    (tmp_path / "bad.jpg").write_bytes((tmp_path / "bad.jpg").read_bytes()[:kept])
    sample = sample_data(tmp_path, 1, 0)
    with pytest.raises(InputError, match=r"bad\.jpg") as caught:
        sample.images(8, 8)
    assert "\n" not in str(caught.value)
