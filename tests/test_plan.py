import json
import shlex
from pathlib import Path

import numpy as np
import pytest
import typer
from PIL import Image
from typer.testing import CliRunner

from ptykit.cli.plan import plan as plan_command
from ptykit.errors import InputError
from ptykit.plots import draw_regions
from ptykit.workflows.plan import plan

MODEL = "--test-accuracy 0.9 --trigger-accuracy 0.7 --classes 2 --test-size 400 --trigger-size 400"
TAN = "--test-accuracy 0.92 --trigger-accuracy 0.99 --classes 10 --test-size 10000 --trigger-size 100"
SOLVABLE = f"{MODEL} --suppression 0.5 --forgery 0.56 --epsilon 0.03"
UNSOLVABLE = f"{MODEL} --suppression 0.5 --forgery 0.63 --epsilon 0.03"


def run(arguments, *more):
    app = typer.Typer()
    app.command()(plan_command)
    return CliRunner().invoke(app, [*shlex.split(arguments), *map(str, more)], catch_exceptions=False)


def run_json(arguments):
    result = run(arguments, "--json")
    return result.exit_code, json.loads(result.stdout, parse_constant=pytest.fail)


def test_a_solution():
    code, found = run_json(f"{SOLVABLE} --normal")
    assert (code, found["feasible"], found["test_threshold"], found["trigger_threshold"]) == (0, True, 298, 262)
    assert found["broken"] == found["collisions"] == []
    assert max(found["epsilons"].values()) <= 0.03
    assert "N = 298 and N' = 262" in run(f"{SOLVABLE} --normal").stdout


def test_no_solution_names_the_collision_and_sizes_that_work():
    code, found = run_json(UNSOLVABLE)
    assert (code, found["feasible"], found["test_threshold"], found["trigger_threshold"]) == (3, False, None, None)
    assert found.keys() == run_json(SOLVABLE)[1].keys()
    assert found["collisions"] == [["verifiability", "unforgeability"]]
    sizes = "--test-size {test_size} --trigger-size {trigger_size}".format(**found["smallest_challenge"])
    text = run(UNSOLVABLE).stdout
    assert "Verifiability and unforgeability collide." in text
    assert sizes in text
    assert run(f"{UNSOLVABLE} {sizes}").exit_code == 0


def test_no_size_helps():
    result = run(f"{MODEL} --random --forgery 0.8")
    assert result.exit_code == 3
    assert "does not help" in result.stdout


def test_every_thief_is_reachable():
    def thresholds(thief):
        return run_json(f"{MODEL} --forgery 0.5 {thief}")[1]["solution"]

    assert thresholds("--random") == thresholds("--extraction 0 0")
    assert thresholds("--suppression 0.75") == thresholds("--general 0.75 0.9 0.7 0.5 0.5")
    assert thresholds("--random")["test_threshold"] < thresholds("--suppression 0.75")["test_threshold"]


def test_the_approximation_warns_when_it_breaks_its_promise():
    arguments = f"{TAN} --suppression 0.5 --forgery 0.5"
    _, found = run_json(f"{arguments} --normal")
    assert (found["trigger_threshold"], found["exact"]["broken"]) == (97, ["verifiability"])
    assert "Warning" in run(f"{arguments} --normal").stdout
    assert run_json(arguments)[1]["trigger_threshold"] == 96
    assert "Warning" not in run(arguments).stdout


def test_given_thresholds_are_assessed():
    arguments = f"{TAN} --suppression 0.5 --forgery 0.5"
    code, found = run_json(f"{arguments} --test-threshold -1 --trigger-threshold 11")
    assert (code, found["feasible"], found["test_threshold"], found["trigger_threshold"]) == (3, False, -1, 11)
    assert found["broken"] == ["unforgeability"]
    assert found["epsilons"]["unforgeability"] == pytest.approx(1)
    assert found["solution"]["trigger_threshold"] == 96
    result = run(f"{arguments} --test-threshold 8000 --trigger-threshold 80")
    assert result.exit_code == 0
    assert "The given thresholds give all three properties" in result.stdout


def test_epsilons_of_zero_and_below_the_smallest_float():
    perfect = "--test-accuracy 1 --trigger-accuracy 1 --classes 1000 --test-size 0 --trigger-size 256"
    arguments = f"{perfect} --extraction 1 1 --forgery 0.001 --trigger-threshold 255"
    logs = run_json(arguments)[1]["log10_epsilons"]
    assert logs == {"verifiability": None, "robust_verifiability": None, "unforgeability": pytest.approx(-768)}
    assert "<1e-76" in run(arguments).stdout


