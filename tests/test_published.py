"""`verify --verifier published`, and what the audit says of marks in the weights."""

import math
from dataclasses import replace

import pytest
from scipy.stats import binom, ttest_1samp

import ptykit
import support
from ptykit.attacking.protocol import Family
from ptykit.auditing.findings import advised, rows_of
from ptykit.auditing.trials import Run, Trial
from ptykit.calculus.outcomes import Challenge
from ptykit.calculus.rules import RULES
from ptykit.errors import InputError
from ptykit.protocols import Count, Tally
from ptykit.registry import Settings, installed
from ptykit.store.key import Key
from ptykit.testing import toy as trainable
from ptykit_verifiers import Published


def tally(hits, test_hits=64, scheme="li", **changes):
    counts = Count(hits, 100), Count(test_hits, 64, 35), Count(0, 0)
    return replace(Tally(*counts, 10, None, -6, 0.02, schemes=(scheme,)), **changes)


def t_test(hits, unmarked):
    return ttest_1samp([1] * hits + [0] * (100 - hits), unmarked, alternative="greater").pvalue


def failing(decision):
    return [note.partition(" FAILS")[0] for note in decision.notes if " FAILS" in note]


@pytest.fixture(scope="module")
def marked(tmp_path_factory):
    folder = tmp_path_factory.mktemp("published")
    model, data = trainable.save_model(folder / "model.onnx"), trainable.save_data(folder / "data.npz")
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setenv("PTYKIT_HOME", str(folder / "home"))
        options = {"key": folder / "a.key", "settings": {"finetune.steps": 300}, "accuracy_budget": 100}
        return ptykit.wrap(model, "zhang-content", data=data, **options)


@pytest.mark.parametrize(
    ("rule", "test", "trigger"),
    [
        ("both-85", 54, 85),
        ("share-90", -1, 90),
        ("share-75", -1, 75),
        ("share-60", -1, 60),
        ("share-30", -1, 30),
        ("chance-quantile", -1, binom.ppf(0.999, 100, 0.1)),
        ("half-quantile", -1, binom.ppf(0.95, 100, 0.5)),
        ("t-test", -1, max(hits for hits in range(1, 100) if t_test(hits, 0.02) > 0.05)),
    ],
)
def test_each_rule_must_be_exceeded(rule, test, trigger):
    verifier = Published(rule)
    assert RULES[rule].thresholds(Challenge(64, 100), 10, 0.02) == (test, trigger)
    assert verifier.decide(tally(trigger + 1, test + 1)).verdict == "verified"
    assert verifier.decide(tally(trigger, test + 1)).verdict == "not-verified"
    assert verifier.decide(tally(100, max(test, 0))).verdict == ("verified" if test < 0 else "inconclusive")


def test_every_scheme_names_a_rule_that_exists_and_the_help_lists_them_all():
    named = {getattr(entry.component, "published_rule", None) for entry in installed().entries.values()} - {None}
    assert named and named <= set(RULES)
    assert all(rule in Published.__dataclass_fields__["rule"].metadata["help"] for rule in RULES)


@pytest.mark.parametrize(
    ("scheme", "failures"), [("guo", []), ("li", ["Robust verifiability"]), ("tan", ["Unforgeability"])]
)
def test_the_properties_that_fail_are_those_of_table_one(scheme, failures):
    assert failing(Published().decide(tally(99, scheme=scheme))) == failures


def test_the_notes_give_the_epsilons_and_the_attackers():
    notes = Published("share-60", suppression=0.8, forgery=0.55).decide(tally(99)).notes
    cleared, forged = binom.cdf(60, 100, 0.8 * 0.1 + 0.2 * 0.99), binom.sf(60, 100, 0.55)
    assert f"probability {math.ceil(10 * cleared) / 10:g}," in notes[2] and "q = 0.8" in notes[2]
    assert f"probability {math.ceil(100 * forged) / 100:g}," in notes[3] and "k = 0.55" in notes[3]
    assert "k = 0.7." in Published().decide(tally(99, forgery_rate=0.7)).notes[3]
    assert "probability 0," in Published(trigger_accuracy=1).decide(tally(99)).notes[1]


def test_the_t_test_starts_from_the_given_rate_or_the_measured_one_or_chance():
    assert Published().decide(tally(12, scheme="tan")).verdict == "verified"
    assert Published().decide(tally(12, scheme="tan", forgery_rate=None, log10_p=-0.5)).verdict == "not-verified"
    assert Published(unmarked_accuracy=0.3).decide(tally(12, scheme="tan")).verdict == "not-verified"


@pytest.mark.parametrize("schemes", [("ptynet",), ("adi", "ptynet"), ("uninstalled",)])
def test_a_mark_without_a_rule_is_refused(schemes):
    with pytest.raises(InputError, match=r"no published rule is known .* --set published\.rule"):
        Published().decide(tally(99, schemes=schemes))


def test_a_published_rule_accuses_a_constant_model_and_the_default_does_not(marked):
    (mark,) = Key(marked.key).marks()
    (target,) = set(mark.challenge.chosen.labels)
    constant = support.Answering(lambda images: [target] * len(images))

    def verify(rule):
        return ptykit.verify(constant, key=marked.key, verifier="published", settings={"published.rule": rule})

    assert ptykit.verify(constant, key=marked.key).verdict == verify("both-85").verdict == "inconclusive"
    assert verify("share-90").verdict == "verified"
    assert "by ptykit's own, the verdict is inconclusive" in verify("share-90").reason


def test_the_terminal_and_the_page_show_the_failures_and_bad_input_is_one_line(marked, cli, tmp_path):
    command = "verify", marked.files[0], "--key", marked.key, "--verifier", "published"
    run = cli(*command, "--set", "published.rule=share-30", "--report", tmp_path / "report.html")
    assert run.code == 0
    assert all("Unforgeability FAILS" in text for text in (run.out, (tmp_path / "report.html").read_text()))
    for more, message in ((), "known for zhang-content"), (("--set", "published.rule=x"), "the rules are both-85"):
        run = cli(*command, *more)
        assert (run.code, run.err.count("\n")) == (2, 1) and message in run.err


def test_the_audit_of_chosen_labels_promises_no_keyed_guarantee(marked, tmp_path):
    data = trainable.save_data(tmp_path / "thief.npz", 200, seed=5)
    options = {"attacks": ["prune"], "settings": {"prune.share": 0.5}, "workers": 1}
    audit = ptykit.audit(marked.files[0], key=marked.key, data=data, output=tmp_path, **options)
    page = (tmp_path / "report.html").read_text()
    assert audit.formal.forgery_rate == Key(marked.key).marks()[0].challenge.chosen.forgery_rate
    assert "a judge should not rely" in page and "digest" not in page and "derived labels" not in page


@pytest.mark.parametrize("attack", ["jpeg", "ftal", "cut-branch", "extract"])
def test_advice_names_a_layer_only_if_the_mark_lacks_it(attack):
    (row,) = rows_of([(Trial(Settings().make("attack", attack), 0, "main", "all"), Run(0))])
    assert "--imprint" in advised(row, ["ptynet"]).remedy and "--ptynet" not in advised(row, ["ptynet"]).remedy
    assert "--imprint" not in advised(row, ["imprint"]).remedy
    assert "--" not in advised(row, ["imprint", "ptynet"]).remedy
    assert ("--imprint" in advised(row, ["adi"]).remedy) == (row.family is Family.EXTRACTION)
