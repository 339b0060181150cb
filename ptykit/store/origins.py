"""Which packages a mark's components came from, so that one which is missing later can be named."""

from pydantic import TypeAdapter

from ptykit.marks import Mark
from ptykit.registry import installed
from ptykit.store.archive import Archive

PACKAGES = TypeAdapter(dict[str, str])


def entries_for(mark: Mark) -> dict[str, bytes]:
    """The key's entry that names them. A mark made by ptykit's own components has none."""
    used = {("verifier", mark.challenge.verifier)}
    for layer in mark.challenge.layers:
        used |= {("scheme", layer.scheme), ("trigger", layer.trigger), ("embedder", layer.embedder)}
    found = filter(None, map(installed().entries.get, sorted(used)))
    packages = {f"{entry.kind}/{entry.name}": entry.package for entry in found if entry.package != "ptykit"}
    return {_entry(mark): PACKAGES.dump_json(packages)} if packages else {}


def absence(archive: Archive, mark: Mark, kind: str, name: str) -> str | None:
    """Why one of a mark's components cannot be used here, if it cannot."""
    if (kind, name) in installed().entries:
        return None
    with archive.open() as entries:
        packages = PACKAGES.validate_json(entries.read(_entry(mark))) if _entry(mark) in entries.namelist() else {}
    if (package := packages.get(f"{kind}/{name}")) is None:
        return f"no installed package has the {kind} {name!r}"
    faults = installed().faults_of(package)
    state = f"does not load ({faults[0]})" if faults else "is not installed"
    return f"the {kind} {name!r} comes from the package {package}, which {state}"


def _entry(mark: Mark) -> str:
    return f"marks/{mark.digest.hex()}/packages.json"
