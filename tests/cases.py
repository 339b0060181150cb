"""A dispute to test with, and ways to alter its evidence."""

import io
import shutil
import warnings
import zipfile
from types import SimpleNamespace

import ptykit
import support
from authorities import Authority
from ptykit.store import evidence


def build(folder):
    """An owner who gave out two copies, had them timestamped, and exported evidence for one."""
    key, authority = folder / "owner.key", Authority(folder / "authority")
    model, data = support.save_classifier(folder / "model.onnx"), support.save_data(folder / "data.npz")
    acme, bolt = ptykit.wrap(model, data=data, recipients=["Acme", "Bolt & Søn"], key=key).files
    with authority.serving() as server:
        commitment = ptykit.keys.commit(key=key, timestamp=server.url).commitment
    unexposed = shutil.copy(key, folder / "unexposed.key")
    file = ptykit.keys.export(folder / "acme.evidence", key=key, recipient="Acme").file
    innocent, opened = support.save_classifier(folder / "innocent.onnx", seed=1), evidence.read(file)[0]
    return SimpleNamespace(**locals(), mark=opened.mark, answer=support.answers_of(innocent))


def entries_of(path):
    with zipfile.ZipFile(path) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def resealed(entries, method=zipfile.ZIP_STORED):
    stream = io.BytesIO()
    with zipfile.ZipFile(stream, "w", method) as archive, warnings.catch_warnings(action="ignore"):
        archive.comment = bytes(64)
        for name, content in entries.items() if isinstance(entries, dict) else entries:
            archive.writestr(name, content)
    return evidence.sealed(stream.getvalue())


def changed(case, path, **entries):
    path.write_bytes(resealed(entries_of(case.file) | {name.replace("_", "."): v for name, v in entries.items()}))
    return path
