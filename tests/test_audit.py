"""`ptykit audit`: suites, workers, resuming and the report."""

import json
import os
import re
import signal
import threading
import time
from dataclasses import replace
from html.parser import HTMLParser

import psutil
import pytest

import attack_support
import mock_attacks
import ptykit
import ptykit_model_attacks
from ptykit.attacking.results import Outcome
from ptykit.auditing.findings import rows_of
from ptykit.auditing.journal import Journal
from ptykit.auditing.report import write_report
from ptykit.auditing.trials import Trial, plan_trials
from ptykit.cli.audit import _print as print_audit
from ptykit.significance import log10_p
from ptykit.store.key import Key
from ptykit_attacks import DetectAndCrop, Median, Noise, RandomAnswers, Suppression

RECIPIENT = "<img src=x>"


@pytest.fixture(scope="module")
def theft(tmp_path_factory):
    return attack_support.stage_theft(tmp_path_factory.mktemp("theft"), RECIPIENT)


@pytest.fixture(scope="module", autouse=True)
def mocks():
    with pytest.MonkeyPatch.context() as monkeypatch:
        mock_attacks.install(monkeypatch, keeping=("flip", "noise", "collusion", "natural-errors"))
        yield


@pytest.fixture(scope="module")
def audited(theft, mocks, tmp_path_factory):
    folder = tmp_path_factory.mktemp("audit")
    return ptykit.audit(theft.model, output=folder, workers=2, **theft.options), folder


def main_row(audit, name):
    return next(row for row in audit.rows if (row.attack, row.role) == (name, "main"))


def when_stalled(path, act):
    """Call `act` with the id of the worker that runs the stalling attack."""

    def wait():
        while not path.exists():
            time.sleep(0.05)
        act(int(path.read_text()))

    threading.Thread(target=wait, daemon=True).start()


def test_the_default_suite_follows_from_what_attacks_declare(audited):
    audit, _ = audited
    assert {row.attack for row in audit.rows} == {"flip", "noise", "collusion", "natural-errors", "replace", "faulty"}
    assert audit.not_run == ("claim-the-truth", "crash", "memorise", "stall", "student")
    assert [run.seed for run in main_row(audit, "noise").runs] == [0, 1, 2]
    assert sorted(row.options["deviation"] for row in audit.rows if row.attack == "noise") == [*Noise.profile.curve]


def test_the_full_suite_adds_variants_seeds_and_curves_and_a_costly_model_gets_brief_trials():
    attacks = [Median(), Noise(), RandomAnswers()]
    default, full = (plan_trials(attacks, suite, 2, 0.04) for suite in ("default", "full"))
    assert sorted(trial.depth for trial in default) == ["cost"] * 3 + ["triggers"] * 4
    assert [trial.depth for trial in full] == ["all"] * (2 + 5 + 5)
    assert {trial.depth for trial in plan_trials(attacks, "default", 2, 0.001)} == {"all"}


def test_failed_and_skipped_attacks_are_listed_and_the_suite_goes_on(audited):
    audit, _ = audited
    assert main_row(audit, "faulty").runs[0].failed.startswith("RuntimeError")
    assert "--accomplice" in main_row(audit, "collusion").runs[0].skipped
    assert main_row(audit, "flip").worst.outcome == "survived"


def test_the_page_opens_with_the_cheapest_win(audited):
    audit, folder = audited
    page, data = (folder / "report.html").read_text(), json.loads((folder / "report.json").read_text())
    headline = page[page.index('id="headline"') : page.index("<h2>")]
    assert data["cheapest_win"]["attack"] == audit.cheapest_win.attack == "replace"
    assert "wins: replace" in headline and "marks the weights" in headline and "1 of 11 trials failed" in headline
    assert "Extraction was not run" in page and page.count("<svg") == 1


def test_the_page_is_self_contained_and_escaped_and_no_file_holds_a_secret(audited, theft):
    _, folder = audited
    page, tags, attributes = (folder / "report.html").read_text(), set(), set()
    parser = HTMLParser()
    parser.handle_starttag = lambda tag, pairs: (tags.add(tag), attributes.update(name for name, _ in pairs))
    parser.feed(page)
    assert not tags & {"script", "img", "link", "image"} and not attributes & {"src", "href"} and "url(" not in page
    assert all(text in page for text in ("&lt;img src=x&gt;", "&lt;script&gt;", "&lt;unmarked&gt;"))
    (mark,) = Key(theft.key).marks()
    for file in (file for file in folder.rglob("*") if file.is_file()):
        text = file.read_text()
        assert "".join(map(str, mark.labels(mark.copies[0]))) not in re.sub(r"\D", "", text)
        assert mark.copies[0].label_key.hex() not in text and str(theft.key) not in text
        assert not re.search(r"[A-Za-z0-9+/]{100}", text)


