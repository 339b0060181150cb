"""Each attack that leaves the weights alone does what defines it."""

import io
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

import attack_support
import ptykit
import ptykit_attacks as attacks
import support
from ptykit.attacking.protocol import Family, NotApplicable
from ptykit.attacking.scoring import scorer
from ptykit.convention import Convention
from ptykit.marking.original import Hints, certain, meet
from ptykit.runtime import Session

INPUT_ATTACKS = [attack for attack in attacks.ptykit_attacks() if attack.profile.family is Family.INPUT]
PICTURES, LABELS = support.pictures(200)
STATIC = np.random.default_rng(0).integers(0, 256, (12, 64, 64, 3), np.uint8)
GREY = np.full((12, 64, 64, 3), 128, np.uint8)


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    folder = tmp_path_factory.mktemp("job")
    return attack_support.job_for(support.save_classifier(folder / "model.onnx"), folder, PICTURES, LABELS)


@pytest.fixture(scope="module")
def theft(tmp_path_factory):
    return attack_support.stage_theft(tmp_path_factory.mktemp("theft"))


@pytest.fixture
def seen(job):
    """What the stolen model is shown in place of these images."""
    return lambda attack, shown, **changes: attack.run(replace(job, scores=np.float64, **changes)).scores(shown)


def ramps(height=64, width=64):
    """Red tells a pixel's column and green its row, so a changed image tells where each pixel came from."""
    x, y = np.meshgrid(np.arange(width), np.arange(height))
    return np.stack([np.stack([4 * x + 2, 4 * y + 2, 0 * x], axis=-1)] * 12).astype(np.uint8)


