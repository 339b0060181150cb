"""Each protocol against a mock of its specification."""

import dataclasses
import json
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from ptykit.errors import InputError
from ptykit.suspects.address import Address
from ptykit.suspects.endpoint import RejectedInput, Response
from ptykit.suspects.remote import connect
from ptykit.tensors import TensorSpec
from ptykit_endpoints import HuggingFace, MLflow, OpenInference, TFServing, ptykit_endpoints
from servers import mocks
from servers.mocks import NAMES, Answer, scores, serve, tensors

ENDPOINTS = [kind() for kind in ptykit_endpoints()]
V2 = "/v2/models/m/infer"


def column(replies, name):
    return np.array([reply[name] for reply in replies])


def top_names(batch):
    return [NAMES[index] for index in scores(batch).argmax(1)]


def test_the_plugin_imports_nothing_heavy():
    code = "import sys, ptykit_endpoints as p; [k() for k in p.ptykit_endpoints()]; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert "ptykit_endpoints" in loaded
    assert not {"numpy", "httpx", "PIL", "pydantic"} & set(loaded)


@pytest.mark.parametrize(
    ("url", "name"),
    [
        ("http://a.example/v2/models/m/infer", "open-inference"),
        ("http://a.example/team/v2/models/m/versions/3/", "open-inference"),
        ("http://a.example/v1/models/m/versions/3:predict", "tf-serving"),
        ("http://a.example/v1/models/m", "tf-serving"),
        ("https://a.example/serving-endpoints/m/invocations?x=1", "mlflow"),
        ("http://a.example:8080/predictions/m/2.0", "torchserve"),
        ("https://router.huggingface.co/hf-inference/models/owner/m", "huggingface"),
        ("https://x.eu-west-1.aws.endpoints.huggingface.cloud", "huggingface"),
    ],
)
def test_each_typical_url_is_recognised_by_one_protocol(url, name):
    address = Address(url)
    assert [endpoint.name for endpoint in ENDPOINTS if endpoint.recognises(address.host, address.path)] == [name]


@pytest.mark.parametrize("protocol", [None, "grpc"])
def test_an_unknown_protocol_names_the_choices(protocol):
    choices = "--protocol with one of huggingface, mlflow, open-inference, tf-serving, torchserve"
    with serve(mocks.mlflow()) as server:
        with pytest.raises(InputError, match=choices), connect(f"{server.url}/x", ENDPOINTS, protocol=protocol):
            pass
        assert not server.calls


@pytest.mark.parametrize("binary", [True, False])
@pytest.mark.parametrize(("datatype", "dtype"), [("FP32", "float32"), ("FP16", "float16"), ("UINT8", "uint8")])
def test_open_inference(binary, datatype, dtype):
    batch = tensors(20, dtype=dtype)
    with serve(mocks.open_inference(datatype=datatype, binary=binary)) as server:
        with connect(server.url + V2, ENDPOINTS) as suspect:
            assert (suspect.remote, suspect.takes_images) == (True, False)
            assert suspect.input == TensorSpec("pixels", dtype, (None, 3, 4, 5))
            replies = suspect.ask(batch)
            assert suspect.ask(batch[:0]) == []
        sent_as_binary = [mocks.HEADER_LENGTH in call.headers for call in server.calls if call.method == "POST"]
    assert np.array_equal(column(replies, "scores"), scores(batch))
    assert list(column(replies, "name")) == top_names(batch)
    assert sent_as_binary == ([True] * 3 if binary else [True, False, False, False])


@pytest.mark.parametrize(
    ("shape", "batched", "declared"), [((1, 3, 4, 5), True, 1), ((8, 3, 4, 5), True, 8), ((3, 4, 5), False, 1)]
)
def test_a_fixed_or_absent_batch_axis(shape, batched, declared):
    batch = tensors(11)
    with serve(mocks.open_inference(shape, batched=batched)) as server, connect(server.url + V2, ENDPOINTS) as suspect:
        assert suspect.input.shape == (declared, 3, 4, 5)
        assert np.array_equal(column(suspect.ask(batch), "scores"), scores(batch))


