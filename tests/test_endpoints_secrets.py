"""Credentials reach the suspect's host and nothing else."""

import base64
import html
import json
import logging
import ssl
import subprocess
import traceback
from urllib.parse import quote

import numpy as np
import pytest

from ptykit.errors import InputError
from ptykit.suspects.address import Address
from ptykit.suspects.remote import connect
from ptykit_endpoints import MLflow, ptykit_endpoints
from servers import mocks
from servers.mocks import Answer, serve, tensors

ENDPOINTS = [kind() for kind in ptykit_endpoints()]
SECRET = 'Zq7/x+"&sWv9k=='
PARTS = ["Zq7", "sWv9k", base64.b64encode(f"me:{SECRET}".encode()).decode()]


@pytest.fixture(autouse=True)
def no_token(monkeypatch):
    monkeypatch.delenv("PTYKIT_TOKEN", raising=False)


@pytest.fixture(params=["token", "password", "query"])
def with_secret(request, monkeypatch):
    """Adds the secret to a URL, or to the environment."""
    escaped = quote(SECRET, safe="")
    if request.param == "token":
        monkeypatch.setenv("PTYKIT_TOKEN", SECRET)
    return {
        "token": lambda url: url,
        "password": lambda url: url.replace("//", f"//me:{escaped}@"),
        "query": lambda url: f"{url}?v=2&k={escaped}",
    }[request.param]


def echo(call):
    forms = [SECRET, quote(SECRET), html.escape(SECRET), json.dumps(SECRET).replace("/", "\\/")]
    return " ".join([call.headers.get("Authorization", ""), call.query, *forms])


def leaks(text):
    return [part for part in PARTS if part in text]


@pytest.mark.parametrize(
    ("token", "userinfo", "header"),
    [
        ("abc", "", "Bearer abc"),
        (" Bearer abc\r\n", "", "Bearer abc"),
        ("", "", None),
        ("abc", "me:p%40ss@", "Basic " + base64.b64encode(b"me:p@ss").decode()),
    ],
)
def test_credentials_reach_the_server(token, userinfo, header, monkeypatch):
    monkeypatch.setenv("PTYKIT_TOKEN", token)
    with serve(mocks.open_inference()) as server:
        url = f"{server.url}/v2/models/m/infer"
        with connect(url.replace("//", f"//{userinfo}") + "?sig=a%2Bb#part", ENDPOINTS) as suspect:
            assert all(suspect.ask(tensors(2)))
    assert suspect.description == url
    assert {(call.headers["Authorization"], call.query) for call in server.calls} == {(header, "sig=a%2Bb")}


@pytest.mark.parametrize("status", [200, 302, 400, 401, 404, 429])
@pytest.mark.parametrize("padding", [0, 280])
def test_an_echo_reaches_no_message_or_log(status, padding, with_secret, caplog):
    def respond(call):
        headers = {"X-Echo": echo(call), "Location": f"/login/{echo(call)}", "Retry-After": "9999"}
        return Answer({"error": "." * padding + echo(call)}, status, headers)

    caplog.set_level(logging.DEBUG)
    with (
        serve(respond) as server,
        pytest.raises(InputError) as caught,
        connect(with_secret(f"{server.url}/invocations"), ENDPOINTS) as suspect,
    ):
        suspect.ask(tensors(1))
    assert leaks(echo(server.calls[0])) and "X-Echo" in caplog.text
    assert not leaks("".join(traceback.format_exception(caught.value)) + caplog.text + suspect.description)


def test_an_echo_reaches_no_reply_or_file(with_secret, home):
    def respond(call):
        if call.method == "GET":
            return Answer({"inputs": [{"name": echo(call), "datatype": "FP32", "shape": [1, 2]}]})
        label = echo(call) if len(server.calls) > 2 else "cat"
        return Answer({"outputs": [{"name": echo(call), "datatype": "BYTES", "shape": [1], "data": [label]}]})

    with serve(respond) as server, connect(with_secret(f"{server.url}/v2/models/m"), ENDPOINTS) as suspect:
        reply, echoed = suspect.ask(tensors(2, (2,)))
        [journal] = home.glob("journals/*")
        assert (list(reply.values()), echoed) == (["cat"], None)
        assert not leaks(f"{reply} {suspect.problem} {suspect.input} {journal} {journal.read_text()}")


