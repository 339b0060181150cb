import base64
import hashlib
import io
import os
import re
import shlex
import shutil
import stat
import subprocess
from dataclasses import replace
from html.parser import HTMLParser

import numpy as np
import pytest
from PIL import Image

import cases
import claimants
import ptykit
import support
from ptykit import InputError
from ptykit.report import odds
from ptykit.store.key import Key

CHROMIUM = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.attributes, self.pieces = set(), set(), []
        self.feed(html)
        self.text = " ".join("".join(self.pieces).split())

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.attributes |= {name for name, _ in attributes}

    def handle_data(self, data):
        self.pieces.append(data)


@pytest.fixture(scope="module")
def case(tmp_path_factory):
    return cases.build(tmp_path_factory.mktemp("case"))


@pytest.fixture
def report(tmp_path):
    def write(suspect, **options):
        ptykit.verify(suspect, report=tmp_path / "report.html", **options)
        return (tmp_path / "report.html").read_text("utf-8")

    return write


def test_a_verified_claim_has_all_that_a_reader_needs(case, report):
    text = Page(report(case.acme, evidence=case.file, commitment=case.commitment, authority=case.authority.root)).text
    for file in case.acme, case.model, case.file:
        assert hashlib.sha256(file.read_bytes()).hexdigest() in text
    for words in "Verified", "made for: Acme.", "64 of 64 triggers", "about 6.4", "63 zeros", "not who put it there":
        assert words in text
    assert case.commitment in text and "The mark existed by" in text


def test_its_command_reruns_the_claim(case, report, cli, monkeypatch, tmp_path):
    html = report(case.acme, evidence=case.file, commitment=case.commitment, authority=case.authority.root)
    for file, name in (case.acme, case.acme.name), (case.file, case.file.name), (case.authority.root, "ROOT.pem"):
        shutil.copy(file, tmp_path / name)
    monkeypatch.chdir(tmp_path)
    run = cli(*shlex.split(Page(re.search("<pre>.*</pre>", html)[0]).text)[1:], "--json")
    assert run.code == 0 and run.json["evidence"]["timestamp"]["trusted"]


def test_an_unchecked_time_is_not_presented_as_proven(case, report):
    text = Page(report(case.acme, evidence=case.file)).text
    assert "Unverified: the claimant's own word" in text and "existed by" not in text


def test_other_verdicts_accuse_nobody(case, report, tmp_path):
    for suspect, verdict in [
        (case.innocent, "Not verified"),
        (support.Answering(lambda batch: [None] * len(batch)), "Inconclusive"),
        (support.save_classifier(tmp_path / "five.onnx", classes=5), "Inconclusive"),
    ]:
        for source in {"evidence": case.file}, {"key": case.key}:
            html = report(suspect, **source)
            assert f'id="verdict">{verdict}<' in html
            assert "The suspect carries" not in html and "answers match the cop" not in html


def test_it_holds_no_trigger_secret_path_or_link(case, report, home, tmp_path):
    (home / "keys").mkdir(parents=True)
    shutil.copy(case.key, home / "keys" / "key-1.key")
    (home / "keys" / "broken.key").write_text("a note will name this file")
    (mark,) = Key(case.key).marks()
    for html in report(case.acme), report(case.acme, evidence=case.file, authority=case.authority.root):
        page = Page(html)
        assert not page.tags & {"img", "script", "link", "a", "iframe"} and not page.attributes & {"src", "href"}
        for hidden in str(tmp_path.parent), "broken.key", "Bolt", "url(", *(c.label_key.hex() for c in mark.copies):
            assert hidden not in html
        assert len(html) < 12_000


def test_triggers_appear_when_asked_for(case, cli, tmp_path):
    path = tmp_path / "new" / "report.html"
    assert cli("verify", case.acme, "--key", case.key, "--report", path, "--show-triggers").code == 0
    (data,) = re.findall('src="data:image/png;base64,([^"]*)"', path.read_text("utf-8"))
    trigger = Image.fromarray(case.mark.queries()[case.mark.challenge.roles.index("s")]).resize((160, 160))
    assert np.array_equal(Image.open(io.BytesIO(base64.b64decode(data))).crop((16, 36, 176, 196)), trigger)
    assert stat.S_IMODE(path.stat().st_mode) == 0o600


def test_a_bad_destination_is_refused_before_any_query(case, tmp_path):
    file = shutil.copy(case.file, tmp_path / "evidence.html")
    never = support.Answering(lambda batch: pytest.fail("a query was spent"))
    for options in {"report": case.key}, {"report": file}, {"report": file / "r.html"}, {"show_triggers": True}:
        with pytest.raises(InputError, match="--report"):
            ptykit.verify(never, evidence=file, **options)
    assert file.read_bytes() == case.file.read_bytes()


@pytest.mark.parametrize(
    ("p", "words"),
    [
        (0.1, "10 times"),
        (0.03, "30 times"),
        (1e-6, "1 million times"),
        (1.1e-6, "900 thousand times"),
        (2**-80, "10²⁴ times (1 followed by 24 zeros)"),
    ],
)
def test_odds_are_rounded_down(p, words):
    assert odds(np.log10(p)) == words


def test_a_strangers_names_cannot_reorder_the_page(case, report, tmp_path):
    mark = replace(case.mark, copies=(replace(case.mark.copies[0], recipient="a\u2069\u202eb\x1b"),))
    file = claimants.save(tmp_path / os.fsdecode(b"caf\xe9"), mark)
    html = report(case.innocent, evidence=file)
    assert "a\ufffd\ufffdb\ufffd" in html and "caf\ufffd" in html


@pytest.mark.skipif(CHROMIUM is None, reason="there is no Chromium on PATH")
def test_markup_in_names_stays_text_in_a_browser(tmp_path):
    recipient = '</bdi><script>document.title="ran"</script>{{ 7*7 }} &amp;'
    original, suspect, file = "<img src=x onerror=alert(1)>.onnx", "<iframe>'\"<!--.onnx", "<textarea>&lt;.evidence"
    model = support.save_classifier(tmp_path / original)
    ptykit.wrap(model, recipients=[recipient], output=tmp_path / suspect)
    ptykit.keys.export(tmp_path / file)
    ptykit.verify(tmp_path / suspect, evidence=tmp_path / file, report=tmp_path / "report.html")

    flags = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking --disable-sync"
    flags += " --disable-component-update --dump-dom" + " --no-sandbox" * (os.geteuid() == 0)
    command = [CHROMIUM, *flags.split(), f"--user-data-dir={tmp_path / 'profile'}", (tmp_path / "report.html").as_uri()]
    page = Page(subprocess.run(command, capture_output=True, check=True, text=True, timeout=120).stdout)
    assert {recipient, original, suspect, file, "Watermark report: Verified"} <= set(page.pieces)
    assert "footer" in page.tags and not page.tags & {"script", "img", "iframe", "textarea"}
