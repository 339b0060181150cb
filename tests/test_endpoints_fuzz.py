"""Whatever a server sends, the outcome is a right answer, a missing answer or one line of InputError."""

import json
import subprocess
import sys
import time
from types import SimpleNamespace

import httpx
import numpy as np
import pytest
from anyio.from_thread import start_blocking_portal
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from ptykit.errors import InputError
from ptykit.suspects.address import Address
from ptykit.suspects.endpoint import Response
from ptykit.suspects.remote import RemoteSuspect
from ptykit.suspects.transport import Transport
from ptykit_endpoints import HuggingFace, MLflow, OpenInference, TFServing, TorchServe
from servers.mocks import HEADER_LENGTH, tensors

ENDPOINTS = [OpenInference(), TFServing(), MLflow(), TorchServe(), HuggingFace()]
IMAGES = tensors(3, (16, 16, 3), "uint8")
NO_JOURNAL = SimpleNamespace(recall=lambda query: None, record=lambda query, reply: None)

LEAVES = st.none() | st.booleans() | st.integers() | st.just(10**400) | st.floats() | st.text(max_size=4)
KEYS = st.sampled_from(["a", "0", "1", "class", "probability", "b64", "\n\x1b"])
JSON = st.recursive(LEAVES, lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner), max_leaves=8)
SIZES = st.integers(-1, 4) | st.just(2**62)
TENSOR = st.fixed_dictionaries(
    {
        "name": KEYS,
        "datatype": st.sampled_from(["FP32", "FP16", "INT64", "UINT8", "BOOL", "BYTES", "BF16", "\n"]),
        "shape": st.just([1]) | st.lists(SIZES, max_size=3),
    },
    optional={"data": st.lists(JSON, max_size=2), "parameters": st.fixed_dictionaries({"binary_data_size": SIZES})},
)
TENSORS = st.lists(TENSOR, min_size=1, max_size=2)
PREDICTIONS = st.fixed_dictionaries({"predictions": JSON | st.lists(JSON, min_size=1, max_size=1)})
TOP_CLASSES = st.dictionaries(KEYS, LEAVES) | st.lists(st.fixed_dictionaries({"label": LEAVES, "score": LEAVES}))
DOCUMENTS = {
    "open-inference": st.fixed_dictionaries({"outputs": TENSORS}),
    "tf-serving": PREDICTIONS,
    "mlflow": PREDICTIONS,
    "torchserve": TOP_CLASSES,
    "huggingface": TOP_CLASSES,
}
SCORES = arrays(np.float32, st.tuples(st.just(1), st.integers(2, 12)), elements=st.floats(-1e6, 1e6, width=32))


@pytest.fixture(scope="module")
def ask():
    """Put IMAGES to an endpoint whose server always sends the same. An InputError counts as no answers."""

    def ask(endpoint, body, headers=(), status=200):
        def respond(request):
            return httpx.Response(status, headers=headers, stream=httpx.ByteStream(body))

        address = Address("http://127.0.0.1/m")
        transport = Transport(address, 60, httpx.AsyncClient(transport=httpx.MockTransport(respond)), portal)
        model = endpoint.open("/m", lambda path: None)
        suspect = RemoteSuspect(address, endpoint.name, model, transport, NO_JOURNAL)
        try:
            replies = suspect.ask(IMAGES)
        except InputError as error:
            assert_one_line(error)
            return [None] * len(IMAGES)
        assert len(replies) == len(IMAGES) and suspect.missing == replies.count(None)
        if suspect.missing:
            assert_one_line(suspect.problem)
        return replies

    with start_blocking_portal() as portal, pytest.MonkeyPatch.context() as patch:
        patch.setattr(time, "sleep", lambda seconds: None)
        yield ask


def assert_one_line(message):
    assert message and str(message).isprintable() and len(str(message)) < 600


def as_json(document):
    return json.dumps(document).encode()


