"""Servers that are busy, slow, broken or gone, and runs that are resumed."""

import itertools
import json
import os
import socket
import threading
import time
from contextlib import contextmanager

import numpy as np
import pytest

from ptykit.errors import InputError
from ptykit.suspects import journal
from ptykit.suspects.endpoint import RejectedInput
from ptykit.suspects.remote import connect
from ptykit_endpoints import MLflow, OpenInference
from servers import mocks
from servers.mocks import Answer, error, scores, serve, tensors

HEALTHY = mocks.mlflow()
BATCH = tensors(40)


@pytest.fixture(autouse=True)
def pauses(monkeypatch):
    """The pauses between retries, noted and skipped."""
    noted = []
    monkeypatch.setattr(time, "sleep", noted.append)
    return noted


@contextmanager
def api(respond, **options):
    with serve(respond) as server, connect(f"{server.url}/invocations", [MLflow()], **options) as suspect:
        yield suspect, server.calls


def rows(call):
    return np.array(json.loads(call.body)["inputs"], np.float32)


def holds(call, query):
    return any(np.array_equal(row, query) for row in rows(call))


def scripted(*answers, then=HEALTHY):
    """Gives these answers in turn, where `...` is a healthy one."""
    script = iter(answers)

    def respond(call):
        answer = next(script, then)
        return HEALTHY(call) if answer is ... else answer(call) if callable(answer) else answer

    return respond


def unanswered(replies, batch=BATCH):
    """The rows without a reply, having checked that every other reply is right."""
    for reply, expected in zip(replies, scores(batch), strict=True):
        assert reply is None or np.array_equal(reply["scores"], expected)
    return [row for row, reply in enumerate(replies) if reply is None]


@pytest.mark.parametrize("status", [429, 503])
@pytest.mark.parametrize(
    ("headers", "pause"),
    [
        ({"retry_after": "7"}, 7),
        ({"retry_after": "Wed, 21 Oct 2015 07:28:09 GMT", "date": "Wed, 21 Oct 2015 07:28:00 GMT"}, 9),
        ({"retry_after": "Wed, 21 Oct 2015 07:28:09 GMT"}, 0.5),
        ({"retry_after": "nan"}, 0.5),
        ({"retry_after": "-3"}, 0.5),
        ({}, 0.5),
    ],
)
def test_retry_after_is_obeyed(status, headers, pause, pauses):
    with api(scripted(..., error(status, "busy", **headers))) as (suspect, _):
        assert unanswered(suspect.ask(BATCH)) == []
    assert pauses == [pause]


@pytest.mark.parametrize(("asked", "waited"), [("86400", []), ("9" * 30, []), ("50", [50, 50])])
def test_waiting_is_bounded_and_the_server_is_then_left_alone(asked, waited, pauses):
    with api(scripted(..., then=error(429, "quota", retry_after=asked))) as (suspect, calls):
        assert unanswered(suspect.ask(BATCH)) == list(range(1, 40))
        assert "run the command again" in suspect.problem
    assert (pauses, len(calls)) == (waited, 2 + len(waited))


@pytest.mark.parametrize("fault", [None, error(500, "oops"), error(502, "bad gateway"), Answer(b"<html>")])
def test_a_passing_fault_loses_nothing(fault):
    with api(scripted(..., fault)) as (suspect, _):
        assert unanswered(suspect.ask(BATCH)) == []


@pytest.mark.parametrize(
    ("fault", "most_calls"), [(None, 15), (error(503, "down"), 15), (error(500, "oops"), 60), (error(401, "no"), 30)]
)
def test_a_dead_api_is_given_up(fault, most_calls, pauses):
    batch = tensors(200)
    with api(scripted(..., then=fault)) as (suspect, calls):
        replies = [reply for part in np.split(batch, 20) for reply in suspect.ask(part)]
    assert unanswered(replies, batch) == list(range(1, 200))
    assert suspect.missing == 199
    assert len(calls) <= 1 + most_calls
    assert sum(pauses) < 30


def hang(call):
    threading.Event().wait(30)


def drip(call):
    return Answer(b" " for _ in itertools.count() if not threading.Event().wait(0.02))


