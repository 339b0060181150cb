import base64
import hashlib
import json
import math
import shutil
import ssl
import stat
import warnings
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

import cases
import claimants
import ptykit
import support
from authorities import Authority
from cases import changed, entries_of
from ptykit import InputError, Verdict
from ptykit.marks import derive
from ptykit.significance import log10_p
from ptykit.store import commitments, timestamps
from ptykit.store.key import Key
from servers.mocks import Answer, serve


@pytest.fixture(scope="module")
def case(tmp_path_factory):
    return cases.build(tmp_path_factory.mktemp("case"))


@pytest.fixture
def key(case, home):
    (home / "keys").mkdir(parents=True)
    return shutil.copy(case.unexposed, home / "keys" / "key-1.key")


class TestJudging:
    def test_a_judge_needs_no_keyring_and_gets_none(self, case, cli, home):
        checks = "--commitment", f" {case.commitment.upper()}\n", "--authority", case.authority.root
        run = cli("verify", case.acme, "--evidence", case.file, *checks, "--json")
        result, info = run.json, run.json["evidence"]
        assert (run.code, result["recipients"], result["trigger_hits"], result["key"]) == (0, ["Acme"], 64, None)
        assert result["log10_p"] == pytest.approx(-64 + math.log10(2))
        assert result["log10_level"] == pytest.approx(math.log10(2**-80))
        assert info["log2_forgery_work"] == pytest.approx(64 * math.log2(10) - 1)
        assert info["sha256"] == hashlib.sha256(case.file.read_bytes()).hexdigest()
        assert info["commitment_compared"] and info["timestamp"]["trusted"]
        assert info["timestamp"]["signer"] == "CN=Test authority"
        assert not home.exists()

    def test_without_a_root_the_time_is_the_claimants_word(self, case, cli):
        out = cli("verify", case.acme, "--evidence", case.file).out
        assert "unverified, the claimant's own word" in out and "existed by" not in out
        assert "not who put it there" in out and "2^211 tries" in out and "not compared" in out

    @pytest.mark.parametrize("suspect", ["model", "innocent", "bolt"])
    def test_other_models_and_other_copies_are_not_verified(self, case, suspect):
        result = ptykit.verify(getattr(case, suspect), evidence=case.file)
        assert (result.verdict, result.recipients) == (Verdict.NOT_VERIFIED, ())

    def test_random_answers_and_another_class_count_are_inconclusive(self, case, tmp_path):
        rng = np.random.default_rng(0)
        guesser = support.Answering(lambda batch: rng.integers(0, 10, len(batch)))
        for suspect in guesser, support.save_classifier(tmp_path / "five.onnx", classes=5):
            assert ptykit.verify(suspect, evidence=case.file).verdict is Verdict.INCONCLUSIVE

    def test_a_judge_can_ask_by_hand(self, case, cli, tmp_path, home):
        written = cli("challenge", "--evidence", case.file, "-o", tmp_path / "asked", "--json").json
        answers = support.answers_of(case.acme)(np.stack([Image.open(file) for file in written["files"]]))
        rows = [f"{file},{answer}" for file, answer in zip(written["files"], answers, strict=True)]
        (tmp_path / "answers.csv").write_text("\n".join(["file,answer", *rows]))
        result = ptykit.verify(tmp_path / "answers.csv", evidence=case.file)
        assert (result.verdict, result.trigger_hits, home.exists()) == (Verdict.VERIFIED, 64, False)
        assert cli("challenge", "--evidence", case.file, "--key", case.key, "-o", tmp_path / "other").code == 2

    def test_an_api_is_asked_every_symbol(self, case, tmp_path):
        own = claimants.save(tmp_path / "e", claimants.forged(case.mark))
        assert ptykit.verify(support.Answering(support.answers_of(case.acme), True), evidence=own).trigger_queries == 64
        unnamed = replace(case.mark, copies=(replace(case.mark.copies[0], recipient=""),))
        result = ptykit.verify(knowing(case, unnamed, 64, remote=True), evidence=claimants.save(own, unnamed))
        assert (result.trigger_hits, result.trigger_queries) == (64, 64)

    def test_the_level_is_two_to_the_minus_eighty(self, case):
        least = next(hits for hits in range(65) if log10_p(hits, 64, 10, 2) <= math.log10(2**-80))
        assert ptykit.verify(knowing(case, case.mark, least), evidence=case.file).verdict is Verdict.VERIFIED
        weak = ptykit.verify(knowing(case, case.mark, least - 1), evidence=case.file)
        assert (weak.verdict, weak.recipients, weak.evidence.insufficient) == (Verdict.NOT_VERIFIED, (), True)
        assert weak.log10_p < -20 and "insufficient" in weak.reason

    @pytest.mark.parametrize(
        "option",
        [{"key": "k"}, {"mark": "abcd"}, {"level": 0.01}, {"verifier": "keyed"}, {"data": "d"}, {"class_names": ["a"]}],
    )
    def test_choices_are_refused(self, case, option):
        with pytest.raises(InputError, match=f"leave out --{next(iter(option)).replace('_', '-')}$"):
            ptykit.verify(case.acme, evidence=case.file, **option)

    def test_checks_that_cannot_pass_are_errors(self, case, tmp_path):
        undated = claimants.save(tmp_path / "undated", case.mark)
        for options, message in [
            ({"commitment": "0" * 64}, "not the one given"),
            ({"commitment": "abc"}, "64 hexadecimal"),
            ({"authority": Authority(tmp_path / "impostor").root}, "not signed by an authority in root.pem"),
            ({"authority": case.model}, "holds no certificate"),
            ({"authority": case.authority.root, "evidence": undated}, "has no timestamp"),
            ({"commitment": case.commitment, "evidence": None}, "give it with --evidence"),
            ({"evidence": case.key}, "not a ptykit evidence file"),
            ({"evidence": tmp_path}, "no evidence file"),
        ]:
            with pytest.raises(InputError, match=message):
                ptykit.verify(case.acme, **{"evidence": case.file} | options)


