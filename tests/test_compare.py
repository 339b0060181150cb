"""`ptykit compare`: the table's figures, the division of the data, resuming, and the executors."""

import json
import os
import shutil
from dataclasses import replace
from html.parser import HTMLParser
from unittest.mock import Mock

import numpy as np
import pytest

import ptykit
import support
from ptykit.auditing.executors import WorkerLost, local_executor
from ptykit.comparing.contest import Contest
from ptykit.comparing.ground import Sources, prepare
from ptykit.comparing.plot import draw
from ptykit.comparing.report import write_report
from ptykit.marking.recipes import recipes_for
from ptykit.registry import Settings
from ptykit.runtime import Session
from ptykit.testing import toy as trainable

NAME = "<img src=x> $_$.onnx"
SETTINGS = {"finetune.steps": 300, "prune.share": 0.99}


@pytest.fixture(scope="module")
def options(tmp_path_factory):
    folder = tmp_path_factory.mktemp("compare")
    test = dict(zip(("images", "labels"), trainable.pictures(300, seed=7), strict=True))
    # Wrong labels keep accuracy apart from agreement.
    test["labels"][:30] = (test["labels"][:30] + 1) % 10
    np.savez(folder / "test.npz", **test)
    return {
        "model": trainable.save_model(folder / NAME),
        "data": trainable.save_data(folder / "data.npz", 1200),
        "test_data": folder / "test.npz",
        "output": folder / "out",
        "schemes": ["adi", "zhang-content", "zhang-content+ptynet"],
        "attacks": ["prune", "float16", "collusion"],
        "seeds": 1,
        "settings": SETTINGS,
        "accuracy_budget": 100,
        "device": "cpu",
    }


@pytest.fixture(scope="module")
def compared(options):
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setenv("PTYKIT_HOME", str(options["output"].with_name("home")))
        return ptykit.compare(**options, unmarked=[options["model"]], workers=1)


def answers_of(path):
    session = Session(path, "cpu")
    return lambda images: [
        int(reply.popitem()[1].argmax()) for reply in session.ask(trainable.CONVENTION.encode(images))
    ]


def ground_of(folder, model, data, thief_data=None, test_data=None):
    return prepare(Sources(model, data, thief_data, test_data, (), None, False, "cpu"), folder)


def test_the_figures_are_those_of_verify_and_of_the_marked_file(compared, options):
    test = np.load(options["test_data"])

    def right(path):
        return answers_of(path)(test["images"]) == test["labels"]

    assert compared.accuracy == right(options["model"]).mean() < 0.95
    for standing, is_exact in zip(compared.schemes[:2], (True, False), strict=True):
        (entry,), summary = standing.entries, standing.summary
        model, key = (options["output"] / entry.folder / name for name in ("marked.onnx", "throwaway.key"))
        lost = right(options["model"]).astype(int) - right(model)
        assert (summary.loss.points, summary.loss.margin) == pytest.approx(
            (100 * lost.mean(), 200 * lost.std() / 300**0.5)
        )
        server = Mock(side_effect=answers_of(model))
        api = ptykit.verify(support.Answering(server, remote=True), key=key)
        assert summary.queries.mean == sum(len(call.args[0]) for call in server.call_args_list)
        assert summary.is_exact == is_exact == (api.trigger_queries < summary.triggers)
        innocent = ptykit.verify(support.Answering(answers_of(options["model"])), key=key)
        assert summary.unmarked_share == innocent.trigger_hits / innocent.trigger_queries
        assert (summary.accusations, summary.unmarked_checks) == (0, 1)
        kept, wrecked = summary.attacks["float16"], summary.attacks["prune"]
        assert kept.verdicts == {"verified": 1} and kept.share.mean >= 0.9
        assert "verified" not in wrecked.verdicts and wrecked.loss.points > 2 and not wrecked.wins
        assert "--accomplice" in summary.attacks["collusion"].problems[0]


def test_a_refused_wrap_is_a_row_and_the_users_home_is_untouched(compared, options):
    assert compared.schemes[2].summary is None and "no exact p" in compared.schemes[2].problems[0]
    assert "can neither share a verdict" in (options["output"] / "compare.html").read_text()
    assert not options["output"].with_name("home").exists()


def test_user_text_stays_text_and_the_plot_has_a_panel_for_each_scheme(compared, tmp_path):
    write_report(compared, tmp_path)
    page, tags, parser = (tmp_path / "compare.html").read_text(), [], HTMLParser()
    parser.handle_starttag = lambda tag, pairs: tags.append((tag, dict(pairs).get("src", "")[:10]))
    parser.feed(page)
    assert [tag for tag in tags if tag[0] in ("img", "script")] == [("img", "data:image")]
    assert page.count("&lt;img src=x&gt;") == 3
    assert json.loads((tmp_path / "compare.json").read_text())["model"] == NAME
    panels, adi = draw(compared).axes, compared.schemes[0].summary
    assert [axes.get_title() for axes in panels] == [standing.scheme for standing in compared.schemes]
    pruned = adi.attacks["prune"]
    assert [adi.loss.points + pruned.loss.points, pruned.share.mean] in [
        line.get_xydata()[0].tolist() for line in panels[0].lines
    ]


