"""False accusations, counted over many keys with the product's own labels, counting and verdicts."""

import hashlib
import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import support
from ptykit.calculus import attackers
from ptykit.calculus.outcomes import Challenge as Sizes
from ptykit.calculus.outcomes import Thresholds, outcome
from ptykit.convention import Convention
from ptykit.judging.examination import Terms
from ptykit.judging.inquiry import inquire
from ptykit.marks import Challenge, Chosen, Mark, copies_of
from ptykit.runtime import Session
from ptykit.significance import LOG10_EVIDENCE_LEVEL, log10_p, price_of_look, symbol_count
from ptykit.wording import probability
from ptykit_verifiers import Estimated, Formal, Keyed

LEVEL = 0.05
"""High enough that a few hundred keys would show an excess."""


def make_mark(number, classes, symbols, tests=0, recipients=("",), **labelling):
    """A mark of key `number`. Each query's first pixel holds its index."""
    queries = np.zeros((symbols + tests, 16, 16, 3), np.uint8)
    queries[:] = np.random.default_rng(0).integers(0, 256, (len(queries), 1, 1, 3))
    queries[:, 0, 0, :2] = np.stack(np.divmod(np.arange(len(queries)), 256), axis=1)
    pixels, nonce = queries.tobytes(), hashlib.sha256(b"nonce %d" % number).hexdigest()
    challenge = Challenge(
        nonce=nonce, created="", model="", model_sha256=None, layers=(), verifier="keyed", classes=classes,
        class_names=None, convention=Convention(16, 16), output="scores", roles="s" * symbols + "t" * tests,
        rules=2 if labelling else 1, **labelling,
        expected=(0,) * tests, test_threshold=-1, decoy_threshold=-1, queries_sha256=hashlib.sha256(pixels).hexdigest(),
    )  # fmt: skip
    copies = copies_of(hashlib.sha256(b"key %d" % number).digest(), challenge, list(recipients))
    return Mark(challenge.model_dump_json().encode(), copies, lambda: pixels)


def from_table(answers, remote=False):
    return support.Answering(
        lambda batch: [answers[(256 * int(q[0, 0, 0]) + int(q[0, 0, 1])) % len(answers)] for q in batch], remote
    )


def finding(suspect, marks, verifier=None, level=LEVEL):
    return inquire(suspect, marks, lambda _, tries: Terms(verifier or Keyed(), math.log10(level), tries)).finding


def assert_within_level(accusations):
    """A sound verifier fails this once in 10,000 sets of keys."""
    assert sum(accusations) <= stats.binom.ppf(0.9999, len(accusations), LEVEL)


@pytest.mark.parametrize("classes", [2, 10, 1000])
@pytest.mark.parametrize("kind", ["unmarked", "independent", "constant", "random"])
def test_innocent_suspects_are_verified_no_more_often_than_the_level(tmp_path, classes, kind):
    rng, symbols = np.random.default_rng(0), symbol_count(classes, 1)
    if kind in ("unmarked", "independent"):
        model = support.save_classifier(tmp_path / "m.onnx", classes, Convention(16, 16), seed=kind == "independent")
        suspect = from_table(support.answers_of(model, Convention(16, 16))(make_mark(0, classes, symbols).queries()))
    else:
        suspect = support.Answering(lambda batch: rng.integers(classes if kind == "random" else 1, size=len(batch)))
    findings = [finding(suspect, [make_mark(number, classes, symbols)]) for number in range(400)]
    assert_within_level([found.verdict == "verified" for found in findings])
    # Not merely cautious: the hits follow the very binomial that p is read from.
    hits = sum(found.tally.triggers.hits for found in findings)
    assert stats.binomtest(hits, 400 * symbols, 1 / classes).pvalue > 1e-4