def knowing(case, mark, hits, remote=False):
    """An honest model, except that it gives exactly that many of the secret labels."""
    triggers = mark.queries()[np.array(list(mark.challenge.roles)) == "s"]
    given = (claimants.labels(mark) + (np.arange(len(triggers)) >= hits)) % 10
    table = {image.tobytes(): label for image, label in zip(triggers, given, strict=True)}
    return support.Answering(
        lambda batch: [table.get(image.tobytes(), own) for image, own in zip(batch, case.answer(batch), strict=True)],
        remote,
    )


class TestTimestamps:
    def test_openssl_accepts_the_exported_token(self, case):
        folder = case.authority.folder
        (folder / "token").write_bytes(entries_of(case.file)["timestamp.tsr"])
        (folder / "message").write_text(case.commitment)
        assert b"OK" in case.authority.openssl("ts -verify -data message -in token -CAfile root.pem").stdout

    def test_a_chain_in_any_order_and_a_der_root(self, case, key, tmp_path):
        case.authority.openssl("x509 -in root.pem -outform der -out", tmp_path / "root.cer")
        with case.authority.serving("-chain root.pem") as server:
            assert ptykit.keys.commit(timestamp=server.url, authority=tmp_path / "root.cer").timestamp.trusted
        token = commitments.stored(Key(key))[0].tokens[-1]
        root, signer = (
            ssl.PEM_cert_to_DER_cert((case.authority.folder / n).read_text()) for n in ("root.pem", "signer.pem")
        )
        assert signer + root in token
        for order in signer + root, root + signer:
            assert timestamps.check(
                token.replace(signer + root, order), case.commitment, timestamps.Authority.read(case.authority.root)
            ).trusted

    def test_certificates_inside_a_token_earn_no_trust(self, case, key, tmp_path):
        impostor = Authority(tmp_path / "impostor", "A famous authority")
        for authority, chain, message in [
            (impostor, impostor.root, "not signed by"),
            (case.authority, impostor.folder / "signer.pem", "exactly one certificate"),
        ]:
            shutil.copy(chain, authority.folder / "chain.pem")
            with authority.serving("-chain chain.pem") as server, pytest.raises(InputError, match=message):
                ptykit.keys.commit(timestamp=server.url, authority=case.authority.root)

    def test_the_authority_learns_only_a_hash(self, case, key):
        with case.authority.serving() as server:
            ptykit.keys.commit(timestamp=server.url)
        (call,) = server.calls
        assert hashlib.sha256(case.commitment.encode()).digest() in call.body and len(call.body) < 80

    def test_a_failed_request_loses_nothing(self, case, model, tmp_path):
        ptykit.wrap(model)
        other = Authority(tmp_path / "other")
        with case.authority.serving() as server:
            replayed = timestamps.fetch(server.url, ptykit.keys.commit().commitment, None)
        before = ptykit.keys.show().path.read_bytes()
        for respond, message in [
            (lambda call: None, "could not be reached"),
            (lambda call: Answer(b"", 503), "HTTP 503"),
            (lambda call: Answer(b"<html>Sign in</html>"), "not a well-formed"),
            (lambda call: Answer(b""), "not a well-formed"),
            (lambda call: Answer(bytes(100_000)), "exceeds 64 KiB"),
            (lambda call: Answer(case.authority.reply(b"nonsense")), "refused"),
            (lambda call: Answer(case.opened.commitment.tokens[0]), "another commitment"),
            (lambda call: Answer(replayed), "another request"),
            (lambda call: Answer(other.reply(call.body)), "not signed by"),
        ]:
            with serve(respond) as server, pytest.raises(InputError, match=f"{message}.* is stored"):
                ptykit.keys.commit(timestamp=server.url, authority=case.authority.root)
        with pytest.raises(InputError, match="http:// or https://"):
            ptykit.keys.commit(timestamp="no scheme")
        assert ptykit.keys.show().path.read_bytes() == before

    def test_a_backdated_token_is_never_trusted(self, case, tmp_path):
        (token,) = case.opened.commitment.tokens
        time = timestamps.check(token, case.commitment).time
        year = b"\x18\x0f" + time[:4].encode()
        file = changed(case, tmp_path / "e", timestamp_tsr=token.replace(year, b"\x18\x0f1999", 1))
        stamp = ptykit.verify(case.acme, evidence=file).evidence.timestamp
        assert stamp.time.startswith("1999") and not stamp.trusted
        with pytest.raises(InputError, match="was changed"):
            ptykit.verify(case.acme, evidence=file, authority=case.authority.root)

    def test_no_changed_token_is_trusted_for_another_time_or_signer(self, case):
        (token,), root = case.opened.commitment.tokens, timestamps.Authority.read(case.authority.root)
        genuine, refused = timestamps.check(token, case.commitment, root), 0
        for place in range(len(token)):
            for flip in 1, 0x80:
                damaged = token[:place] + bytes([token[place] ^ flip]) + token[place + 1 :]
                try:
                    with warnings.catch_warnings(action="ignore"):
                        assert timestamps.check(damaged, case.commitment, root) == genuine
                except InputError:
                    refused += 1
        assert refused > 1.8 * len(token)