def test_published_rules_are_compared():
    _, found = run_json(f"{TAN} --suppression 0.5 --forgery 0.5 --unmarked-accuracy 0.03 --unmarked-accuracy 0.05")
    assert found["rules"]["90% (Li et al.)"]["broken"] == ["robust_verifiability"]
    assert found["rules"]["t-test of models (Tan et al.)"]["broken"] == ["unforgeability"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (f"{MODEL} --forgery 0.5", "exactly one thief"),
        (f"{SOLVABLE} --extraction 0.5 0.5", "exactly one thief"),
        (f"{SOLVABLE} --test-accuracy 90", "such as 0.9 for 90%"),
        (f"{SOLVABLE} --trigger-accuracy nan", "trigger accuracy is nan"),
        (f"{SOLVABLE} --suppression 0", "q is 0.0: give a probability from 0.5 to 1"),
        (f"{MODEL} --forgery 0.5 --extraction 0.5 -1", "q2 is -1"),
        (f"{MODEL} --forgery 0.5 --general 0.5 1 1 1.5 1", "q21 is 1.5"),
        (f"{SOLVABLE} --forgery inf", "k is inf"),
        (f"{SOLVABLE} --epsilon 0", "epsilon is 0"),
        (f"{SOLVABLE} --epsilon 1", "epsilon is 1"),
        (f"{SOLVABLE} --classes 1", "classes is 1"),
        (f"{SOLVABLE} --trigger-size 0", "trigger size is 0"),
        (f"{SOLVABLE} --test-size 10000001", "to 10,000,000"),
        (f"{SOLVABLE} --trigger-threshold 250", "Give both"),
        (f"{SOLVABLE} --test-threshold 401 --trigger-threshold 250", "from -1 to 400"),
        (f"{SOLVABLE} --unmarked-accuracy 12", "unmarked accuracy is 12"),
        (f"{SOLVABLE} --plot regions.txt", "end its name in .png"),
    ],
)
def test_bad_input_is_named(arguments, message):
    with pytest.raises(InputError, match=message):
        run(arguments)


def test_plot_is_written_without_a_solution_too(tmp_path):
    result = run(f"{UNSOLVABLE} --json --plot", tmp_path / "new folder" / "regions.PNG")
    assert (result.exit_code, json.loads(result.stdout)["feasible"]) == (3, False)
    with Image.open(tmp_path / "new folder" / "regions.PNG") as image:
        assert image.format == "PNG"


@pytest.mark.parametrize(("suffix", "start"), [("svg", b"<?xml"), ("pdf", b"%PDF")])
def test_vector_plots_of_the_smallest_challenge(tmp_path, suffix, start):
    run(f"{SOLVABLE} --test-size 0 --trigger-size 1 --forgery 0 --epsilon 0.6 --plot", tmp_path / f"regions.{suffix}")
    assert (tmp_path / f"regions.{suffix}").read_bytes().startswith(start)


def test_a_plot_that_cannot_be_written_is_bad_input(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(InputError, match="Cannot write"):
        run(f"{SOLVABLE} --plot", tmp_path / "file" / "regions.png")


def test_the_drawn_regions_are_those_of_the_examples():
    sizes = {"test_size": 400, "trigger_size": 400}
    result = plan(test_accuracy=0.9, trigger_accuracy=0.7, classes=2, suppression=0.5, forgery=0.56, **sizes)
    panels = draw_regions(result.scenario, result.epsilon, result.solution.thresholds).axes

    def cells(axes, inside):
        mesh = axes.collections[0]
        edges = np.asarray(mesh.get_coordinates())
        return ((edges[:-1, :-1] + edges[1:, 1:]) / 2)[inside(mesh.get_array())]

    likely = [cells(axes, lambda probability: probability > 0.5) for axes in panels[1:5]]
    expected = [[-1, 0, 360, 280], [-1, 200, 200, 400], [-1, 240, 280, 400], [-1, 0, 360, 224]]
    assert np.allclose([[*region.min(axis=0), *region.max(axis=0)] for region in likely], expected, atol=3)
    top_left = max(cells(panels[5], lambda broken: broken == 0).tolist(), key=lambda cell: (cell[1], -cell[0]))
    assert top_left == pytest.approx([result.test_threshold, result.trigger_threshold], abs=0.5)


def test_the_manual_shows_real_output():
    manual = (Path(__file__).parents[1] / "docs" / "planning.md").read_text(encoding="utf-8")
    examples = [block.split("```")[0] for block in manual.replace("\\\n", "").split("$ ptykit plan ")[1:]]
    assert examples
    for example in examples:
        arguments, shown = example.split("\n", 1)
        assert run(arguments).stdout.startswith(shown.removesuffix("...\n"))