def forms(scores):
    """Each way to send one query's scores: the endpoint, the body, the headers and the right reply."""
    (row,), tensor = scores.tolist(), {"name": "s", "datatype": "FP32", "shape": scores.shape}
    head = as_json({"outputs": [tensor | {"parameters": {"binary_data_size": scores.nbytes}}]})
    numbered = {str(index): score for index, score in enumerate(row)}
    best = {"label": str(scores.argmax())}
    return [
        (OpenInference(), head + scores.tobytes(), {HEADER_LENGTH: str(len(head))}, {"s": row}),
        (OpenInference(), as_json({"outputs": [tensor | {"data": row}]}), {}, {"s": row}),
        (OpenInference(), as_json({"outputs": [tensor | {"data": [row], "parameters": None}]}), {}, {"s": row}),
        (TFServing(), as_json({"predictions": [row]}), {}, {"predictions": row}),
        (TFServing(), as_json({"predictions": [{"s": row, "name_bytes": {"b64": "AA=="}}]}), {}, {"s": row}),
        (MLflow(), as_json({"predictions": {"s": [row], "zipped": [numbered]}}), {}, {"s": row}),
        (MLflow(), as_json({"predictions": [dict(sorted(numbered.items()))]}), {}, {"predictions": row}),
        (TorchServe(), as_json(numbered), {}, best),
        (TorchServe(), as_json({"class": int(scores.argmax()), "probability": max(row)}), {}, best),
        (HuggingFace(), as_json([{"label": name, "score": score} for name, score in numbered.items()]), {}, best),
    ]


FORMS = SCORES.flatmap(lambda scores: st.sampled_from(forms(scores)))


@settings(max_examples=15)
@given(SCORES)
def test_a_sound_reply_gives_the_right_answer(ask, scores):
    for endpoint, body, headers, right in forms(scores):
        np.testing.assert_equal(ask(endpoint, body, headers), [right] * len(IMAGES))


@settings(max_examples=150)
@given(FORMS, st.data())
def test_a_reply_that_is_cut_short_gives_no_answer(ask, form, data):
    endpoint, body, headers, _ = form
    assert not any(ask(endpoint, body[: data.draw(st.integers(0, len(body) - 1))], headers))


@settings(max_examples=200)
@given(SCORES, st.data(), st.text('0123456789.-e,[]{}":Nn ', max_size=2))
def test_a_damaged_reply_gives_what_it_says_or_no_answer(ask, scores, data, junk):
    body = json.dumps({"predictions": scores.tolist()})
    place = data.draw(st.integers(14, len(body)))
    body = body[:place] + junk + body[place + 1 :]
    for reply in filter(None, ask(MLflow(), body.encode())):
        np.testing.assert_array_equal([reply["predictions"]], np.array(json.loads(body)["predictions"], float))


@pytest.mark.parametrize("endpoint", ENDPOINTS, ids=lambda endpoint: endpoint.name)
@settings(max_examples=120)
@given(data=st.data(), tail=st.just(b"") | st.binary(max_size=4), length=st.none() | st.text("-019x", max_size=3))
def test_any_reply_gives_plain_arrays_or_no_answer(ask, endpoint, data, tail, length):
    head = as_json(data.draw(DOCUMENTS[endpoint.name] | JSON))
    for reply in filter(None, ask(endpoint, head + tail, {HEADER_LENGTH: length or str(len(head))})):
        for name, value in reply.items():
            assert name.isprintable() and value.size and value.dtype.kind in "biufU"
            assert value.dtype.kind == "U" or (value < np.inf).all()


DATES = st.sampled_from(["Sat, 02 Jan 2027 10:00:00 GMT", "1 Jan 0001 00:00 +2359", "31 Dec 9999 23:59 -9999"])
HEADERS = st.dictionaries(
    st.sampled_from([b"retry-after", b"date", b"location", b"content-encoding", b"content-type"]),
    st.binary(max_size=12) | DATES.map(str.encode) | st.sampled_from([b"9" * 400, b"gzip", b"//[", b"http://a:b"]),
)