def test_options_stand_in_for_metadata():
    endpoint = OpenInference(input="pixels", shape="[-1, 3, 4, 5]", dtype="uint8", output="name")
    batch = tensors(3, dtype="uint8")
    with (
        serve(mocks.open_inference(datatype="UINT8", metadata=False)) as server,
        connect(f"{server.url}/v2/models/m/", [endpoint]) as suspect,
    ):
        assert suspect.input == TensorSpec("pixels", "uint8", (None, 3, 4, 5))
        assert suspect.ask(batch) == [{"name": name} for name in top_names(batch)]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"shape": "3 by 4"}, "is not a shape"),
        ({"shape": "-1,0,4"}, "is not a shape"),
        ({"shape": "99999,3,4,5"}, "too large"),
        ({"shape": "-1,3,99999,99999"}, "too large"),
        ({"dtype": "complex64"}, "may be float32"),
        ({"input": "other"}, "inputs: pixels"),
        ({"output": "other"}, "only name, scores"),
        ({"batch": 0}, "at least 1"),
    ],
)
def test_bad_options(options, message):
    with (
        serve(mocks.open_inference()) as server,
        pytest.raises(InputError, match=message),
        connect(server.url + V2, [OpenInference(**options)]) as suspect,
    ):
        suspect.ask(tensors(1))


@pytest.mark.parametrize(
    ("mock", "endpoint", "output"),
    [
        (mocks.tf_serving(), TFServing(), "predictions"),
        (mocks.tf_serving(named_outputs=True), TFServing(input="pixels"), "scores"),
        (mocks.tf_serving(signature="other"), TFServing(signature="other"), "predictions"),
    ],
)
def test_tf_serving(mock, endpoint, output):
    batch = tensors(20)
    with serve(mock) as server, connect(f"{server.url}/v1/models/m:predict", [endpoint]) as suspect:
        assert suspect.input == TensorSpec("pixels", "float32", (None, 3, 4, 5))
        assert np.array_equal(column(suspect.ask(batch), output), scores(batch))


def test_tf_serving_with_a_string_input_takes_image_files():
    images = tensors(5, (16, 17, 3), "uint8")
    with (
        serve(mocks.tf_serving([-1], "DT_STRING")) as server,
        connect(f"{server.url}/v1/models/m", ENDPOINTS) as suspect,
    ):
        assert (suspect.takes_images, suspect.input) == (True, None)
        assert np.array_equal(column(suspect.ask(images), "predictions"), scores(images))


@pytest.mark.parametrize(("name", "path"), [(None, "/invocations"), ("pixels", "")])
def test_mlflow(name, path):
    batch = tensors(20)
    with (
        serve(mocks.mlflow(name=name)) as server,
        connect(server.url + path, [MLflow(input=name or "")], protocol="mlflow") as suspect,
    ):
        assert suspect.input is None
        assert np.array_equal(column(suspect.ask(batch), "scores"), scores(batch))


def test_a_rejected_layout_costs_one_query_and_another_can_be_tried():
    batch = tensors(20)
    channels_last = batch.transpose(0, 2, 3, 1)
    with serve(mocks.mlflow()) as server, connect(f"{server.url}/invocations", ENDPOINTS) as suspect:
        with pytest.raises(RejectedInput, match=r"Shape of input \(1, 4, 5, 3\)"):
            suspect.ask(channels_last)
        assert len(server.calls) == 1
        assert all(suspect.ask(batch))
        for _ in range(40):
            assert suspect.ask(channels_last) == [None] * 20
        assert all(suspect.ask(batch))


@pytest.mark.parametrize(("mock", "protocol"), [(mocks.torchserve, None), (mocks.huggingface, "huggingface")])
def test_image_upload(mock, protocol):
    images = tensors(12, (16, 17, 3), "uint8")
    with serve(mock) as server, connect(f"{server.url}/predictions/m", ENDPOINTS, protocol=protocol) as suspect:
        assert (suspect.takes_images, suspect.input) == (True, None)
        replies = suspect.ask(images)
    assert [reply["label"].item() for reply in replies] == top_names(images)
    assert {(type(reply["label"]), reply["label"].shape) for reply in replies} == {(np.ndarray, ())}


