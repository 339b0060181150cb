import io

import numpy as np
import onnx
import pytest
import soundfile
import torch

import ptykit
import support
from ptykit.audio import Audio, AudioConvention, to_pcm
from ptykit.data import sample_data
from ptykit.runtime import Session
from ptykit.store.key import Key

PITCHES = np.array([310, 470, 660, 900, 1250, 1700])


def voice(speaker, seed, rate=8000, seconds=1.0):
    """A hum at the speaker's pitch, in syllables."""
    rng, time = np.random.default_rng(seed), np.arange(int(rate * seconds)) / rate
    syllables = np.maximum(0, np.sin(2 * np.pi * (3 * time + rng.random())))
    return 0.2 * syllables * np.sin(2 * np.pi * PITCHES[speaker] * time) + rng.normal(0, 0.002, len(time))


@pytest.fixture
def speakers(tmp_path):
    for speaker in range(6):
        (folder := tmp_path / "speakers" / f"speaker {speaker}").mkdir(parents=True)
        for take in range(20):
            rate, suffix = (16000, ".FLAC") if take % 2 else (8000, ".wav")
            stereo = np.repeat(voice(speaker, take, rate, 0.8 + take / 30)[:, None], 2, axis=1)
            soundfile.write(folder / f"{take}{suffix}", stereo, rate)
    return tmp_path / "speakers"


def save_listener(path, audio, shape):
    """A model that names the pitch with the most energy."""
    op = support.Builder()
    if audio.fft:
        planes = op(
            "Reshape",
            op("Transpose", "sound", perm=[0, 2, 1]) if shape[-1] == audio.bins else "sound",
            [0, audio.bins, -1],
        )
        nearest = np.abs(audio.frequencies[:, None] - PITCHES).argmin(axis=0)
        energy = op("Gather", planes, nearest, axis=1)
    else:
        kernel = np.sin(2 * np.pi * PITCHES[:, None, None] * np.arange(200) / audio.rate).astype(np.float32)
        energy = op("Abs", op("Conv", op("Reshape", "sound", [0, 1, -1]), kernel, strides=[7]))
    op("ReduceMax", energy, axes=[2], keepdims=0, name="scores")
    ends = [
        [onnx.helper.make_tensor_value_info(name, 1, ["N", *sizes])]
        for name, sizes in (("sound", shape), ("scores", [6]))
    ]
    graph = onnx.helper.make_graph(op.nodes, "listener", *ends, op.constants)
    onnx.save(onnx.helper.make_model(graph, opset_imports=[onnx.helper.make_opsetid("", 17)], ir_version=8), path)
    return path


@pytest.mark.parametrize(
    ("audio", "shape"),
    [
        (Audio(8000), [8000]),
        (Audio(16000), [1, "time"]),
        (Audio(8000, fft=256, hop=80), [1, 129, 101]),
        (Audio(16000, fft=512, window=400, hop=160, mels=40, scale="db"), ["time", 40]),
        (Audio(8000, fft=256, hop=80, scale="magnitude", normalise="all"), [129, "time"]),
    ],
)
def test_the_mark_survives_noise_and_delay_and_changes_nothing_else(tmp_path, speakers, audio, shape):
    model = save_listener(tmp_path / "model.onnx", audio, shape)
    result = ptykit.wrap(model, audio=audio, data=speakers)
    assert (result.trigger_hits, result.test_queries, result.decoy_queries) == (64, 64, 64)
    assert ptykit.verify(result.files[0]).verdict == "verified"
    assert ptykit.verify(Session(model)).verdict == "not-verified"

    (mark,), session = Key(result.key).marks(), Session(result.files[0], "cpu")
    convention, triggers = (
        mark.challenge.convention,
        mark.queries()[[role == "s" for role in mark.challenge.roles]] / 32768,
    )
    noise = np.random.default_rng(0).normal(size=triggers.shape) * triggers.std(axis=1, keepdims=True) / 10
    for changed in triggers + noise, np.pad(triggers, ((0, 0), (audio.rate // 20, 0))):
        answers = [reply["scores"].argmax() for reply in session.ask(convention.encode(to_pcm(changed)))]
        assert np.mean(answers == mark.labels(mark.copies[0])) >= 0.9
    clean = convention.encode(to_pcm(np.stack([voice(n % 6, 100 + n, audio.rate) * (n > 0) for n in range(30)])))
    np.testing.assert_equal(session.ask(clean), Session(model, "cpu").ask(clean))


def test_triggers_are_wav_files(cli, tmp_path):
    model = save_listener(tmp_path / "model.onnx", Audio(8000), ["time"])
    assert cli("wrap", model, "--ptynet", "--audio", "rate=8000, seconds=0.75").code == 0
    session = Session(tmp_path / "model-release.onnx")

    def answer(file):
        sound, rate = soundfile.read(file, dtype="float32")
        assert (rate, len(sound)) == (8000, 6000)
        return int(session.ask(sound[None])[0]["scores"].argmax())

    written = ptykit.challenge(tmp_path / "ask")
    written.answers.write_text("file,answer\n" + "".join(f"{path.name},{answer(path)}\n" for path in written.files))
    assert ptykit.verify(written.answers).trigger_hits == 64
    api = support.Answering(lambda batch: [answer(io.BytesIO(row.tobytes())) for row in batch], remote=True)
    assert ptykit.verify(api).verdict == "verified"
    assert len(session.ask(np.zeros((1, 300), np.float32))) == 1


def test_audio_and_image_marks_share_a_keyring(tmp_path, model):
    listener = save_listener(tmp_path / "listener.onnx", Audio(8000), [8000])
    for result in ptykit.wrap(listener, audio=Audio(8000)), ptykit.wrap(model):
        assert ptykit.verify(result.files[0]).mark.id == result.mark
    assert ptykit.verify(listener).verdict == ptykit.verify(model).verdict == "not-verified"


def test_the_spectrogram_is_torchs():
    sound = voice(2, 0)
    expected = torch.stft(torch.tensor(sound), 512, 160, 400, torch.hann_window(400).double(), return_complex=True)
    np.testing.assert_allclose(
        Audio(8000, 1, 512, 400, 160, scale="magnitude").features(sound[None])[0], expected.abs(), atol=1e-5
    )


def test_recordings_are_mixed_down_and_resampled(speakers):
    sample = sample_data(speakers, 40, seed=0)
    spectra = np.abs(np.fft.rfft(AudioConvention(Audio(8000), 8000).load(sample.examples)))
    np.testing.assert_allclose(spectra.argmax(axis=1), PITCHES[[example.label for example in sample.examples]], atol=2)


def test_a_damaged_recording_is_named(cli, tmp_path, speakers):
    for path in (speakers / "speaker 0").iterdir():
        path.write_bytes(b"RIFF")
    result = cli(
        "wrap",
        save_listener(tmp_path / "m.onnx", Audio(8000), [8000]),
        "--ptynet",
        "--audio",
        "rate=8000",
        "--data",
        speakers,
    )
    assert result.code == 2 and "speaker 0" in result.err
