import copy

import numpy as np
import onnx
import pytest
import timm
import torch
from onnx import helper, numpy_helper
from torch.nn import functional

import ptykit
import support
from ptykit.convention import Convention
from ptykit.errors import InputError
from ptykit.interface import Interface, Output, replies_to
from ptykit.models.export import export_onnx
from ptykit.runtime import Session
from ptykit.store.key import Key
from ptykit.training.editing import constants_in, fold_constants, nodes_in
from ptykit.training.interpreter import Interpreter
from ptykit.training.layers import head_of, learned, reinitialise
from ptykit.training.network import Network
from ptykit.training.trainer import Trainer, to_images, to_pixels

IMAGES, LABELS = support.pictures(8)
PIXELS = to_pixels(torch.tensor(IMAGES))
PLANES = np.random.default_rng(0).normal(size=(2, 4, 7, 6)).astype(np.float32)


def network_of(path, convention=None, kind="logits"):
    session = Session(path, "cpu")
    output = Output(session.outputs[0].name, kind, "float32")
    return Network(onnx.load(path), Interface(session.input, convention or Convention(32, 32), 10, (output,)))


def run(model, convention=None, images=IMAGES):
    session = Session(model.SerializeToString(), "cpu")
    replies = replies_to(session, convention or Convention(32, 32), images)
    return np.stack([reply[session.outputs[0].name] for reply in replies])


def train(network, seed=0, steps=6):
    trainer = Trainer(seed, "cpu")

    def loss():
        return functional.cross_entropy(network(trainer.shifted(PIXELS)), torch.tensor(LABELS))

    trainer.fit(network.parameters(), loss, steps=steps, rate=0.01, relative=True, description="")
    return network


def one_node(kind, *constants, opset=18, domain="", **attributes):
    op = support.Builder()
    op(kind, "x", *constants, name="y", domain=domain, **attributes)
    x = helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, PLANES.shape)
    graph = helper.make_graph(op.nodes, "g", [x], [onnx.ValueInfoProto(name="y")], op.constants)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=8)


def floats(*shape):
    return np.random.default_rng(1).uniform(0.5, 1.5, shape).astype(np.float32)


@pytest.mark.parametrize(
    "model",
    [
        one_node("Conv", floats(6, 2, 3, 2), floats(6), group=2, strides=[2, 1], pads=[0, 1, 2, 0], dilations=[1, 2]),
        one_node("Conv", floats(3, 4, 2, 3), auto_pad="SAME_UPPER", strides=[2, 2]),
        one_node("Conv", floats(3, 4, 2, 3), auto_pad="SAME_LOWER", strides=[2, 2]),
        one_node("MaxPool", kernel_shape=[3, 3], strides=[2, 2], pads=[0, 0, 1, 1]),
        one_node("MaxPool", kernel_shape=[2, 3], strides=[2, 2], ceil_mode=1),
        one_node("AveragePool", kernel_shape=[3, 5], pads=[1, 2, 1, 2]),
        one_node("AveragePool", kernel_shape=[3, 3], pads=[1, 0, 0, 2]),
        one_node("AveragePool", kernel_shape=[3, 3], pads=[1, 0, 0, 2], count_include_pad=1),
        one_node("Pad", [0, 1, 2, 0, 0, 0, 1, 3], np.float32(2)),
        one_node("Pad", [0, 0, 2, 0, 0, 0, 1, 3], mode="reflect"),
        one_node("Pad", [1, 2], "", [-1], mode="edge"),
        one_node("Pad", [0, 2, 1, 0, 0, 1, 2, 0], mode="reflect"),
        one_node("Pad", [0, 2, 1, 0, 0, 1, 2, 0], mode="wrap", opset=19),
        one_node("AveragePool", kernel_shape=[3, 3], pads=[2] * 4),
        one_node("MaxPool", kernel_shape=[3, 3], pads=[2] * 4),
        one_node("Resize", "", np.float32([1, 1, 2, 2]), mode="cubic"),
        one_node("Slice", [-1, 1], [-(2**62), 2**62], [2, -1], [-2, 2]),
        one_node("Slice", opset=9, starts=[1], ends=[3], axes=[1]),
        one_node("Softmax", opset=11),
        one_node("Softmax", axis=1),
        one_node("ReduceMean", opset=13, axes=[1, -1], keepdims=0),
        one_node("ReduceMax"),
        one_node("Clip", "", np.float32(0.5)),
        one_node("Clip", opset=9, min=0.0, max=0.5),
        one_node("Unsqueeze", [-1, 0]),
        one_node("Gather", [[-1, 0]], axis=-2),
        one_node("Flatten", axis=2),
        one_node("Transpose"),
        one_node("Expand", [3, 1, 1, 1, 1]),
        one_node("Resize", "", np.float32([1, 1, 2, 2]), mode="linear"),
        one_node("LayerNormalization", floats(7, 6), axis=2),
        one_node("InstanceNormalization", floats(4), floats(4)),
        one_node("HardSigmoid"),
        one_node("QuantizeLinear", floats(4) / 99, np.int8([0, 3, -5, 9])),
    ],
    ids=lambda model: model.graph.node[0].op_type,
)
def test_operators_agree_with_onnxruntime(model):
    from ptykit.runtime import import_onnxruntime

    (expected,) = import_onnxruntime().InferenceSession(model.SerializeToString()).run(None, {"x": PLANES})
    (result,) = Interpreter(model)(torch.tensor(PLANES))
    assert result.shape == expected.shape
    np.testing.assert_allclose(result, expected, atol=1e-5)


