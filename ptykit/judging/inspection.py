"""Let a scheme read its mark from a suspect's weights."""

from pathlib import Path

from ptykit.errors import first_line
from ptykit.marks import Mark
from ptykit.onnx_files import is_onnx
from ptykit.protocols import Inspector
from ptykit.registry import Settings
from ptykit.store.key import Key
from ptykit.store.origins import absence


def secrets_name(mark: Mark, scheme: str) -> str:
    return f"{scheme}/secrets-{mark.digest.hex()}"


def inspect_weights(suspect: Path | None, key: Key, mark: Mark) -> tuple[str, ...]:
    """A finding for each layer that left secrets in the key."""
    findings = []
    for layer in mark.challenge.layers:
        if not (secrets := key.kept(secrets_name(mark, layer.scheme))):
            continue
        if why := absence(key.archive, mark, "embedder", layer.embedder):
            findings.append(f"Not read, since {why}.")
        elif not (suspect and is_onnx(suspect)):
            findings.append("Not read, since the suspect is not an ONNX file.")
        elif isinstance(embedder := Settings().make("embedder", layer.embedder), Inspector):
            import onnx

            try:
                findings.append(embedder.inspect(onnx.load(suspect, "protobuf", load_external_data=False), secrets))
            except Exception as error:  # A stranger's file must not be able to block the verdict.
                findings.append(f"Not read: {first_line(error)}")
    return tuple(findings)
