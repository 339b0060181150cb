"""A real KServe and a real MLflow server."""

from contextlib import ExitStack

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import ptykit
import servers
from ptykit.errors import InputError
from ptykit.runtime import Session
from ptykit.suspects.endpoint import RejectedInput
from ptykit.suspects.remote import connect
from ptykit.tensors import TensorSpec
from ptykit_endpoints import OpenInference, ptykit_endpoints
from servers.mocks import tensors

ENDPOINTS = [kind() for kind in ptykit_endpoints()]
FORMS = {"dynamic": ("float32", None), "half": ("float16", None), "bytes": ("uint8", 1), "eights": ("float32", 8)}


def linear_model(path, dtype, batch):
    weights = np.random.default_rng(0).normal(size=(60, 10)).astype(np.float32) / 255
    kind = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    nodes = [
        helper.make_node("Cast", ["pixels"], ["floats"], to=onnx.TensorProto.FLOAT),
        helper.make_node("Flatten", ["floats"], ["flat"]),
        helper.make_node("MatMul", ["flat", "weights"], ["scores"]),
        helper.make_node("ArgMax", ["scores"], ["label"], axis=1, keepdims=0),
    ]
    inputs = [helper.make_tensor_value_info("pixels", kind, [batch, 3, 4, 5])]
    outputs = [
        helper.make_tensor_value_info("scores", onnx.TensorProto.FLOAT, [batch, 10]),
        helper.make_tensor_value_info("label", onnx.TensorProto.INT64, [batch]),
    ]
    graph = helper.make_graph(nodes, "linear", inputs, outputs, [numpy_helper.from_array(weights, "weights")])
    onnx.save(helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", 20)]), path)
    return path


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    folder = tmp_path_factory.mktemp("served")
    return {name: linear_model(folder / f"{name}.onnx", *form) for name, form in FORMS.items()}


@pytest.fixture(scope="module")
def kserve_urls(models):
    with servers.kserve(models) as urls:
        yield urls


def assert_answers_like_the_file(suspect, model, dtype):
    batch = tensors(21, dtype=dtype)
    for remote, local in zip(suspect.ask(batch), Session(model, "cpu").ask(batch), strict=True):
        assert remote.keys() == local.keys()
        assert remote["label"] == local["label"]
        # onnxruntime sums in an order that depends on the batch size.
        np.testing.assert_allclose(remote["scores"], local["scores"], atol=1e-5)


def assert_rejects_another_layout(suspect):
    with pytest.raises(RejectedInput):
        suspect.ask(tensors(4, (4, 5, 3)))


@pytest.mark.parametrize("name", FORMS)
def test_kserve_v2_answers_like_the_file(name, models, kserve_urls):
    dtype, batch = FORMS[name]
    with connect(kserve_urls[name], ENDPOINTS) as suspect:
        assert suspect.input == TensorSpec("pixels", dtype, (batch, 3, 4, 5))
        assert_answers_like_the_file(suspect, models[name], dtype)
        assert suspect.problem is None


@pytest.mark.parametrize("name", ["dynamic", "bytes"])
def test_kserve_v1_answers_like_the_file(name, models, kserve_urls):
    with connect(kserve_urls[name].replace("/v2/", "/v1/").replace("/infer", ":predict"), ENDPOINTS) as suspect:
        assert suspect.input is None
        assert_rejects_another_layout(suspect)
        assert_answers_like_the_file(suspect, models[name], FORMS[name][0])


def test_kserve_takes_a_request_for_one_output(models, kserve_urls):
    with connect(kserve_urls["dynamic"], [OpenInference(output="label")]) as suspect:
        local = Session(models["dynamic"], "cpu").ask(tensors(5))
        assert suspect.ask(tensors(5)) == [{"label": reply["label"]} for reply in local]


def test_kserve_does_not_know_the_model(kserve_urls):
    with (
        connect(kserve_urls["dynamic"].replace("dynamic", "other"), ENDPOINTS) as suspect,
        pytest.raises(InputError, match=r"HTTP 404.*the model's name"),
    ):
        suspect.ask(tensors(1))


def test_kserve_without_metadata(models):
    with servers.kserve(models, metadata=False) as urls, connect(urls["dynamic"], ENDPOINTS) as suspect:
        assert suspect.input is None
        assert_rejects_another_layout(suspect)
        assert_answers_like_the_file(suspect, models["dynamic"], "float32")


def test_mlflow_answers_like_the_file(models):
    with servers.mlflow(models["dynamic"]) as url, connect(url, ENDPOINTS) as suspect:
        assert_rejects_another_layout(suspect)
        assert_answers_like_the_file(suspect, models["dynamic"], "float32")


@pytest.mark.parametrize("server", ["kserve", "mlflow"])
def test_a_marked_and_an_unmarked_model_get_the_right_verdicts(server, cli, model, data):
    (marked,) = ptykit.wrap(model, data=data).files
    with ExitStack() as running:
        if server == "kserve":
            urls = running.enter_context(servers.kserve({"marked": marked, "unmarked": model}))
        else:
            urls = {"marked": marked, "unmarked": model}
            urls = {name: running.enter_context(servers.mlflow(path)) for name, path in urls.items()}
        stolen, innocent = (cli("verify", urls[name], "--json").json for name in ("marked", "unmarked"))
    assert stolen["verdict"] == "verified" and stolen["trigger_queries"] <= 12
    assert (innocent["verdict"], innocent["trigger_queries"], innocent["test_hits"]) == ("not-verified", 64, 64)