@pytest.mark.parametrize(
    ("model", "cause"),
    [
        (one_node("Hardmax"), "the operator Hardmax"),
        (one_node("Relu", domain="com.example"), "the operator Relu"),
        (one_node("QuantizeLinear", floats(), block_size=2), "the attribute block_size of QuantizeLinear"),
    ],
)
def test_what_cannot_be_trained_is_named_in_one_line(model, cause):
    with pytest.raises(InputError, match=f"^ptykit cannot train a model with {cause}; [^\n]*$"):
        Interpreter(model)


def test_argmax_can_take_the_last_of_a_tie():
    (result,) = Interpreter(one_node("ArgMax", axis=1, select_last_index=1))(torch.tensor([[2.0, 2, 1]]))
    assert result.tolist() == [[1]]


@pytest.mark.parametrize(
    "model",
    [
        one_node("Resize", "", np.float32([1, 2, 2, 1]), mode="linear"),
        one_node("Resize", "", "", [2, 4, 9, 9], mode="linear", keep_aspect_ratio_policy="not_larger"),
        one_node("Resize", "", np.float32([1, 1, 2, 2]), mode="cubic", cubic_coeff_a=-0.5),
    ],
)
def test_a_resize_that_torch_would_do_otherwise_is_refused(model):
    with pytest.raises(InputError, match=r"cannot train a model with a .*Resize"):
        Interpreter(model)(torch.tensor(PLANES))


def folded_export(module, path):
    torch.onnx.export(module, (PIXELS[:2],), path, dynamo=False, input_names=["x"], dynamic_axes={"x": {0: "n"}})


def own_export(module, path):
    export_onnx(module, (3, 32, 32), path)


VIT = {"img_size": 32, "patch_size": 8, "embed_dim": 16, "depth": 1, "num_heads": 2}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("name", "options", "export"),
    [
        ("test_resnet", {}, own_export),
        ("test_efficientnet", {}, folded_export),
        ("test_convnext", {}, folded_export),
        ("vit_tiny_patch16_224", VIT, own_export),
        ("vit_tiny_patch16_224", VIT, folded_export),
    ],
)
def test_an_export_trains_and_its_weights_go_back_into_the_same_graph(name, options, export, tmp_path):
    torch.manual_seed(0)
    module = timm.create_model(name, num_classes=10, **options).eval()
    export(module, path := tmp_path / "model.onnx")
    network, before = network_of(path), run(onnx.load(path))
    np.testing.assert_allclose(network(PIXELS).detach(), before, atol=1e-4)
    assert sorted(head_of(network.model.graph, network.output.name).weight.dims)[0] == 10

    nodes = copy.deepcopy(list(nodes_in(network.model.graph)))
    trained = train(network).export()
    onnx.checker.check_model(trained)
    assert list(nodes_in(trained.graph)) == nodes
    np.testing.assert_allclose(run(trained), network(PIXELS).detach(), atol=1e-4)
    errors = [functional.cross_entropy(torch.tensor(rows), torch.tensor(LABELS)) for rows in (before, run(trained))]
    assert errors[1] < errors[0]

    # Whatever the weights were, the same seed gives the same fresh model.
    fresh = [trained, network_of(path).model]
    for model in fresh:
        reinitialise(model.graph, np.random.default_rng(0))
        onnx.checker.check_model(model)
    np.testing.assert_array_equal(run(fresh[0]), run(fresh[1]))


