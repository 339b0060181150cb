import csv

import numpy as np
import pytest
from PIL import Image

import ptykit
import support
from ptykit.answers import NO_ANSWER, Reader
from ptykit.store.key import Key


@pytest.fixture
def marked(model, data):
    return ptykit.wrap(model, data=data).files[0]


def test_an_independent_model_passes_tests_and_decoys(marked, tmp_path):
    result = ptykit.verify(support.save_classifier(tmp_path / "other.onnx", seed=1))
    assert result.verdict == "not-verified"
    assert result.test_hits > result.test_threshold > 30 and result.decoy_hits > result.decoy_threshold > 14


def test_random_and_constant_answers_are_inconclusive(marked):
    rng = np.random.default_rng(0)
    for answer in (lambda batch: rng.integers(10, size=len(batch))), (lambda batch: [3] * len(batch)):
        assert ptykit.verify(support.Answering(answer)).verdict == "inconclusive"


def test_garbling_every_composed_query_is_inconclusive(marked):
    honest = support.answers_of(marked)

    def thief(batch):
        is_composed = np.abs(np.diff(batch[:, :6].astype(float), axis=2)).mean(axis=(1, 2, 3)) > 6
        return (np.array(honest(batch)) + is_composed) % 10

    result = ptykit.verify(support.Answering(thief))
    assert (result.verdict, result.test_hits, result.trigger_hits) == ("inconclusive", 64, 0)
    assert "decoys" in result.reason


def test_a_mark_for_another_task_does_not_spoil_a_clearance(marked, model, tmp_path):
    def backwards(op, logits, classes):
        return [(op("Neg", logits, name="scores"), "float32", [classes])]

    other = support.save_classifier(tmp_path / "other.onnx", head=backwards)
    ptykit.wrap(other, data=support.save_data(tmp_path / "other.npz", labelled=False))
    result = ptykit.verify(model)
    assert (result.verdict, result.mark.model, result.marks_tried) == ("not-verified", "model.onnx", 2)


def test_a_damaged_key_in_the_keyring_blocks_a_clearance_but_not_a_proof(marked, model, home):
    (home / "keys" / "old.key").write_bytes(b"PK damaged")
    assert ptykit.verify(marked).verdict == "verified"
    result = ptykit.verify(model)
    assert result.verdict == "inconclusive" and "old.key" in result.notes[-1]


@pytest.mark.parametrize(("classes", "most"), [(10, 12), (1000, 4)])
def test_an_api_is_asked_only_until_the_evidence_suffices(tmp_path, classes, most):
    (marked,) = ptykit.wrap(support.save_classifier(tmp_path / "m.onnx", classes)).files
    honest, seen = support.answers_of(marked), []
    result = ptykit.verify(support.Answering(lambda batch: seen.extend(batch) or honest(batch), remote=True))
    assert result.verdict == "verified" and result.log10_p <= -6
    assert result.trigger_queries <= most
    assert len(seen) == result.trigger_queries + 1


def test_the_formal_verifier_plans_its_thresholds(cli, marked, model):
    assert cli("verify", marked, "--verifier", "formal").code == 0
    assert cli("verify", model, "--verifier", "formal").code == 3
    for test, trigger, code in (63, 63, 0), (63, 64, 3), (64, 63, 4):
        options = ["--set", f"formal.test_threshold={test}", "--set", f"formal.trigger_threshold={trigger}"]
        assert cli("verify", marked, "--verifier", "formal", *options).code == code


def test_the_formal_verifier_works_without_test_inputs(model):
    (marked,) = ptykit.wrap(model).files
    assert "N = -1" in ptykit.verify(marked, verifier="formal").reason
    assert ptykit.verify(model, verifier="formal").verdict == "not-verified"


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        (["--level", "0"], "--level"),
        (["--level", "0.9"], "--level"),
        (["--verifier", "x"], "keyed"),
        (["--mark", "x"], "no mark"),
    ],
)
def test_bad_usage_gets_one_line(cli, model, arguments, complaint):
    ptykit.wrap(model)
    result = cli("verify", model, *arguments)
    assert result.code == 2 and complaint in result.err and len(result.err.splitlines()) == 1


@pytest.mark.parametrize("contents", [b"", b"version https://git-lfs.github.com/spec/v1\n", None])
def test_a_bad_suspect_gets_one_line(cli, model, tmp_path, contents):
    ptykit.wrap(model)
    (tmp_path / "bad.onnx").write_bytes(model.read_bytes()[:200] if contents is None else contents)
    result = cli("verify", tmp_path / "bad.onnx")
    assert result.code == 2 and "bad.onnx" in result.err and len(result.err.splitlines()) == 1


def test_an_empty_keyring_says_what_to_do(cli, model):
    assert "ptykit wrap" in cli("verify", model).err