def test_an_ordinary_parameter_does_not_garble_labels():
    with (
        serve(lambda call: Answer({"1": 0.9, "2": 0.1})) as server,
        connect(f"{server.url}/predictions/m?version=1", ENDPOINTS) as suspect,
    ):
        assert suspect.ask(tensors(1, (16, 16, 3), "uint8")) == [{"label": "1"}]


@pytest.mark.parametrize("status", [301, 307])
def test_a_redirect_is_not_followed(status, with_secret):
    with serve(mocks.open_inference()) as other:
        target = f"{other.url}/v2/models/m"
        location = target.replace("//", "//you:pw@") + "?signed=xyz"
        with (
            serve(lambda call: Answer(status=status, headers={"Location": location})) as server,
            pytest.raises(InputError, match=f"redirects to '{target}',"),
            connect(with_secret(f"{server.url}/v2/models/m"), ENDPOINTS) as suspect,
        ):
            suspect.ask(tensors(1))
    assert not other.calls


def test_a_local_server_is_not_reached_through_a_proxy(monkeypatch):
    with serve(mocks.mlflow()) as server, serve(mocks.mlflow()) as proxy:
        monkeypatch.setenv("http_proxy", proxy.url)
        monkeypatch.setenv("no_proxy", "")
        with connect(f"{server.url}/invocations", ENDPOINTS) as suspect:
            assert all(suspect.ask(tensors(1)))
    assert not proxy.calls


def test_a_missing_certificate_file_is_named(monkeypatch, tmp_path):
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "gone.pem"))
    with (
        serve(mocks.mlflow()) as server,
        pytest.raises(InputError, match="SSL_CERT_FILE"),
        connect(f"{server.url}/invocations", ENDPOINTS),
    ):
        pass


@pytest.mark.parametrize("path", ["//b.example/x", "http://b.example/x", "@b.example", "/a%20b"])
def test_a_plugin_cannot_name_another_host(path):
    assert Address("https://a.example:8443/m").url(path).netloc == b"a.example:8443"


@pytest.mark.parametrize(
    "url",
    [
        "http://me:Zq7/sWv9k@a.example/invocations",
        "http://me:123?Zq7@a.example/invocations",
        "http://me:Zq7#sWv9k@a.example/invocations",
        "http://a.example:Zq7/invocations",
        "http://a.example:99999/invocations?key=Zq7",
        "ftp://me:Zq7@a.example/invocations",
        "http:///invocations?key=Zq7",
        "http://[::1/invocations?key=Zq7",
        "http://xn--/invocations?key=Zq7",
    ],
)
def test_a_malformed_url_is_refused_without_being_quoted(url):
    with pytest.raises(InputError, match="the URL") as caught:
        Address(url)
    assert not leaks("".join(traceback.format_exception(caught.value)))


@pytest.mark.parametrize("token", ["Zq7\nX-Other: sWv9k", "Zq7é"])
def test_a_token_that_is_no_header_value_is_refused_without_being_quoted(token, monkeypatch):
    monkeypatch.setenv("PTYKIT_TOKEN", token)
    with pytest.raises(InputError, match="PTYKIT_TOKEN") as caught:
        Address("http://a.example/invocations")
    assert not leaks(str(caught.value))


@pytest.mark.parametrize(("address", "is_trusted"), [("127.0.0.1", True), ("127.0.0.1", False), ("127.0.0.2", True)])
def test_https_sends_nothing_until_the_certificate_checks_out(address, is_trusted, tmp_path, monkeypatch):
    """`address` is the one that the certificate names."""
    request = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=mock -keyout key -out pem"
    subprocess.run([*request.split(), "-addext", f"subjectAltName=IP:{address}"], cwd=tmp_path, check=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(tmp_path / "pem", tmp_path / "key")
    if is_trusted:
        monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "pem"))
    batch = tensors(20)
    with serve(mocks.mlflow(), tls) as server, connect(f"{server.url}/invocations", [MLflow()]) as suspect:
        if is_trusted and address == "127.0.0.1":
            assert np.array_equal([reply["scores"] for reply in suspect.ask(batch)], mocks.scores(batch))
        else:
            with pytest.raises(InputError, match=r"CERTIFICATE_VERIFY_FAILED.*SSL_CERT_FILE"):
                suspect.ask(batch)
            assert not server.calls