def test_the_epsilons_are_the_planners_for_the_measured_rates(audited):
    formal = audited[0].formal
    assert formal.q1 > 0.9 and formal.q2 < 0.25 and (formal.q, formal.k) == (None, 0)
    assert log10_p(formal.trigger_threshold + 1, 64, 10, 3) <= -6 < log10_p(formal.trigger_threshold, 64, 10, 3)
    same = "test_accuracy", "trigger_accuracy", "test_size", "trigger_size", "test_threshold", "trigger_threshold"
    plan = ptykit.plan(
        **{name: getattr(formal, name) for name in same}, classes=10, extraction=(formal.q1, formal.q2), forgery=0.1
    )
    assert formal.log10_epsilons == pytest.approx(plan.given.log10_epsilons)


@pytest.mark.parametrize(("forgets", "sentence"), [(0, "Extraction removes the mark"), (1, "not counted as a removal")])
def test_a_poor_student_is_not_a_removal(theft, tmp_path, forgets, sentence):
    options = {"attacks": ["student"], "settings": {"student.forgets": forgets}, "workers": 1, **theft.options}
    assert (ptykit.audit(theft.model, output=tmp_path, **options).cheapest_win is None) == bool(forgets)
    assert sentence in (tmp_path / "report.html").read_text()


def test_an_inconclusive_verdict_is_no_win(audited, tmp_path):
    audit, row = audited[0], audited[0].cheapest_win
    escape = replace(row, worst=replace(row.worst, outcome=Outcome.INCONCLUSIVE))
    write_report(replace(audit, rows=(escape,), cheapest_win=None), tmp_path)
    assert "No clean removal, but replace escapes" in (tmp_path / "report.html").read_text()


def test_a_crash_takes_only_its_own_trial(theft, cli, tmp_path):
    common = theft.model, "--data", theft.data, "--key", theft.key, "-o", tmp_path, "--workers", 1
    run = cli("audit", *common, "--with", "crash", "--with", "flip")
    assert run.code == 0 and "crash: its worker crashed" in run.out and "1 survived" in run.out


def test_an_interrupted_audit_stops_its_workers_and_resumes(theft, tmp_path, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "2")
    stall = tmp_path / "stall"
    options = {"output": tmp_path, "attacks": ["student", "stall"], "workers": 1, **theft.options}

    def interrupt(_):
        while not list(tmp_path.glob("trials/student-*")):
            time.sleep(0.05)
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

    when_stalled(stall, interrupt)
    with pytest.raises(KeyboardInterrupt):
        ptykit.audit(theft.model, settings={"stall.signal": stall}, **options)
    assert not psutil.pid_exists(int(stall.read_text()))
    audit = ptykit.audit(theft.model, settings={"stall.signal": stall}, **options)
    assert (audit.trials, audit.resumed) == (2, 1)
    assert main_row(audit, "stall").worst.notes[0].startswith("threads=1 ")


def test_results_are_reused_only_for_the_same_model_mark_data_options_and_seed(theft, audited, tmp_path):
    arena = attack_support.arena_of(theft, tmp_path)
    journal, trial = Journal(audited[1] / "trials", arena), Trial(Noise(), 0, "main", "all")
    assert journal.recall(trial) == main_row(audited[0], "noise").runs[0]
    for other in replace(trial, seed=7), replace(trial, attack=Noise(0.03)), replace(trial, depth="cost"):
        assert journal.recall(other) is None
    for changes in (
        {"model": theft.accomplice},
        {"accomplices": (theft.accomplice,)},
        {"docket": replace(arena.docket, text=arena.docket.text + b" ")},
        {"images": ~arena.images},
        {"device": "cuda:0"},
        {"benchmark": replace(arena.benchmark, images=~arena.benchmark.images)},
    ):
        assert Journal(audited[1] / "trials", replace(arena, **changes)).recall(trial) is None


def test_a_damaged_result_is_run_again(theft, audited, tmp_path):
    journal, trial = Journal(tmp_path, attack_support.arena_of(theft, tmp_path)), Trial(Noise(), 0, "main", "all")
    journal.record(trial, main_row(audited[0], "noise").runs[0])
    assert journal.recall(trial)
    next(tmp_path.glob("noise-*")).write_text("{")
    assert journal.recall(trial) is None


def test_dask_survives_a_killed_worker_and_agrees_with_local_workers(theft, audited, tmp_path):
    from distributed import LocalCluster

    stall, cluster = tmp_path / "stall", {"host": "127.0.0.1", "dashboard_address": None, "local_directory": tmp_path}
    with LocalCluster(n_workers=2, threads_per_worker=1, **cluster) as cluster:
        when_stalled(stall, lambda pid: os.kill(pid, signal.SIGKILL))
        options = {"attacks": ["noise", "stall"], "settings": {"stall.signal": stall}, **theft.options}
        audit = ptykit.audit(theft.model, output=tmp_path, scheduler=cluster.scheduler_address, **options)
    assert not any(run.failed for row in audit.rows for run in row.runs)
    # The worker ran its own copy of the file.
    assert stall.exists() and str(theft.model) not in main_row(audit, "stall").worst.notes[0]
    there, here = (main_row(each, "noise").measurements for each in (audit, audited[0]))
    assert [(found.evidence, found.cost) for found in there] == [(found.evidence, found.cost) for found in here]