@settings(max_examples=200)
@given(FORMS, st.sampled_from([101, 302, 307, 400, 401, 404, 429, 500, 503, 999]), HEADERS, st.binary(max_size=20))
def test_a_failure_gives_no_answer_whatever_comes_with_it(ask, form, status, headers, junk):
    endpoint, body, _, _ = form
    assert not any(ask(endpoint, junk or body, headers, status))


SIGNATURE = st.fixed_dictionaries(
    {
        "dtype": st.sampled_from(["DT_FLOAT", "DT_UINT8", "DT_STRING", "DT_BOOL"]),
        "tensor_shape": JSON | st.builds(dict, dim=st.lists(st.builds(dict, size=SIZES.map(str) | LEAVES))),
    }
).map(lambda info: {"metadata": {"signature_def": {"signature_def": {"serving_default": {"inputs": {"x": info}}}}}})


@settings(max_examples=200)
@given(JSON | st.fixed_dictionaries({"inputs": TENSORS}) | SIGNATURE)
def test_any_metadata_gives_a_usable_input_or_an_input_error(document):
    for endpoint in (OpenInference(), TFServing()):
        try:
            spec = endpoint.open("/m", lambda path: as_json(document)).input
        except InputError:
            continue
        assert spec is None or np.zeros([size or 1 for size in spec.shape], spec.dtype).size


def test_an_input_with_countless_axes_is_refused():
    metadata = as_json({"inputs": [{"name": "x", "datatype": "FP32", "shape": [1] * 100_000}]})
    with pytest.raises(InputError, match="100000 axes"):
        OpenInference().open("/m", lambda path: metadata)


@pytest.mark.parametrize(
    "predictions",
    [
        b"[" * 100_000 + b"]" * 100_000,
        b"[" * 50 + b"1" + b"]" * 50,
        as_json([["x" * 500_000] + [""] * 100_000]),
        b"[[[1, 2], [3, 4]], [[1], [2]], 3]",
        as_json({f"output {index}": [1] for index in range(1000)}),
    ],
    ids=["deep", "many axes", "padded strings", "ragged", "many outputs"],
)
def test_replies_that_would_blow_up_are_malformed(predictions):
    [encoding] = MLflow().open("/invocations", lambda path: None).encodings
    with pytest.raises(ValueError):
        encoding.decode(Response(b'{"predictions": %s}' % predictions))


FLOOD = """
import contextlib, re
from ptykit.suspects.endpoint import Response
from ptykit.suspects.remote import REPLY_BYTES
from ptykit_endpoints import HuggingFace, MLflow, OpenInference
from ptykit_endpoints.replies import MOST_CONTAINERS, MOST_VALUES

def flood(endpoint, frame, item, count):
    body = frame % ((item + b",") * count + item)
    with contextlib.suppress(ValueError):
        endpoint.open("/m", lambda path: None).encodings[0].decode(Response(body))

flood(MLflow(), b'{"predictions": [%s]}', b"[[0]]", REPLY_BYTES // 6)
flood(MLflow(), b'{"predictions": [%s]}', b"[0.5,0.5,0.5,0.5,0.5,0.5,0.5,0.5]", MOST_CONTAINERS - 9)
flood(OpenInference(), b'{"outputs": [%s]}', b"0", MOST_VALUES - 9)
flood(OpenInference(), b'{"outputs": [{"name": "", "datatype": "", "shape": [%s]}]}', b"-1", MOST_VALUES - 9)
flood(HuggingFace(), b"[%s]", b"0", MOST_VALUES - 9)
flood(HuggingFace(), b"{%s}", b'"":""', 350_000)
print(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
"""


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_the_worst_replies_take_bounded_memory():
    peak = subprocess.run([sys.executable, "-c", FLOOD], capture_output=True, text=True, check=True).stdout
    assert int(peak) < 300 * 1024