@pytest.mark.parametrize("choice", ["marks", "recipients", "stopping"])
def test_every_later_choice_is_paid_for(choice):
    """Left uncorrected, each of these would accuse several times too often."""
    suspect = from_table([0, 1, 1], remote=choice == "stopping")
    recipients = [f"r{index}" for index in range(20)] if choice == "recipients" else [""]
    count = 8 if choice == "marks" else 1
    keyrings = (
        [make_mark(count * ring + n, 2, 48, recipients=recipients) for n in range(count)] for ring in range(200)
    )
    assert_within_level([finding(suspect, marks).verdict == "verified" for marks in keyrings])


@pytest.mark.parametrize("remote", [False, True])
def test_the_three_looks_at_a_layered_mark_are_paid_for(remote):
    suspect, common = from_table([0, 1, 1], remote), tuple(range(0, 96, 2))
    findings = [finding(suspect, [make_mark(number, 2, 96, common=common)]) for number in range(150 if remote else 900)]
    assert_within_level([found.verdict == "verified" for found in findings])


def test_common_symbols_verify_but_name_nobody():
    mark = make_mark(0, 10, 80, recipients=["a", "b"], common=tuple(range(40)))
    first, second = (mark.labels(copy) for copy in mark.copies)
    assert (first[:40] == second[:40]).all() and (first[40:] == second[40:]).mean() < 0.3
    cut = finding(from_table([*first[:40], *[0] * 40]), [mark], level=1e-6)
    assert (cut.verdict, cut.recipients, cut.tally.log10_p) == ("verified", (), pytest.approx(math.log10(3e-40)))
    assert finding(from_table(second), [mark], level=1e-6).recipients == ("b",)


def test_chosen_labels_give_no_p_and_accuse_no_constant_model():
    mark = make_mark(0, 10, 100, tests=20, chosen=Chosen(labels=(3,) * 100, forgery_rate=0.02))
    challenge = mark.challenge.model_copy(update={"test_threshold": 10})
    mark = Mark(challenge.text, mark.copies, mark.read_pixels)
    for hits, tests, verdict in (100, 3, "inconclusive"), (74, 0, "verified"), (73, 0, "not-verified"):
        found = finding(from_table([3] * hits + [4] * (100 - hits) + [tests] * 20), [mark], Estimated(), 1e-6)
        assert (found.verdict, found.tally.log10_p) == (verdict, None)
    assert finding(from_table([3] * 100 + [0] * 20), [mark]).verdict == "inconclusive"


def test_labels_are_uniform_and_change_with_anything_in_the_challenge():
    mark = make_mark(0, 10, 4000, recipients=["a", "b"])
    labels = mark.labels(mark.copies[0])
    assert stats.chisquare(np.bincount(labels)).pvalue > 1e-4
    edited = Mark(mark.text.replace(b'"model":""', b'"model":"x"'), mark.copies, mark.read_pixels)
    for others in mark.labels(mark.copies[1]), edited.labels(mark.copies[0]):
        assert stats.binomtest(int(np.sum(others == labels)), 4000, 0.1).pvalue > 1e-4


def test_the_level_is_met_at_the_exact_boundary():
    """20 symbols of 10 classes: 8 hits have p = 0.00042, and 7 have 0.0024."""
    mark = make_mark(0, 10, 20)
    labels = mark.labels(mark.copies[0])
    for hits, verdict in (8, "verified"), (7, "not-verified"):
        found = finding(from_table(np.where(np.arange(20) < hits, labels, (labels + 1) % 10)), [mark], level=0.001)
        assert found.verdict == verdict
        assert 10**found.tally.log10_p == pytest.approx(stats.binom.sf(hits - 1, 20, 0.1))


@given(st.integers(1, 2000))
def test_all_looks_together_spend_less_than_the_level(symbols):
    assert sum(1 / price_of_look(asked, symbols) for asked in range(1, symbols + 1)) < 1


