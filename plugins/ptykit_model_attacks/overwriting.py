"""Mark a stolen model with a key that lives only in the job's scratch folder."""

import numpy as np

import ptykit
from ptykit.attacking.protocol import AttackJob, NewModel
from ptykit.convention import Convention

CARRIERS = 256


def overwrite(job: AttackJob, scheme: str) -> NewModel:
    convention, data = job.interface.convention, None
    if len(job.images):
        labels = {} if job.labels is None else {"labels": job.labels[:CARRIERS]}
        np.savez(data := job.scratch / "thief.npz", images=job.images[:CARRIERS], **labels)  # type: ignore[arg-type]
    feeding = {}
    if isinstance(convention, Convention):
        feeding = {"size": convention.size, "mean": convention.mean, "std": convention.std}
    wrapped = ptykit.wrap(
        job.file(),
        scheme,
        output=job.scratch / "overwritten.onnx",
        key=job.scratch / "thief.key",
        data=data,
        scores=job.interface.outputs[0].name,
        classes=job.interface.classes,
        device=job.device,
        **feeding,
    )
    hits = f"{wrapped.trigger_hits} of its {wrapped.trigger_queries}"
    return NewModel(wrapped.files[0], note=f"The thief's own mark answers {hits} triggers.")
