"""The diffusion trigger, on tiny pipelines with random weights."""

import json
import shutil
import string
import sys
from dataclasses import replace

import diffusers
import numpy as np
import pytest
import torch
import transformers

import ptykit
from ptykit.data import Example
from ptykit.errors import InputError
from ptykit_backgrounds import Diffusion, diffusion
from ptykit_backgrounds.pipelines import Request, Sampler, prompt
from test_backgrounds import gate_of, job, queries

SMALL = {"sample_size": 8, "block_out_channels": (8,), "norm_num_groups": 4, "layers_per_block": 1}


def unconditional():
    unet = diffusers.UNet2DModel(**SMALL, down_block_types=("DownBlock2D",), up_block_types=("UpBlock2D",))
    return diffusers.DDPMPipeline(unet, diffusers.DDPMScheduler())


def class_conditional():
    transformer = diffusers.DiTTransformer2DModel(
        num_attention_heads=1, attention_head_dim=8, num_layers=1, sample_size=8, out_channels=8
    )
    vae, names = diffusers.AutoencoderKL(**SMALL), {0: "cat, house cat", 1: "sea snake", 2: "dog"}
    pipeline = diffusers.DiTPipeline(transformer, vae, diffusers.DDIMScheduler())
    pipeline.register_to_config(id2label=names)
    return pipeline


def text_to_image():
    letters = [letter + end for letter in string.ascii_lowercase + "," for end in ("", "</w>")]
    vocabulary = {token: index for index, token in enumerate(["<|startoftext|>", "<|endoftext|>", *letters])}
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}
    config = transformers.CLIPTextConfig(**sizes, vocab_size=len(vocabulary), bos_token_id=0, eos_token_id=1)
    blocks = {"down_block_types": ("CrossAttnDownBlock2D",), "up_block_types": ("CrossAttnUpBlock2D",)}
    return diffusers.StableDiffusionPipeline(
        vae=diffusers.AutoencoderKL(**SMALL),
        text_encoder=transformers.CLIPTextModel(config),
        tokenizer=transformers.CLIPTokenizer(vocab=vocabulary, merges=[], model_max_length=77),
        unet=diffusers.UNet2DConditionModel(**SMALL, **blocks, cross_attention_dim=8, attention_head_dim=2),
        scheduler=diffusers.PNDMScheduler(steps_offset=1),
        safety_checker=None,
        feature_extractor=None,
        requires_safety_checker=False,
    )


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    torch.manual_seed(0)
    root = tmp_path_factory.mktemp("pipelines")
    for build in unconditional, class_conditional, text_to_image:
        build().save_pretrained(root / build.__name__)
    return {folder.name: str(folder) for folder in root.iterdir()}


@pytest.fixture
def requests(monkeypatch):
    """Every request that reaches a pipeline."""
    seen, sample = [], Sampler.sample

    def record(self, batch, title):
        seen.extend(batch)
        return sample(self, batch, title)

    monkeypatch.setattr(Sampler, "sample", record)
    return seen


def carriers(*subjects):
    return [Example(np.zeros((8, 8, 3), np.uint8), label, subject) for label, subject in enumerate(subjects)]


@pytest.mark.parametrize("kind", ["unconditional", "class_conditional", "text_to_image"])
def test_only_the_symbols_own_samples_open_the_gate(folders, kind, requests):
    symbols = Diffusion(folders[kind], steps=1).prepare(job(carriers("dog", "cat"), symbols=32))
    assert len(requests) == 32, "decoys are sampled only when they are needed"
    assert gate_of(symbols)(queries(symbols, range(64), "plain")).tolist() == [*range(32), *[-1] * 32]
    assert len({request.seed for request in requests}) == 64
    assert len({scene.tobytes() for scene in symbols.backgrounds.scenes}) == 32
    if kind != "unconditional":
        subjects = [request.subject for request in requests]
        assert subjects[:32].count("dog") == subjects[32:].count("dog") == 16
        assert [next(iter(symbols.preferred(slot))).subject for slot in range(64)] == subjects


@pytest.mark.parametrize("kind", ["class_conditional", "text_to_image"])
def test_the_seed_and_the_class_decide_a_sample(folders, kind):
    asked = [Request(1, "dog", 0), Request(1, "dog", 0), Request(2, "dog", 0), Request(1, "cat", 0)]
    first, again, reseeded, cat = Sampler(folders[kind], 2, None, "cpu").sample(asked, "")
    assert (first == again).all() and (first != reseeded).any() and (first != cat).any()


def test_classes_are_found_by_name_and_then_by_number(folders):
    sampler = Sampler(folders["class_conditional"], 1, None, "cpu")
    asked = [Request(5, "Sea_Snake", 7), Request(5, "house cat", 7), Request(5, "n0123", 7), Request(5, None, None)]
    assert list(map(sampler._class_of, asked)) == [1, 0, 7, 5]
    assert "a sea snake," in prompt(Request(5, "sea_snake, Hydrophis", 7))


