"""What can be told of an ONNX file without parsing it, which takes a slow import and its size in memory."""

import itertools
import mmap
import re
from pathlib import Path

from ptykit.errors import first_line

ONNX_SUFFIXES = {".onnx", ".ort"}
TORCH_SUFFIXES = {".pt", ".pth", ".pt2", ".ckpt", ".safetensors", ".pkl", ".torchscript"}
LFS_POINTER = b"version https://git-lfs"
# Field 1, the IR version, and then the tag of any other field of ModelProto.
MODEL_START = re.compile(rb"\x08[\x01-\x7f][\x12\x1a\x22\x28\x32\x3a\x42\x72]")
# A tensor's external_data entry with the key "location", up to the length of its value.
LOCATION = re.compile(rb"\n\x08location\x12([\x01-\x7f]|[\x80-\xff][\x01-\x07])")
MOST_TENSORS = 100_000


def is_onnx(path: Path) -> bool:
    """Decided by the suffix or, if that says nothing, by the first bytes."""
    suffix = path.suffix.lower()
    if path.is_dir() or suffix in TORCH_SUFFIXES:
        return False
    if suffix in ONNX_SUFFIXES:
        return True
    start = _start(path)
    # A safetensors file opens with its header's length, which can look like anything.
    return bool(MODEL_START.match(start)) and start[4:9] != b"\0\0\0\0{"


def sidecars(path: Path) -> list[Path]:
    """The files of external data that the model names, whether or not they exist."""
    if not _start(path):
        return []
    names = set()
    with path.open("rb") as stream, mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ) as data:
        for start, size in [(m.end(), m[1]) for m in itertools.islice(LOCATION.finditer(data), MOST_TENSORS)]:
            length = size[0] if len(size) == 1 else size[0] - 128 + 128 * size[1]
            names.add(data[start : start + length].decode(errors="replace"))
    return [path.parent / name for name in sorted(names) if name.isprintable() and len(name.encode()) < 256]


def stored_bytes(path: Path) -> int:
    """The size of a model on disk: a file with its sidecars, or the files of a folder."""
    files = path.iterdir() if path.is_dir() else [path, *sidecars(path)] if is_onnx(path) else [path]
    return sum(file.stat().st_size for file in files if file.is_file())


def placeholder_fault(path: Path) -> str | None:
    """Why `path` cannot hold a model or its weights, if its first bytes tell."""
    if not path.exists():
        return f"{path} does not exist"
    if not path.is_file():
        return f"{path} is not a regular file"
    if not path.stat().st_size:
        return f"{path} is empty; copy or download it again"
    start = _start(path)
    if not start:
        return f"{path} cannot be read; check its permissions"
    if start.startswith(LFS_POINTER):
        return f"{path} is a Git LFS pointer, not the file itself; fetch it with `git lfs pull`"
    if re.match(rb"(?i)(\xef\xbb\xbf)?\s*<(!doctype|html|head|\?xml|!--)", start):
        return f"{path} is a web page, not a model; download the raw file instead"
    return None


def explain_load_failure(model: Path | bytes, error: Exception) -> str:
    """One line for an error that onnxruntime raised while it loaded `model`."""
    name = model if isinstance(model, Path) else "the model"
    text = str(error)
    upgrade = "upgrade onnxruntime, or export the model for an older one"
    if found := re.search(r"IR version: (\d+), max supported IR version: (\d+)", text):
        return f"{name} has ONNX IR version {found[1]}, but this onnxruntime reads up to {found[2]}; {upgrade}"
    if found := re.search(r"Opset (\d+) is under development.* till opset (\d+)", text, re.DOTALL):
        return f"{name} uses opset {found[1]}, but this onnxruntime runs up to {found[2]}; {upgrade}"
    if "INVALID_PROTOBUF" in text:
        if MODEL_START.match(_start(model) if isinstance(model, Path) else model):
            return f"{name} is truncated or damaged; copy or download it again"
        return f"{name} is not an ONNX model; check that it is the right file and has the right suffix"
    if isinstance(model, Path) and re.search(r"(?i)external|file_size|no such file", text):
        if "escapes" in text or "bsolute path" in text:
            return f"{name} refers to weights outside its own folder, which is not allowed; put them beside it"
        for sidecar in sidecars(model):
            if not sidecar.exists():
                return f"{name} keeps its weights in {sidecar}, which is missing; copy that file there too"
            if fault := placeholder_fault(sidecar):
                return fault
        if "out of bounds" in text:
            return f"the weights file beside {name} is truncated; copy or download it again"
    return f"onnxruntime cannot load {name}: {runtime_reason(error)}"


def runtime_reason(error: Exception) -> str:
    """onnxruntime's message on one line, without its status code and C++ source position."""
    text = " ".join(str(error).split())
    text = re.sub(r"^\[ONNXRuntimeError\] : \d+ : \w+ : (Load model from .*? failed:)?", "", text)
    return first_line(Exception(re.sub(r"\S+\.(cc|h|cu):\d+ .{0,400}?\)( const)? ", "", text) or type(error).__name__))


def _start(path: Path) -> bytes:
    try:
        if path.is_file():  # Opening a named pipe would block.
            with path.open("rb") as stream:
                return stream.read(256)
    except PermissionError:
        pass
    return b""