@pytest.mark.parametrize("fault", [hang, drip])
def test_a_request_that_never_ends_is_cut_off(fault):
    with api(fault, seconds=0.3) as (suspect, _), pytest.raises(InputError, match=r"did not answer within 0\.3 s"):
        suspect.ask(BATCH)


def test_a_batch_that_times_out_is_split():
    with api(lambda call: hang(call) if len(rows(call)) > 1 else HEALTHY(call), seconds=1.5) as (suspect, _):
        assert unanswered(suspect.ask(BATCH[:3]), BATCH[:3]) == []


@pytest.mark.parametrize("status", [400, 413, 500])
@pytest.mark.parametrize(("limit", "settled"), [(1, 1), (5, 4)])
def test_a_batch_limit_is_found_and_remembered(status, limit, settled):
    with api(lambda call: error(status, "too many") if len(rows(call)) > limit else HEALTHY(call)) as (suspect, calls):
        assert unanswered(suspect.ask(BATCH)) == []
        calls.clear()
        assert unanswered(suspect.ask(BATCH)) == []
    assert [len(rows(call)) for call in calls] == [settled] * (40 // settled)


def test_a_server_that_hangs_up_on_batches_is_asked_one_by_one():
    with api(lambda call: None if len(rows(call)) > 1 else HEALTHY(call)) as (suspect, _):
        assert unanswered(suspect.ask(BATCH)) == []


def test_a_server_that_answers_one_row_of_many_is_asked_one_by_one():
    with api(lambda call: Answer({"predictions": {"scores": scores(rows(call))[:1].tolist()}})) as (suspect, _):
        assert unanswered(suspect.ask(BATCH)) == []


def edited(edit):
    return lambda call: Answer({"predictions": {"scores": edit(scores(rows(call)).tolist())}})


@pytest.mark.parametrize(
    "fault",
    [
        lambda call: error(400, "no"),
        lambda call: error(403, "blocked"),
        lambda call: Answer(b'{"predictions": [[0.1, '),
        lambda call: Answer(b"\xff\xfe"),
        lambda call: Answer({"predictions": {}}),
        lambda call: Answer(itertools.repeat(b" " * 2**16)),
        edited(lambda found: found[1:]),
        edited(lambda found: found + found),
        edited(lambda found: [[] for _ in found]),
        edited(lambda found: [[*row[1:], "x"] for row in found]),
    ],
    ids=["400", "403", "cut", "binary", "empty", "endless", "fewer", "more", "no scores", "mixed"],
)
def test_one_bad_query_spoils_no_other(fault):
    with api(lambda call: fault(call) if holds(call, BATCH[7]) else HEALTHY(call)) as (suspect, calls):
        assert unanswered(suspect.ask(BATCH)) == [7]
    assert suspect.problem.startswith(suspect.description)
    assert len(rows(calls[-2])) == 16


@pytest.mark.parametrize("value", [float("nan"), None, float("inf")])
def test_a_nan_row_is_no_answer(value):
    with api(scripted(..., edited(lambda found: [[value, *found[0][1:]], *found[1:]]))) as (suspect, _):
        assert unanswered(suspect.ask(BATCH)) == [1]
    assert "NaN" in suspect.problem


def test_minus_infinity_is_a_score():
    with api(edited(lambda found: [[float("-inf"), 0.0]])) as (suspect, _):
        assert suspect.ask(BATCH[:1])[0]["scores"].tolist() == [-np.inf, 0]


@pytest.mark.parametrize(
    ("answer", "message"),
    [
        (error(401, "who?"), "set PTYKIT_TOKEN"),
        (error(404, "no such\nmodel \x1b[2J"), "check the URL"),
        (error(400, "Request for unknown model"), "check the URL"),
        (error(503, "loading"), "again later"),
        (Answer({"predictions": [[0] * 300_000]}), "too large"),
        (Answer(b"<html>\n<p>Sign in</p>"), "--protocol"),
        (Answer(b"\n\x1b" * 10_000, 405), "check the URL"),
    ],
)
def test_a_bad_start_is_one_line(answer, message):
    with api(lambda call: answer) as (suspect, calls), pytest.raises(InputError, match=message) as caught:
        suspect.ask(BATCH)
    assert not isinstance(caught.value, RejectedInput)
    assert str(caught.value).isprintable() and len(str(caught.value)) < 500
    assert {len(rows(call)) for call in calls} == {1}


@pytest.mark.parametrize("path", ["/invocations", "/v2/models/m/infer"])
def test_an_unreachable_server_is_reported_without_retries(path, pauses):
    with socket.socket() as not_listening:
        not_listening.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{not_listening.getsockname()[1]}{path}"
        with pytest.raises(InputError, match="cannot be reached"), connect(url, [MLflow(), OpenInference()]) as suspect:
            suspect.ask(BATCH)
    assert pauses == []


def journals(home):
    return list(home.glob("journals/*"))


def interrupt_after(url, count):
    with pytest.raises(KeyboardInterrupt), connect(url, [MLflow()]) as suspect:
        suspect.ask(BATCH[:count])
        raise KeyboardInterrupt


def asked_by_a_rerun(server, url, endpoint=None):
    server.calls.clear()
    with connect(url, [endpoint or MLflow()]) as suspect:
        assert unanswered(suspect.ask(BATCH)) == []
    asked = sum(len(rows(call)) for call in server.calls)
    assert suspect.resumed == len(BATCH) - asked
    return asked


def test_an_interrupted_run_resumes_and_a_finished_one_starts_afresh(home):
    with serve(HEALTHY) as server:
        url = f"{server.url}/invocations"
        interrupt_after(url, 25)
        [path] = journals(home)
        assert os.name != "posix" or (path.stat().st_mode & 0o777, home.stat().st_mode & 0o777) == (0o600, 0o700)
        assert {tuple(json.loads(line)) for line in path.read_text().split("\n")[1:]} == {("time", "query", "outputs")}
        assert str(BATCH[0].item(0)) not in path.read_text()
        assert asked_by_a_rerun(server, url) == 15
        assert journals(home) == []
        assert asked_by_a_rerun(server, url) == 40


def test_a_rerun_asks_only_for_the_missing_answers():
    refused = [BATCH[7]]

    def respond(call):
        return error(400, "no") if any(holds(call, query) for query in refused) else HEALTHY(call)

    with serve(respond) as server:
        url = f"{server.url}/invocations"
        for _ in range(2):
            with connect(url, [MLflow()]) as suspect:
                assert unanswered(suspect.ask(BATCH)) == [7]
        refused.clear()
        assert asked_by_a_rerun(server, url) == 1


def test_a_journal_cut_short_loses_one_answer(home):
    with serve(HEALTHY) as server:
        url = f"{server.url}/invocations"
        interrupt_after(url, 10)
        [path] = journals(home)
        path.write_bytes(path.read_bytes()[:-20])
        interrupt_after(url, 20)
        assert asked_by_a_rerun(server, url) == 20


def test_answers_expire_even_in_a_journal_that_is_still_written_to(monkeypatch):
    now = time.time()
    with serve(HEALTHY) as server:
        url = f"{server.url}/invocations"
        for age, count in [(1.1, 10), (0.5, 15)]:
            with monkeypatch.context() as patch:
                patch.setattr(time, "time", lambda age=age: now - age * journal.LIFETIME)
                interrupt_after(url, count)
        assert asked_by_a_rerun(server, url) == 35


def test_expired_journals_of_other_urls_are_deleted(home):
    with serve(HEALTHY) as server:
        interrupt_after(f"{server.url}/invocations?v=1", 10)
        [path] = journals(home)
        os.utime(path, (0, time.time() - journal.LIFETIME - 60))
        asked_by_a_rerun(server, f"{server.url}/invocations")
    assert journals(home) == []


def test_answers_never_pass_to_another_url_account_or_option(monkeypatch):
    with serve(HEALTHY) as server, serve(HEALTHY) as other:
        url = f"{server.url}/invocations"
        interrupt_after(url, 25)
        assert asked_by_a_rerun(other, f"{other.url}/invocations") == 40
        assert asked_by_a_rerun(server, f"{url}?model=2") == 40
        assert asked_by_a_rerun(server, url, MLflow(output="scores")) == 40
        with monkeypatch.context() as patch:
            patch.setenv("PTYKIT_TOKEN", "another-account")
            assert asked_by_a_rerun(server, url) == 40
        assert asked_by_a_rerun(server, url) == 15