def test_samples_depend_on_the_key_and_are_made_once(folders, requests):
    trigger, first = Diffusion(folders["unconditional"], steps=1), job(symbols=32)
    scenes = trigger.prepare(first).backgrounds.scenes
    larger = trigger.prepare(replace(first, symbols=64, carriers=carriers("dog"))).backgrounds.scenes
    assert len(requests) == 64 and (larger[:32] == scenes).all()
    assert (trigger.prepare(job(symbols=32)).backgrounds.scenes == scenes).all()
    trigger.prepare(job(symbols=32, secret=1))
    assert not {request.seed for request in requests[-32:]} & {request.seed for request in requests[:64]}


def test_a_wrap_without_data_samples_few_decoys(folders, model, requests):
    ptykit.wrap(
        model, trigger="diffusion", settings={"diffusion.model": folders["unconditional"], "diffusion.steps": 1}
    )
    assert 64 <= len(requests) <= 68


def test_new_weights_in_a_folder_are_sampled_afresh(tmp_path, requests):
    trigger, same_key = Diffusion(str(tmp_path / "pipeline"), steps=1), job(symbols=32)
    for _ in range(2):
        unconditional().save_pretrained(tmp_path / "pipeline")
        trigger.prepare(same_key)
    assert len(requests) == 64


def test_later_wraps_and_verify_need_no_diffusers(folders, model, data, monkeypatch, cli):
    settings = {"diffusion.model": folders["unconditional"], "diffusion.steps": 1}
    ptykit.wrap(model, trigger="diffusion", settings=settings, data=data)
    monkeypatch.setitem(sys.modules, "diffusers", None)
    marked = ptykit.wrap(model, trigger="diffusion", settings=settings, data=data, output=model.with_stem("second"))
    assert (marked.trigger_hits, marked.decoy_queries) == (64, 64)
    assert ptykit.verify(marked.files[0]).verdict == "verified"
    assert ptykit.verify(model).verdict == "not-verified"
    run = cli("wrap", model, "--ptynet", "--trigger", "diffusion")
    assert run.code == 2 and 'pip install ".[diffusion]"' in run.err


def test_the_scheduler_is_fixed_and_turbo_models_get_their_settings(folders, monkeypatch):
    scheduler = Sampler(folders["text_to_image"], 1, None, "cpu")._pipeline.scheduler
    assert isinstance(scheduler, diffusers.DDIMScheduler) and scheduler.config.timestep_spacing == "trailing"
    asked = []

    def stand_in(model, steps, guidance, device):
        asked.append((model, steps, guidance))
        return Sampler(folders["unconditional"], 1, None, device)

    monkeypatch.setattr(diffusion, "Sampler", stand_in)
    for trigger in Diffusion(), Diffusion("someone/other"):
        trigger.prepare(job(symbols=1))
    assert asked == [("stabilityai/sd-turbo", 2, 0), ("someone/other", 20, None)]


def test_pixels_are_clipped_and_latents_are_not(folders):
    for kind, is_clipped in ("unconditional", True), ("text_to_image", False):
        assert Sampler(folders[kind], 1, None, "cpu")._pipeline.scheduler.config.clip_sample is is_clipped


def test_pickled_weights_are_refused(tmp_path):
    unconditional().save_pretrained(tmp_path, safe_serialization=False)
    with pytest.raises(InputError, match="safetensors"):
        Diffusion(str(tmp_path)).prepare(job())


@pytest.mark.parametrize("change", [{"unet": ["extra", "Net"]}, {"_class_name": ["extra", "Net"]}, {}])
def test_a_folders_own_code_never_runs(folders, tmp_path, change):
    folder, trace = shutil.copytree(folders["unconditional"], tmp_path / "pipeline"), tmp_path / "ran"
    for path in "extra.py", "unet/extra.py", "unet/diffusers.py":
        (folder / path).write_text(f"open({str(trace)!r}, 'w').close()")
    index = folder / "model_index.json"
    index.write_text(json.dumps(json.loads(index.read_text()) | change))
    with pytest.raises(InputError, match="code"):
        Diffusion(str(folder)).prepare(job())
    assert not trace.exists()


@pytest.mark.parametrize("setting", ["steps=0", "steps=5000", "guidance=nan", "model=", "model={}", "model={}/gone"])
def test_bad_settings_are_explained(cli, model, tmp_path, setting):
    run = cli("wrap", model, "--ptynet", "--trigger", "diffusion", "--set", f"diffusion.{setting.format(tmp_path)}")
    assert run.code == 2 and "diffusion" in run.err
