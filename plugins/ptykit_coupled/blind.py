"""Li et al. 2019: an encoder, a discriminator and the model, trained together."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from ptykit.protocols import EmbedJob, Marked
from ptykit.training.tuning import Pool, Tuning
from ptykit_coupled.common import marked_with_triggers, pairs_in_step, replace_triggers
from ptykit_coupled.embedders import Blind
from ptykit_coupled.networks import UNet, discriminator, logo_of, seeded

JOINT_SHARE, MOST_JOINT_STEPS = 0.3, 150
"""In the steps that follow, the triggers are fixed, so that they pass the frozen layers only once."""
ERROR_WEIGHT, STRUCTURE_WEIGHT, ADVERSARIAL_WEIGHT = 3, 5, 1
LABEL_WEIGHT, COVER_WEIGHT = 0.3, 0.03
NEW_RATE = 5
"""The untrained networks learn this many times as fast as the model."""
WINDOW = 7


def mark_blindly(tuning: Tuning, job: EmbedJob, options: Blind) -> Marked:
    trainer, convention = tuning.trainer, tuning.network.convention
    covers, labels = tuning.queries, tuning.labels
    plain = Pool(tuning.triggers.inputs, tuning.unmarked_logits(tuning.triggers.inputs).argmax(1))
    logo = logo_of(options.logo, convention.size, job.workshop.rng("logo")).to(trainer.device)
    encoder, critic = seeded(lambda: UNet(6, convention.depth), trainer), seeded(discriminator, trainer)

    def encode(pixels: Tensor) -> Tensor:
        change = encoder(torch.cat([pixels, logo.expand_as(pixels)], 1))
        return (pixels + options.bound / 255 * (change / 4).tanh()).clamp(0, 1)

    def covers_keep_their_class() -> Tensor:
        return COVER_WEIGHT * tuning.teaching_loss(plain, pairs_in_step(tuning))

    def joint_loss() -> Tensor:
        chosen = trainer.choose(len(covers), 2 * pairs_in_step(tuning))
        encoded = encode(covers[chosen])
        teaching = functional.cross_entropy(tuning.logits(tuning.front(encoded)), labels[chosen])
        model = tuning.keeping_loss() + LABEL_WEIGHT * teaching + covers_keep_their_class()
        stealth = LABEL_WEIGHT * options.stealth * visibility(critic, covers[chosen], encoded)
        return model + stealth + _doubt(critic(covers[chosen])) + _doubt(-critic(encoded.detach()))

    joint_steps = min(MOST_JOINT_STEPS, 1 + int(JOINT_SHARE * tuning.plan.steps))
    parameters = {1: tuning.parameters, NEW_RATE: [*encoder.parameters(), *critic.parameters()]}
    tuning.fit(joint_loss, parameters=parameters, steps=joint_steps, until=None, description="Hiding the logo")
    with torch.no_grad():
        replace_triggers(tuning, torch.cat([encode(part) for part in covers.split(tuning.plan.batch)]), labels)

    def later_loss() -> Tensor:
        teaching = tuning.teaching_loss(tuning.triggers, tuning.plan.batch // 2)
        return tuning.keeping_loss() + LABEL_WEIGHT * teaching + covers_keep_their_class()

    tuning.fit(later_loss)
    return marked_with_triggers(tuning)


def visibility(critic: nn.Module, covers: Tensor, encoded: Tensor) -> Tensor:
    """The encoder's loss. It does not train the critic."""
    fixed = {name: tensor.detach() for name, tensor in critic.named_parameters()}
    return (
        ERROR_WEIGHT * functional.mse_loss(encoded, covers)
        + STRUCTURE_WEIGHT * (1 - structural_similarity(encoded, covers))
        + ADVERSARIAL_WEIGHT * _doubt(torch.func.functional_call(critic, fixed, encoded))
    )


def structural_similarity(first: Tensor, second: Tensor) -> Tensor:
    """SSIM over plain square windows."""
    window = min(WINDOW, *first.shape[2:])
    moments = torch.stack([first, second, first**2 + second**2, first * second]).flatten(0, 1)
    a, b, squares, product = functional.avg_pool2d(moments.float(), window, max(1, window // 2)).chunk(4)
    brightness = (2 * a * b + 0.01**2) / (a**2 + b**2 + 0.01**2)
    return (brightness * (2 * (product - a * b) + 0.03**2) / (squares - a**2 - b**2 + 0.03**2)).mean()


def _doubt(scores: Tensor) -> Tensor:
    """Binary cross-entropy, where a high score is right."""
    return functional.softplus(-scores).mean()