def test_bad_input_is_one_line(theft, cli, model, tmp_path):
    for arguments, message in [
        ([model, "-o", tmp_path], "carries none of these marks"),
        ([theft.model, "-o", model], "give -o a folder"),
        ([theft.model, "-o", tmp_path, "--workers", 0], "1 or more"),
        ([theft.model, "-o", tmp_path, "--set", "noise.deviation=2"], "must be from 0 to 1"),
        ([theft.model, "-o", tmp_path, "--scheduler", "nonsense://127.0.0.1"], "cannot reach a Dask scheduler"),
    ]:
        run = cli("audit", *arguments, "--data", theft.data, "--key", theft.key)
        assert (run.code, run.err.count("\n")) == (2, 1) and message in run.err, run.err


def told(audit, folder, capsys):
    """The page's headline, and the terminal's text."""
    write_report(audit, folder)
    print_audit(audit, folder)
    page = (folder / "report.html").read_text()
    return page[page.index('<div class="verdict') : page.index("<h2>")], capsys.readouterr().out


def test_an_audit_that_measured_nothing_is_not_green_and_says_what_was_skipped(audited, tmp_path, capsys):
    collusion, flip = (main_row(audited[0], name) for name in ("collusion", "flip"))
    for rows, is_empty in ((collusion,), True), ((collusion, flip), False):
        texts = told(replace(audited[0], rows=rows, cheapest_win=None), tmp_path, capsys)
        assert ("verdict survived" in texts[0]) != is_empty
        assert all("--accomplice" in text and ("Nothing was measured" in text) == is_empty for text in texts)


@pytest.mark.parametrize("outcome", [Outcome.TOO_COSTLY, Outcome.INCOMPLETE])
@pytest.mark.parametrize(("points", "labelled", "in_doubt"), [(2.5, True, True), (9, False, True), (9, True, False)])
def test_a_mark_beaten_at_an_uncertain_cost_is_amber(audited, tmp_path, capsys, outcome, points, labelled, in_doubt):
    row = audited[0].cheapest_win
    cost = replace(row.worst.cost, points=points, margin=1, labelled=labelled)
    row = replace(row, worst=replace(row.worst, outcome=outcome, cost=cost))
    headline, terminal = told(replace(audited[0], rows=(row,), cheapest_win=None), tmp_path, capsys)
    assert ("verdict inconclusive" in headline) == ("replace beats the mark" in headline) == in_doubt
    assert ("Uncertain: replace" in terminal) == in_doubt


def test_results_are_not_reused_once_the_device_or_an_options_files_change(theft, audited, tmp_path, monkeypatch):
    arena = replace(attack_support.arena_of(theft, tmp_path), device="auto")
    (photo := tmp_path / "photos" / "sea" / "a.png").parent.mkdir(parents=True)
    photo.write_text("a")
    trial = Trial(mock_attacks.Stall(tmp_path / "photos"), 0, "main", "all")
    for change in (
        lambda: os.utime(photo, (1, 1)),
        lambda: photo.with_name("b.png").write_text("b"),
        lambda: monkeypatch.setattr("ptykit.models.devices.torch_device", lambda _: "cuda:7"),
    ):
        Journal(tmp_path, arena).record(trial, main_row(audited[0], "noise").runs[0])
        assert Journal(tmp_path, arena).recall(trial)
        change()
        assert Journal(tmp_path, arena).recall(trial) is None


@pytest.mark.parametrize("name", ["extract", "ftll", "rtll", "rtal", "transfer", "fine-prune", "damage-branch"])
def test_the_full_suite_repeats_seeded_model_attacks_and_the_default_one_does_not(name):
    attack = next(attack for attack in ptykit_model_attacks.ptykit_attacks() if attack.name == name)()
    default, full = (plan_trials([attack], suite, 3, 0.001) for suite in ("default", "full"))
    assert [trial.seed for trial in full if trial.role == "main"] == [0, 1, 2]
    assert [trial.seed for trial in default] == [0] * max(1, len(attack.profile.curve))


def test_the_page_labels_a_borrowed_cost_and_shows_notes(audited, tmp_path):
    row = main_row(audited[0], "noise")
    worst = replace(row.runs[1].measurement, cost=None, notes=("<40> steps.",))
    row = replace(row, runs=(row.runs[0], replace(row.runs[1], measurement=worst)), worst=worst)
    write_report(replace(audited[0], rows=(row,), cheapest_win=None), tmp_path)
    page = (tmp_path / "report.html").read_text()
    assert "from seed 0" in page and "&lt;40&gt; steps." in page
    assert "from seed" not in (audited[1] / "report.html").read_text()


@pytest.mark.parametrize("like", ["flip", "replace"])
def test_surviving_a_detector_comes_with_a_caveat_for_photos(audited, tmp_path, capsys, like):
    run = main_row(audited[0], like).runs[0]
    rows = rows_of((Trial(attack, 0, "main", "all"), run) for attack in (Suppression(), DetectAndCrop()))
    win = rows[0] if like == "replace" else None
    for text in told(replace(audited[0], rows=tuple(rows), cheapest_win=win), tmp_path, capsys):
        assert text.count("survived detect-and-crop and suppression. If the mark is on photos") == (like == "flip")