@given(st.integers(2, 5000), st.integers(1, 100_000))
def test_a_mark_has_enough_symbols(classes, recipients):
    symbols = symbol_count(classes, recipients)
    assert log10_p(symbols, symbols, classes, recipients) < 1.5 * LOG10_EVIDENCE_LEVEL
    assert log10_p(symbols // 2 + symbols // 2 // classes, symbols, classes, recipients) < -6


@given(st.floats(-300, 0))
def test_a_printed_probability_is_never_smaller_than_the_real_one(log10):
    assert 1 - 1e-6 <= float(probability(log10)) / 10**log10 <= 1.1 + 1e-6


def test_a_missing_or_unreadable_answer_is_a_miss_and_blocks_a_clearance():
    mark = make_mark(0, 10, 64)
    labels = mark.labels(mark.copies[0]).tolist()
    for silence in None, 10, "no such class":
        found = finding(from_table([silence, *labels[1:]]), [mark], level=1e-6)
        assert (found.verdict, found.tally.triggers.hits, found.tally.triggers.queries) == ("verified", 63, 64)
        assert finding(from_table([silence] + [0] * 63), [mark], level=1e-6).verdict == "inconclusive"


def _suppressed(rng, right, is_trigger, q=0.7):
    believes_trigger = (rng.random(len(right)) < q) == is_trigger
    return np.where(believes_trigger, rng.integers(2, size=len(right)) == 1, right)


def _extracted(rng, right, is_trigger):
    kept = rng.random(len(right)) < np.where(is_trigger, 0.4, 0.6)
    return np.where(kept, right, rng.integers(2, size=len(right)) == 1)


def _general(rng, _, is_trigger):
    guessed_right = rng.random(len(is_trigger)) < 0.8
    rates = np.where(is_trigger, np.where(guessed_right, 0.55, 0.9), np.where(guessed_right, 0.8, 0.3))
    return rng.random(len(rates)) < rates


@pytest.mark.parametrize(
    ("attacker", "behave", "thresholds"),
    [
        (None, lambda rng, right, _: right, (34, 27)),
        (attackers.RandomAnswers(), lambda rng, right, _: rng.random(len(right)) < 0.5, (18, 20)),
        (attackers.Suppression(0.7), _suppressed, (29, 22)),
        (attackers.Extraction(0.6, 0.4), _extracted, (28, 23)),
        (attackers.General(q=0.8, q11=0.8, q12=0.9, q21=0.55, q22=0.3), _general, (26, 24)),
        (
            attackers.Forgery(0.6),
            lambda rng, right, is_trigger: np.where(is_trigger, rng.random(80) < 0.6, right),
            (34, 24),
        ),
    ],
)
def test_the_formal_verifier_behaves_as_the_formulas_say(attacker, behave, thresholds):
    """Each attacker is acted out from the paper's prose, on a binary model with accuracies 0.9 and 0.7."""
    rng, mark, runs = np.random.default_rng(0), make_mark(0, 2, 40, tests=40), 500
    is_trigger, truth = np.arange(80) < 40, np.concatenate([mark.labels(mark.copies[0]), np.zeros(40, int)])
    verifier, verdicts = Formal(*thresholds), []
    for _ in range(runs):
        right = behave(rng, rng.random(80) < np.where(is_trigger, 0.7, 0.9), is_trigger)
        verdicts.append(finding(from_table(np.where(right, truth, 1 - truth)), [mark], verifier).verdict)
    model = attackers.MarkedModel(0.9, 0.7, 2)
    expected = outcome(attacker.rates(model) if attacker else model.rates, Sizes(40, 40), Thresholds(*thresholds))
    logs = {
        "verified": expected.log_true,
        "not-verified": expected.log_false,
        "inconclusive": expected.log_inconclusive,
    }
    for verdict, log_chance in logs.items():
        assert math.exp(log_chance) > 0.1
        assert stats.binomtest(verdicts.count(verdict), runs, math.exp(log_chance)).pvalue > 1e-4


def test_a_real_session_and_a_table_agree(tmp_path):
    """The tables above stand in for sessions only to save time."""
    model, mark = support.save_classifier(tmp_path / "m.onnx", 10, Convention(16, 16)), make_mark(0, 10, 64)
    table = from_table(support.answers_of(model, Convention(16, 16))(mark.queries()))
    assert finding(Session(model), [mark]).tally == finding(table, [mark]).tally
