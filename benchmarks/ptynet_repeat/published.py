"""The figures that the PTYNet paper prints. For its Figures 4 to 7, only those that its text gives."""

Four = tuple[float | None, float | None, float | None, float | None]
"""Accuracy before and after marking, then effectiveness before and after."""

AVERAGE = "Average"
MODELS = "AlexNet", "VGG16", "ResNet18", "SqueezeNet", "DenseNet", "Inception"

TABLE_1: dict[str, Four] = {"ResNet56": (0.726, 0.714, 0.12, 0.907), AVERAGE: (0.743, 0.731, 0.095, 0.823)}

_ACCURACY = 0.542, 0.696, 0.674, 0.558, 0.716, 0.670, 0.643


def _by_model(*columns: tuple[float, ...]) -> dict[str, tuple[float, ...]]:
    """Some tables have no average, and some no Inception."""
    return dict(zip((*MODELS, AVERAGE), zip(*columns, strict=True), strict=False))


TABLE_2 = {
    "fixed": _by_model(
        _ACCURACY,
        (0.542, 0.697, 0.674, 0.557, 0.716, 0.670, 0.642),
        (0.002, 0.002, 0.002, 0.001, 0.002, 0.001, 0.002),
        (0.998, 0.998, 1, 1, 1, 0.976, 0.995),
    ),
    "search": _by_model(
        _ACCURACY,
        (0.541, 0.695, 0.673, 0.557, 0.715, 0.670, 0.642),
        (0, 0, 0.001, 0, 0, 0, 0),
        (1, 1, 1, 1, 1, 0.998, 1),
    ),
    "diffusion": _by_model(
        _ACCURACY,
        (0.482, 0.627, 0.604, 0.491, 0.648, 0.631, 0.581),
        (0,) * 7,
        (0.740, 0.680, 0.690, 0.710, 0.60, 0.490, 0.652),
    ),
}
TABLE_3 = {
    "CIFAR-10": _by_model(
        (0.711, 0.708, 0.893, 0.827, 0.930),
        (1,) * 5,
        (0.729, 0.707, 0.899, 0.805, 0.914),
        (1,) * 5,
        (0.672, 0.679, 0.904, 0.793, 0.921),
        (0.36, 0.410, 0.250, 0.320, 0.260),
    ),
    "CIFAR-100": _by_model(
        (0.258, 0.303, 0.674, 0.433, 0.733),
        (1,) * 5,
        (0.263, 0.266, 0.665, 0.430, 0.721),
        (1,) * 5,
        (0.261, 0.285, 0.661, 0.444, 0.731),
        (0.320, 0.360, 0.140, 0.30, 0.210),
    ),
}
"""Accuracy and effectiveness for each kind of background."""
TABLE_4 = _by_model((0.998, 0.998, 1, 1, 1, 0.976), (0.956, 0.934, 0.938, 0.957, 0.921, 0.835))
TABLE_5 = _by_model((0.866, 0.853, 0.856, 0.878, 0.836, 0.711), (0.447, 0.418, 0.406, 0.433, 0.401, 0.345))
TABLE_6 = _by_model(
    (0.565, 0.716, 0.70, 0.581, 0.746, 0.774, 0.680),
    (0.262, 0.456, 0.433, 0.227, 0.518, 0.525, 0.404),
    (0,) * 7,
    (1, 1, 0.829, 1, 1, 0.971, 0.967),
)
TABLE_7: dict[str, Four] = {"AlexNet": (0.563, 0.499, None, None)}
TABLE_8: dict[str, Four] = {
    "MPViT-T": (0.758, 0.758, 0.001, 1),
    "MPViT-XS": (0.779, 0.778, 0.001, 1),
    "MPViT-S": (0.796, 0.796, 0.001, 1),
    "MPViT-B": (0.810, 0.810, 0.001, 1),
}
TABLE_9: dict[str, Four] = {"VGGVox": (0.842, 0.842, 0, 0.920)}
TABLE_10: dict[float, Four] = {
    0.5: (0.670, 0.670, 0, 0.173),
    0.75: (0.670, 0.670, 0, 0.347),
    1.0: (0.670, 0.670, 0, 0.998),
    1.25: (0.670, 0.669, 0, 1),
    1.5: (0.670, 0.669, 0, 1),
}

FIGURE_4 = {"ftal": 0.94, "prune": 0.986}
"""With search. The first is a floor for five models, while Inception keeps about 60%; the second is an average."""
FIGURE_5 = {"prune": {0.3: 0.93, 0.4: 0.74}, "blur": {19: 0.745}}
FIGURE_6_FAN = {"rotation": {30: 0.25}, "blur": {15: 0.25}}
FIGURE_6_ZHANG = {"rotation": {20: 0.143}, "blur": {15: 0.486}}
FIGURE_7 = "For ten models, the paper takes under 1,000 s and its pattern baseline over 50,000 s."