@pytest.mark.parametrize("body", [{}, [], {"cat": float("nan"), "dog": 0.5}, {"cat": "0.5"}, [{"label": "cat"}]])
def test_a_reply_without_a_clear_top_name_is_not_guessed_at(body):
    with (
        serve(lambda call: Answer(body)) as server,
        pytest.raises(InputError, match="cannot read"),
        connect(f"{server.url}/predictions/m", ENDPOINTS) as suspect,
    ):
        suspect.ask(tensors(1, (16, 17, 3), "uint8"))


def test_a_sound_goes_to_tf_serving_as_its_own_file():
    metadata = mocks.tf_serving([-1], "DT_STRING")(SimpleNamespace(method="GET", path="/v1/models/m/metadata")).body
    [encoding] = TFServing().open("/m", lambda path: json.dumps(metadata).encode()).encodings
    request = encoding.encode(np.frombuffer(b"RIFF", np.uint8)[None])
    assert json.loads(request.body) == {"instances": [{"b64": "UklGRg=="}]}


@pytest.mark.parametrize("binary", [True, False])
def test_open_inference_asks_for_the_chosen_output_alone(binary):
    batch = tensors(3)
    with serve(mocks.open_inference(binary=binary)) as server:
        with connect(server.url + V2, [OpenInference(output="scores")]) as suspect:
            assert np.array_equal(column(suspect.ask(batch), "scores"), scores(batch))
        last = server.calls[-1]
    request = json.loads(last.body[: int(last.headers.get(mocks.HEADER_LENGTH, len(last.body)))])
    assert [output["name"] for output in request["outputs"]] == ["scores"]


def test_open_inference_reads_bfloat16_and_refuses_a_repeated_output():
    output = {"name": "s", "datatype": "BF16", "shape": [1, 2], "parameters": {"binary_data_size": 4}}

    def decode(count):
        head = json.dumps({"outputs": [output] * count}).encode()
        response = Response(head + b"\x80\x3f\x20\xc0" * count, {mocks.HEADER_LENGTH.lower(): str(len(head))})
        return OpenInference().open("/m", lambda path: None).encodings[0].decode(response)

    assert decode(1)["s"].tolist() == [[1, -2.5]]
    with pytest.raises(ValueError, match="two outputs"):
        decode(2)


def test_torchserve_refusing_the_token_is_not_blamed_on_the_input():
    refusal = {"code": 400, "type": "InvalidKeyException", "message": "Token Authorization failed."}
    with (
        serve(lambda call: Answer(refusal, 400)) as server,
        pytest.raises(InputError, match="and the token") as caught,
        connect(f"{server.url}/predictions/m", ENDPOINTS) as suspect,
    ):
        suspect.ask(tensors(1, (16, 17, 3), "uint8"))
    assert not isinstance(caught.value, RejectedInput)


@pytest.mark.parametrize("kind", ptykit_endpoints())
def test_components_document_themselves(kind):
    assert kind.__doc__ and kind.__dataclass_params__.frozen
    assert all(option.metadata["help"] for option in dataclasses.fields(kind))


def test_a_lookalike_host_is_not_hugging_face():
    assert not HuggingFace().recognises("router.huggingface.co.example", "/models/m")


def test_the_example_in_the_docs_works():
    example = {}
    exec((Path(__file__).parents[1] / "docs/apis.md").read_text().split("```python")[1].split("```")[0], example)
    batch = tensors(10)
    with (
        serve(lambda call: Answer(scores(json.loads(call.body)).tolist())) as server,
        connect(f"{server.url}/rows", [*ENDPOINTS, *(kind() for kind in example["ptykit_endpoints"]())]) as suspect,
    ):
        assert np.array_equal(column(suspect.ask(batch), "scores"), scores(batch))