def fill_in(folder, answer):
    with (folder / "answers.csv").open() as stream:
        names = [row["file"] for row in csv.DictReader(stream)]
    answers = answer(np.stack([Image.open(folder / name) for name in names]))
    (folder / "answers.csv").write_text(
        "file,answer\n" + "".join(f"{n},{a}\n" for n, a in zip(names, answers, strict=True))
    )
    return folder / "answers.csv"


def test_a_challenge_can_be_asked_by_hand(cli, marked, model, tmp_path):
    folder = tmp_path / "ask"
    assert cli("challenge", "-o", folder).code == 0
    assert len(list(folder.glob("*.png"))) == 192
    assert cli("challenge", "-o", folder).code == 2
    assert "no answers" in cli("verify", folder / "answers.csv").err

    assert cli("verify", fill_in(folder, support.answers_of(marked))).code == 0
    by_name = fill_in(folder, lambda images: [f"Colour_{label}" for label in support.answers_of(marked)(images)])
    assert cli("verify", by_name, "--json").json["trigger_hits"] == 64
    assert cli("verify", fill_in(folder, support.answers_of(model))).code == 3
    assert cli("verify", fill_in(folder, lambda images: ["", *support.answers_of(model)(images)[1:]])).code == 4


def test_names_are_read_only_when_they_mean_one_class():
    reader = Reader(4, ["tench, Tinca tinca", "crane, bird", "crane, machine", "1"])
    answers = ["Tench", "tench, tinca_tinca", "crane, machine", "crane", "1", "2", "LABEL_2", "2.0e+00", "4", "cat"]
    assert reader.read([np.array(text) for text in answers]).tolist() == [
        0,
        0,
        2,
        NO_ANSWER,
        3,
        2,
        2,
        2,
        NO_ANSWER,
        NO_ANSWER,
    ]


def test_class_names_can_be_given_later(model):
    honest, names = support.answers_of(ptykit.wrap(model).files[0]), list("abcdefghij")
    suspect = support.Answering(lambda batch: [names[label] for label in honest(batch)])
    assert ptykit.verify(suspect).verdict == "inconclusive"
    assert ptykit.verify(suspect, class_names=names).verdict == "verified"


class TestRecipients:
    def test_each_copy_names_its_recipient(self, cli, model, tmp_path):
        (tmp_path / "list.txt").write_text("Acme, Inc.\r\n\r\n../Zo\u00eb\r\nacme inc\r\n", encoding="utf-8-sig")
        result = cli(
            "wrap", model, "--ptynet", "--recipient", "=Bob", "--recipients", tmp_path / "list.txt", "--json"
        ).json
        assert result["recipients"] == ["=Bob", "Acme, Inc.", "../Zo\u00eb", "acme inc"]
        assert len({path.name.casefold() for path in (tmp_path / "model-copies").iterdir()}) == 4
        for name, path in zip(result["recipients"], result["files"], strict=True):
            found = cli("verify", path, "--json").json
            assert found["recipients"] == [name]
            assert found["log10_p"] == pytest.approx(-64 + np.log10(4))

    def test_among_a_thousand_only_the_leakers_are_named(self, model):
        result = ptykit.wrap(model, recipients=[f"customer {number}" for number in range(1000)])
        first, second, original = map(support.answers_of, (result.files[417], result.files[902], model))
        places = {query.tobytes(): place for place, query in enumerate(Key(result.key).marks()[0].queries())}

        def mixed(one, other):
            def answer(batch):
                return np.where([places.get(query.tobytes(), 0) % 2 for query in batch], one(batch), other(batch))

            return ptykit.verify(support.Answering(answer, remote=True))

        assert ptykit.verify(result.files[417]).recipients == ("customer 417",)
        assert mixed(first, original).recipients == ("customer 417",)
        both = mixed(first, second)
        assert both.recipients == ("customer 417", "customer 902")
        assert both.trigger_queries == 64
        assert mixed(original, original).recipients == ()

    def test_accomplices_from_different_wraps_are_both_named(self, model):
        first, second = (
            support.answers_of(ptykit.wrap(model, recipients=[name]).files[0]) for name in ("Acme", "Globex")
        )
        thief = support.Answering(lambda batch: np.where(np.arange(len(batch)) % 2, first(batch), second(batch)))
        assert set(ptykit.verify(thief).recipients) == {"Acme", "Globex"}

    def test_no_file_name_passes_for_another_recipients(self, cli, model, tmp_path):
        ptykit.wrap(model, recipients=["Team"], output=tmp_path / "out")
        summary = cli(
            "wrap", model, "--ptynet", "--recipient", "Team", "--recipient", "Team 2", "-o", tmp_path / "out"
        ).out
        assert "Team: model-Team~2.onnx" in summary and "Team 2: model-Team-2.onnx" in summary


def test_a_sheet_is_not_blamed_for_tests_that_it_was_never_asked(cli, model, data, tmp_path):
    ptykit.wrap(model)
    (sheet := tmp_path / "answers.csv").write_text("file,answer\nsome.png,1\n")
    result = cli("verify", sheet, "--data", data)
    assert result.code == 2 and "leave out --data" in result.err