def test_a_later_run_on_a_cluster_adds_to_the_finished_work(compared, options, tmp_path):
    from distributed import LocalCluster

    shutil.copytree(options["output"], tmp_path / "out")
    more = options | {"output": tmp_path / "out", "attacks": ["prune", "flip"]}
    place = {"host": "127.0.0.1", "protocol": "tcp://", "dashboard_address": None, "local_directory": tmp_path}
    with LocalCluster(n_workers=1, threads_per_worker=1, processes=False, **place) as cluster:
        again = ptykit.compare(**more, scheduler=cluster.scheduler_address)
    assert (compared.resumed, again.tasks, again.resumed) == (0, 9, 7)
    for old, new in zip(compared.schemes[:2], again.schemes, strict=False):
        assert new.entries[0].wrap == old.entries[0].wrap and new.summary.loss == old.summary.loss
        assert new.summary.attacks["prune"] == old.summary.attacks["prune"] and new.summary.attacks["flip"].share


def test_a_wrap_is_reused_only_if_it_is_intact_and_of_the_same_work(compared, options, tmp_path):
    root = shutil.copytree(options["output"], tmp_path / "out")
    ground = ground_of(tmp_path, options["model"], options["data"], test_data=options["test_data"])

    def entered(ground=ground, steps=300, seed=0):
        recipes = recipes_for("adi", None, False, Settings({"finetune.steps": steps}))
        return Contest(ground, [], 100.0, root, False).enter("adi", recipes, seed)

    assert entered().appraisal == compared.schemes[0].entries[0].appraisal
    assert not entered(steps=301).wrap and not entered(seed=1).wrap
    assert not entered(replace(ground, owner=replace(ground.owner, images=~ground.owner.images))).wrap
    retested = entered(replace(ground, test=replace(ground.test, images=~ground.test.images)))
    assert retested.wrap and not retested.appraisal
    for file in (root / entered().folder / name for name in ("marked.onnx", "throwaway.key", "wrap.json")):
        content = file.read_bytes()
        file.write_bytes(content[:-9])
        assert not entered().wrap
        file.write_bytes(content)


@pytest.mark.parametrize("labelled", [True, False])
def test_no_image_is_in_two_parts(model, tmp_path, labelled):
    images, labels = support.pictures(300)
    np.savez(tmp_path / "a.npz", images=images[:200], **({"labels": labels[:200]} if labelled else {}))
    np.savez(tmp_path / "b.npz", images=images[150:], labels=labels[150:])
    for thief_data, sizes, repeats in (None, [80, 80, 40], 0), (tmp_path / "b.npz", [160, 100, 40], 50):
        ground = ground_of(tmp_path, model, tmp_path / "a.npz", thief_data)
        parts = [part.images for part in (ground.owner, ground.thief, ground.test)]
        assert [*map(len, parts)] == sizes and ground.repeats == repeats
        assert len({image.tobytes() for part in parts for image in part}) == sum(sizes)
        assert (ground.test.labels is not None) == (ground.thief.labels is not None) == labelled


def test_workers_last_have_one_thread_and_a_crash_takes_one_call(tmp_path, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "2")

    def call(shared, code):
        return os._exit(code) if code else (shared, os.environ["OMP_NUM_THREADS"], os.getpid())

    with local_executor("shared", 1, tmp_path) as executor:
        first, second, crash, last = (executor.submit(call, code) for code in (0, 0, 9, 0))
        assert first.result() == second.result() and last.result()[:2] == ("shared", "1")
        assert isinstance(crash.exception(), WorkerLost)


def test_bad_input_is_one_line(cli, model, data, tmp_path):
    other = support.save_classifier(tmp_path / "other.onnx", classes=5)
    for arguments, message in [
        (["--scheme", "ptynet+"], "no scheme is named ''"),
        (["--with", "nonsense"], "no attack is named"),
        (["--scheme", "ptynet", "--set", "imprint.steps=5"], "is not an option here"),
        (["--seeds", 0], "from 1 to"),
        (["--workers", 1, "--scheduler", "x"], "drop --workers"),
        (["--thief-data", data], "other or more images with --thief-data"),
        (["--unmarked", other], "other.onnx has 5 classes"),
        (["-o", model], "give -o a folder"),
    ]:
        run = cli("compare", model, "--data", data, "-o", tmp_path / "out", *arguments)
        assert (run.code, run.err.count("\n")) == (2, 1) and message in run.err, run.err
    assert not (tmp_path / "out").exists()