def motion(image):
    """The affine map that best explains the middle of changed ramps, as (matrix, shift), and what it leaves."""
    height, width = image.shape[:2]
    middle, centre = np.s_[height // 4 : -height // 4, width // 4 : -width // 4], np.array([width, height]) / 2
    targets, sources = (each[middle][..., :2].reshape(-1, 2) / 4 - centre for each in (ramps(height, width)[0], image))
    targets = np.hstack([targets, np.ones((len(targets), 1))])
    fit = np.linalg.lstsq(targets, sources)[0]
    return fit[:2], fit[2], np.abs(targets @ fit - sources).max()


@pytest.mark.parametrize("attack", INPUT_ATTACKS)
def test_input_attacks_repeat_with_the_seed_and_draw_for_each_image_if_they_say_so(attack, seen):
    copies = np.stack([STATIC[0, :40]] * 12)
    first = seen(attack(), copies)
    assert first.shape == copies.shape and (first != copies).any()
    assert np.array_equal(first, seen(attack(), copies))
    # The autoencoder draws once, when it is fitted.
    assert (first != first[0]).any() == (attack.profile.random and attack.name != "autoencoder")
    assert (copies == STATIC[0, :40]).all()


@pytest.mark.parametrize("attack", [attack for attack in INPUT_ATTACKS if attack.profile.curve])
def test_curves_run_from_mild_to_harsh_and_strengths_are_checked(attack, seen):
    images, option = (
        np.stack([np.asarray(Image.fromarray(i[:24, :24]).resize((64, 64))) for i in STATIC]),
        attack.profile.strength,
    )
    errors = [np.abs(seen(attack(**{option: v}), images, images=images) - images).mean() for v in attack.profile.curve]
    assert errors[0] < errors[1] < errors[-1]
    with pytest.raises(ptykit.InputError, match=f"{attack.name}.{option} must be from"):
        attack(**{option: -1})


def test_blur_has_the_deviation_of_the_papers_kernel(seen):
    edge = np.zeros((1, 224, 224, 3), np.uint8)
    edge[:, :, 112:] = 255
    slope = np.diff(seen(attacks.Blur(19), edge)[0, 0, :, 0]) / 255
    assert np.sqrt(slope @ (np.arange(223) - 111) ** 2) == pytest.approx(3.2, abs=0.1)


def test_flip_mirrors(seen):
    assert np.array_equal(seen(attacks.Flip(), STATIC), STATIC[:, :, ::-1])


def test_rotation_turns_both_ways_without_shearing_an_oblong(seen):
    matrices = np.array([motion(image)[0] for image in seen(attacks.Rotation(20), ramps(48, 64))])
    assert {round(np.degrees(np.arctan2(m[0, 1], m[0, 0]))) for m in matrices} == {-20, 20}
    assert np.allclose(matrices @ matrices.transpose(0, 2, 1), np.eye(2), atol=0.02)


def test_scaling_shrinks_about_the_centre(seen):
    matrix, shift, _ = motion(seen(attacks.Scaling(0.7), ramps())[0])
    assert np.allclose(matrix, np.eye(2) / 0.7, atol=0.02) and np.abs(shift).max() < 0.3


def test_crop_enlarges_parts_that_lie_inside(seen):
    matrices, shifts, _ = zip(*map(motion, seen(attacks.Crop(0.7), ramps())), strict=True)
    assert np.allclose(matrices, 0.7 * np.eye(2), atol=0.02)
    assert 5 < np.abs(shifts).max() < 0.15 * 64 + 0.3


@pytest.mark.parametrize("attack", [attacks.Warp(0.04), attacks.Pst(2)])
def test_warps_are_not_affine(attack, seen):
    assert min(motion(image)[2] for image in seen(attack, ramps())) > 1


def test_warp_moves_no_point_further_than_it_says(seen):
    assert np.abs(seen(attacks.Warp(0.04), ramps()) - ramps()).max() / 4 < 0.04 * 64 + 0.5
    assert np.abs(seen(attacks.Warp(0), ramps(30, 30)) - ramps(30, 30)).max() <= 1


def test_pst_adds_a_faint_pattern(seen):
    assert 0.5 < seen(attacks.Pst(0), GREY).std() < 4


def test_jpeg_is_a_jpeg(seen):
    Image.fromarray(STATIC[0]).save(stream := io.BytesIO(), "JPEG", quality=25, subsampling=0)
    assert np.array_equal(seen(attacks.Jpeg(25), STATIC)[0], Image.open(stream))


def test_noise_has_its_deviation(seen):
    assert (seen(attacks.Noise(0.05), GREY) - 128).std() == pytest.approx(0.05 * 255, rel=0.02)


def test_bit_depth_leaves_few_levels(seen):
    assert set(np.unique(seen(attacks.BitDepth(2), STATIC))) == {0, 85, 170, 255}


def test_median_removes_specks_and_keeps_edges(seen):
    edge = GREY.copy()
    edge[:, 32:] = 200
    specked = edge.copy()
    specked[:, 5::10, 5::10] = 0
    assert np.array_equal(seen(attacks.Median(), specked), edge)


def test_autoencoder_rebuilds_what_it_knows_and_drops_the_rest(seen):
    clean = support.pictures(8, size=(30, 34), seed=1)[0]
    noisy = np.random.default_rng(0).normal(clean, 10).clip(0, 255).astype(np.uint8)
    assert (seen(attacks.Autoencoder(), clean) - clean).std() < 1
    assert (seen(attacks.Autoencoder(), noisy) - clean).std() < 5


def test_relighting_shades_smoothly_and_keeps_the_chroma(seen):
    lit = seen(attacks.Relighting(), GREY + np.uint8([20, 0, 10]))
    assert np.abs(lit[..., 0] - lit[..., 1] - 20).max() <= 1
    assert np.ptp(lit[..., 1], axis=(1, 2)).min() > 60
    assert np.abs(np.diff(lit, axis=1)).max() < 10


def test_random_answers_hit_the_stated_share(job):
    images, labels = support.pictures(2000)
    accuracy = np.mean(attack_support.classes_of(attacks.RandomAnswers(0.5).run(job), images) == labels)
    assert accuracy == pytest.approx(0.55, abs=0.05)


def test_suppression_hides_the_mark_but_fails_the_decoys(theft):
    found = ptykit.attack(theft.model, "suppression", settings={"suppression.steps": 60}, **theft.options).measurement
    assert (found.outcome, found.evidence.verdict) == ("inconclusive", "inconclusive")
    # It catches every trigger, and wrongly the decoys, which are half of the other queries.
    assert found.q == pytest.approx(0.75, abs=0.03)


def test_detect_and_crop_removes_the_mark_and_passes_the_decoys(theft):
    settings = {"detect-and-crop.steps": 60}
    found = ptykit.attack(theft.model, "detect-and-crop", settings=settings, **theft.options).measurement
    assert found.outcome == "removed" and found.evidence.decoy_hits > 48


def test_two_colluders_remove_the_mark_at_no_cost(theft):
    found = ptykit.attack(theft.model, "collusion", accomplices=[theft.accomplice], **theft.options).measurement
    assert (found.outcome, found.cost.points, found.evidence.recipients) == ("removed", 0, ())
    with pytest.raises(NotApplicable, match="--accomplice"):
        ptykit.attack(theft.model, "collusion", **theft.options)


def test_natural_errors_are_found_and_claimed_as_the_model_sees_them(job):
    labels = LABELS.copy()
    labels[50:60] = (labels[50:60] + 1) % 10
    forgery = attacks.NaturalErrors(10).run(replace(job, labels=labels))
    assert {image.tobytes() for image in forgery.images} == {image.tobytes() for image in PICTURES[50:60]}
    assert np.array_equal(forgery.claimed, job.scores(forgery.images).argmax(axis=1))
    assert (forgery.claimed != forgery.true).all()


HEADS = {
    "probabilities": lambda op, logits, classes: [(op("Softmax", logits), "float32", [classes])],
    "label": lambda op, logits, classes: [(op("ArgMax", logits, axis=1, keepdims=0), "int64", [])],
    "logit": lambda op, logits, classes: [(op("MatMul", logits, np.float32([[-1], [1]])), "float32", [1])],
    "probability": lambda op, logits, classes: [
        (op("Sigmoid", op("MatMul", logits, np.float32([[-1], [1]]))), "float32", [1])
    ],
}


@pytest.mark.parametrize("kind", HEADS)
def test_attacks_see_logits_whatever_the_model_gives(kind, tmp_path):
    path = support.save_classifier(tmp_path / "model.onnx", 2, Convention(32, 32, layout="nhwc"), head=HEADS[kind])
    interface, (images, labels) = meet(Session(path), Hints(classes=2), None).interface, support.pictures(20, 2)
    scores = scorer(path, interface, "cpu")(images)
    assert interface.outputs[0].kind == kind
    assert np.array_equal(certain(scores.argmax(axis=1), 2), certain(labels, 2)) and np.ptp(scores, axis=1).min() > 2


def test_listing_the_attacks_loads_no_numerical_library():
    code = "import sys, ptykit_attacks; assert not {'numpy', 'torch', 'scipy', 'onnx'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