def probabilities(op, logits, classes):
    return [(op("Softmax", logits, name="scores"), "float32", [classes])]


@pytest.mark.parametrize(
    ("convention", "options"),
    [
        (Convention(32, 32, "bgr", "nhwc"), {"batch": 3}),
        (Convention(32, 32, "rgb", "nhwc", "uint8", (0.0,), (1 / 255,)), {"batch": 1}),
        (Convention(32, 32, "grey", "nhw", mean=(0.5,), std=(0.5,)), {}),
        (Convention(32, 32), {"head": probabilities}),
    ],
)
def test_a_network_takes_pixels_and_gives_logits_whatever_the_file_does(convention, options, tmp_path):
    path = support.save_classifier(tmp_path / "model.onnx", convention=convention, **options)
    pixels, kind = PIXELS.clone().requires_grad_(), "probabilities" if "head" in options else "logits"
    logits = network_of(path, convention, kind)(pixels)
    scores = logits.exp() if "head" in options else logits
    np.testing.assert_allclose(scores.detach(), run(onnx.load(path), convention), atol=1e-3)
    assert torch.autograd.grad(logits[:, 0].sum(), pixels)[0].flatten(1).abs().sum(1).all()


def test_a_marked_file_runs_with_its_gate_whose_weights_are_trainable(model, tmp_path):
    wrapped = ptykit.wrap(model, output=tmp_path / "marked.onnx")
    (path,), (mark,) = wrapped.files, Key(wrapped.key).marks()
    network, triggers = network_of(path), mark.queries()[:16]
    for images in triggers, IMAGES:
        scores = network(to_pixels(torch.tensor(images))).detach()
        np.testing.assert_allclose(scores, run(onnx.load(path), images=images), atol=1e-4)
    assert not np.allclose(run(onnx.load(path), images=triggers), run(onnx.load(model), images=triggers))
    (search,) = (node for node in network.model.graph.node if node.op_type == "Conv")
    assert search.input[1] in learned(network.model.graph)
    assert head_of(network.model.graph, "scores").weight.dims == [3, 10]


def test_folding_turns_packed_weights_into_floats():
    op = support.Builder()
    op("MatMul", "x", op("Mul", op("Cast", np.int8([[1, -2]]), to=onnx.TensorProto.FLOAT), np.float32(0.5)), name="y")
    ends = [[onnx.ValueInfoProto(name=name)] for name in "xy"]
    graph = fold_constants(helper.make_model(helper.make_graph(op.nodes, "g", *ends, op.constants))).graph
    assert [node.op_type for node in graph.node] == ["MatMul"]
    assert [numpy_helper.to_array(tensor).tolist() for tensor in constants_in(graph).values()] == [[[0.5, -1]]]


def test_training_follows_its_seed_alone(model):
    state = torch.get_rng_state()
    first, again, other = (train(network_of(model), seed).export() for seed in (0, 0, 1))
    assert first == again != other
    assert torch.equal(state, torch.get_rng_state())


def test_divergence_is_reported():
    weight = torch.ones(2, requires_grad=True)
    with pytest.raises(InputError, match="diverged"):
        Trainer(0, "cpu").fit([weight], lambda: (-weight).sqrt().sum(), steps=2, rate=0.1, description="")


def test_batches_pass_over_every_image_equally():
    batches = Trainer(0, "cpu").batches(6, 4)
    assert torch.cat([next(batches) for _ in range(3)]).bincount().tolist() == [2] * 6


def test_pixels_return_to_the_same_images():
    np.testing.assert_array_equal(to_images(PIXELS), IMAGES)
