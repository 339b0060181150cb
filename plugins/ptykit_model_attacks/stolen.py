"""Open the stolen file for editing, and save the result."""

from pathlib import Path

import onnx

from ptykit.attacking.protocol import AttackJob, NotApplicable
from ptykit.marking.onnx_host import SINGLE_FILE_BYTES, read_host
from ptykit.onnx_files import stored_bytes
from ptykit.training.editing import fold_constants, nodes_in


def open_stolen(job: AttackJob) -> onnx.ModelProto:
    """With its constants folded, so that weights which are stored in 8 bits are layers like any other."""
    if stored_bytes(job.file()) > SINGLE_FILE_BYTES:
        raise NotApplicable("it edits the model in memory, which works up to 2 GB")
    return fold_constants(read_host(job.file()))


def is_quantised(model: onnx.ModelProto) -> bool:
    return any("Quantize" in node.op_type for node in nodes_in(model.graph))


def save(model: onnx.ModelProto, job: AttackJob, name: str = "attacked") -> Path:
    onnx.save(model, path := job.scratch / f"{name}.onnx")
    return path
