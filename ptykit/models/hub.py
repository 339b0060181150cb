"""timm and transformers models, from a folder or the Hugging Face hub."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch

from ptykit.errors import InputError, first_line
from ptykit.models.assemble import fill
from ptykit.models.checkpoint import Weights, read_checkpoint
from ptykit.models.describe import per_channel
from ptykit.models.model import Scores, TorchModel
from ptykit.models.skeleton import build_skeleton

WEIGHT_FILES = ("model.safetensors", "pytorch_model.bin")
TIMM_FILE_OPTIONS = {"checkpoint_path", "pretrained", "pretrained_cfg", "pretrained_cfg_overlay", "cache_dir"}


def from_repository(source: str | Path, trust_code: bool) -> TorchModel:
    """`source` is a folder if it is a `Path`, and otherwise a name on the hub."""
    config = _read_json(source, "config.json")
    if config is None:
        raise InputError(f"{source} has no config.json, so it is no timm or transformers model; name the weights file.")
    try:
        if "model_type" in config:
            return _from_transformers(source, config, trust_code)
        if "architecture" in config:
            return _from_timm(source, config)
    except InputError:
        raise
    except Exception as error:
        raise InputError(f"{source} does not load: {first_line(error)}") from error
    raise InputError(f"The config.json of {source} is neither timm's nor transformers'; name the weights file.")


def is_repository(folder: Path) -> bool:
    try:
        return bool({"model_type", "architecture"} & (_read_json(folder, "config.json") or {}).keys())
    except InputError:
        return False


def _fetch(source: str | Path, name: str) -> Path | None:
    if isinstance(source, Path):
        return source / name if (source / name).is_file() else None
    from huggingface_hub import hf_hub_download
    from huggingface_hub.errors import RemoteEntryNotFoundError

    try:
        return Path(hf_hub_download(source, name))
    except RemoteEntryNotFoundError:
        return None
    except Exception as error:
        raise InputError(f"{source} is no file here, and the hub did not supply it: {first_line(error)}") from error


def _read_json(source: str | Path, name: str) -> dict[str, Any] | None:
    path = _fetch(source, name)
    try:
        return dict(json.loads(path.read_bytes())) if path else None
    except (ValueError, TypeError) as error:
        raise InputError(f"The {name} of {source} is not a JSON object: {first_line(error)}") from error


def _from_timm(source: str | Path, config: dict[str, Any]) -> TorchModel:
    path = next(filter(None, (_fetch(source, name) for name in WEIGHT_FILES)), None)
    if path is None:
        raise InputError(f"{source} has neither {' nor '.join(WEIGHT_FILES)}.")
    settings = config.get("pretrained_cfg", config)
    classes = config.get("num_classes", settings.get("num_classes"))
    if classes == 0:
        raise InputError(f"{source} is a backbone with no classifier; train a head on it first.")
    channels, height, width = settings["input_size"]
    options = {"num_classes": classes, "in_chans": channels, **(config.get("model_args") or {})}
    name = config["architecture"]
    # Through these, a config could make timm open other files.
    if not name.isidentifier() or TIMM_FILE_OPTIONS & options.keys():
        raise InputError(f"The config.json of {source} refers to other files; name the weights file and pass --arch.")
    if settings.get("fixed_input_size"):
        options.setdefault("img_size", (height, width))
    module = build_skeleton(f"timm:{name}", **options)
    weights = read_checkpoint(path).model
    fill(module, weights.tensors if isinstance(weights, Weights) else {}, f"timm:{name}")

    channels = options["in_chans"]
    mean, std = (per_channel(settings.get(key), channels) for key in ("mean", "std"))
    names = config.get("label_names") or settings.get("label_names")
    if isinstance(names, dict):
        names = [names.get(str(label), str(label)) for label in range(classes)]
    if not names and classes == 1000 and str(settings.get("tag")).endswith("in1k"):
        from timm.data import ImageNetInfo

        names = ImageNetInfo("imagenet-1k").label_descriptions(detailed=False)
    return TorchModel(module, f"timm:{name}", channels, (height, width), mean, std, tuple(names) if names else None)


def _from_transformers(source: str | Path, config: dict[str, Any], trust_code: bool) -> TorchModel:
    try:
        import transformers
    except ImportError as error:
        raise InputError(f'{source} needs transformers; install it with: pip install ".[transformers]"') from error
    if config["model_type"] not in transformers.CONFIG_MAPPING and "auto_map" in config and not trust_code:
        raise InputError(f"{source} comes with code of its own; pass --trust-code if you trust its source.")
    # Otherwise a hub model without safetensors makes transformers ask a public service to convert that repository.
    os.environ["DISABLE_SAFETENSORS_CONVERSION"] = "1"
    with _quiet(transformers.logging):
        module, report = transformers.AutoModelForImageClassification.from_pretrained(
            source, dtype=torch.float32, trust_remote_code=trust_code, output_loading_info=True
        )
    for fault in ("missing", "unexpected"):
        keys = sorted(key for key in report[f"{fault}_keys"] if not key.endswith("num_batches_tracked"))
        if keys:
            raise InputError(
                f"{source} is not a whole image classifier: {len(keys)} weights are {fault}, such as {keys[0]!r}."
            )
    channels = getattr(module.config, "num_channels", 3)
    names = tuple(name for _, name in sorted(module.config.id2label.items()))
    size, mean, std = _preprocessing(_read_json(source, "preprocessor_config.json") or {}, channels)
    size = size or _pair(getattr(module.config, "image_size", None))
    named = None if all(name.startswith("LABEL_") for name in names) else names
    return TorchModel(Scores(module).eval(), f"transformers:{type(module).__name__}", channels, size, mean, std, named)


def _preprocessing(config: dict[str, Any], channels: int) -> tuple[Any, Any, Any]:
    """The size, mean and deviation in an image processor's config."""
    size = _pair(config.get("crop_size") if config.get("do_center_crop") else config.get("size"))
    normalises = config.get("do_normalize", True)
    mean = config.get("image_mean") if normalises else 0.0
    std = config.get("image_std") if normalises else 1.0
    # EfficientNet's processor has further steps, which a mean and a deviation alone would misstate.
    if mean is None or std is None or config.get("rescale_offset") or config.get("include_top"):
        return size, None, None
    scale = 255 * config.get("rescale_factor", 1 / 255) if config.get("do_rescale", True) else 255
    lists = (value if isinstance(value, list) else [value] * channels for value in (mean, std))
    mean, std = (per_channel([value / scale for value in values], channels) for values in lists)
    return size, mean, std


def _pair(size: Any) -> tuple[int, int] | None:
    if isinstance(size, dict):
        size = (size["height"], size["width"]) if "height" in size else size.get("shortest_edge")
    return (size, size) if isinstance(size, int) else (size[0], size[1]) if size else None


@contextmanager
def _quiet(logging: Any) -> Iterator[None]:
    verbosity, bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield
    finally:
        logging.set_verbosity(verbosity)
        if bars:
            logging.enable_progress_bar()