class TestExport:
    def test_it_opens_one_copy_and_nothing_else(self, case):
        held = b"".join(entries_of(case.file).values())
        secret = bytes.fromhex(json.loads(entries_of(case.key)["key.json"])["secret"])
        (mark,) = Key(case.key).marks()
        acme, bolt = (copy.label_key for copy in mark.copies)
        assert acme.hex().encode() in held and b"Bolt" not in held
        for value in secret, derive(secret, "subkey", mark.challenge.nonce), bolt:
            assert not any(form in held for form in (value, value.hex().encode(), base64.b64encode(value)))
        assert stat.S_IMODE(case.file.stat().st_mode) == 0o600

    def test_later_models_get_a_fresh_key(self, key, model, cli, tmp_path):
        run = cli("keys", "export", "--recipient", " Bolt & Søn", "-o", tmp_path / "e")
        assert run.code == 0 and "backgrounds" in run.out and "fresh key" in run.out
        assert [record.recipient for record in ptykit.keys.show().exports] == ["Bolt & Søn"]
        assert ptykit.wrap(model).key.name == ptykit.wrap(model).key.name == "key-2.key"

    def test_the_key_knows_before_the_file_appears(self, key, tmp_path, monkeypatch):
        def fail(self, entries):
            assert not (tmp_path / "out" / "e").exists()
            raise InputError("the disk is full")

        monkeypatch.setattr("ptykit.store.archive.Archive.add", fail)
        with pytest.raises(InputError, match="disk is full"):
            ptykit.keys.export(tmp_path / "out" / "e", recipient="Acme")
        assert not list((tmp_path / "out").iterdir())

    def test_a_refused_export_exposes_nothing(self, key, model, tmp_path):
        before = key.read_bytes(), model.read_bytes()
        for output, options, message in [
            (key, {"recipient": "Acme"}, "never replaces"),
            (model, {"recipient": "Acme"}, "never replaces"),
            (model / "e", {"recipient": "Acme"}, "cannot write"),
            (tmp_path / "e", {}, "--recipient"),
            (tmp_path / "e", {"recipient": "Nobody"}, "no copy for"),
            (tmp_path / "e", {"recipient": "Acme", "commitment": "0" * 64}, "does not cover"),
        ]:
            with pytest.raises(InputError, match=message):
                ptykit.keys.export(output, **options)
        assert (key.read_bytes(), model.read_bytes()) == before

    def test_it_takes_the_earliest_timestamp_that_covers_the_mark(self, case, key, model, tmp_path):
        (first,), second = ptykit.keys.show().marks, ptykit.wrap(model).mark
        with case.authority.serving() as server:
            later = ptykit.keys.commit(timestamp=server.url).commitment
        old = ptykit.keys.export(tmp_path / "old", mark=first.id, recipient="Acme")
        assert (old.commitment, old.leaves, old.timestamp.time) == (case.commitment, 2, first.timestamp)
        assert ptykit.keys.export(tmp_path / "new", mark=second).commitment == later != case.commitment
        chosen = ptykit.keys.export(tmp_path / "chosen", mark=first.id, recipient="Acme", commitment=later)
        assert ptykit.verify(case.acme, evidence=chosen.file, commitment=later).evidence.leaves == 3

    def test_an_uncommitted_mark_is_committed_on_the_spot(self, model, cli, tmp_path):
        (marked,) = ptykit.wrap(model).files
        assert "no timestamp" in cli("keys", "export", "-o", tmp_path / "e").out
        (stored,) = ptykit.keys.show().commitments
        result = ptykit.verify(marked, evidence=tmp_path / "e", commitment=stored.commitment)
        assert (result.verdict, result.evidence.timestamp, result.recipients) == (Verdict.VERIFIED, None, ())
