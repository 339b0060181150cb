"""ptykit wrap"""

import inspect
import re
import sys
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from ptykit.cli import common
from ptykit.errors import InputError
from ptykit.wording import probability

if TYPE_CHECKING:
    from ptykit.audio import Audio
    from ptykit.marking.delivery import Wrapped


def wrap(
    model: Annotated[str, typer.Argument(help="An ONNX or torch file, a model folder, or a hub name.")],
    output: Annotated[
        Path | None,
        typer.Option("-o", "--output", help="An .onnx or .pt2 file, or a folder. Weights alone: .pt or .safetensors."),
    ] = None,
    data: Annotated[
        Path | None, typer.Option(help="Images of the model's task, for test inputs, decoys and training.")
    ] = None,
    trigger: common.TriggerName = None,
    recipient: common.Recipient = None,
    recipients: common.Recipients = None,
    key: common.KeyFile = None,
    assignments: common.Set = None,
    arch: common.Arch = None,
    trust_code: common.TrustCode = False,
    size: Annotated[
        str | None, typer.Option(metavar="N|HxW", help="The input size, if the model leaves it open.")
    ] = None,
    mean: Annotated[str | None, typer.Option(metavar="R,G,B", help="The input is (pixels/255 - mean) / std.")] = None,
    std: Annotated[str | None, typer.Option(metavar="R,G,B", help="See --mean.")] = None,
    scores: Annotated[str | None, typer.Option(help="The output that holds the class, if several could.")] = None,
    classes: Annotated[
        int | None, typer.Option(help="The number of classes of a model that gives only a label.")
    ] = None,
    class_names: common.ClassNames = None,
    audio: Annotated[
        str | None,
        typer.Option(metavar="rate=HZ,...", help="An audio model's input, such as rate=8000,fft=256,hop=80."),
    ] = None,
    accuracy_budget: Annotated[
        float, typer.Option(metavar="POINTS", help="The accuracy that a mark in the weights may cost.")
    ] = 2.0,
    device: common.Device = "auto",
    as_json: common.Json = False,
    **flags: bool,
) -> None:
    """Mark a model, check the result and write it."""
    from ptykit.workflows.wrap import wrap

    result = wrap(
        model,
        [flag.removeprefix("scheme_").replace("_", "-") for flag, is_set in flags.items() if is_set],
        output=output,
        data=data,
        trigger=trigger,
        recipients=common.all_recipients(recipient, recipients),
        key=key,
        passphrase=common.ask_passphrase,
        settings=common.settings(assignments),
        arch=arch,
        trust_code=trust_code,
        size=_size(size),
        mean=_numbers("--mean", mean),
        std=_numbers("--std", std),
        scores=scores,
        classes=classes,
        class_names=common.names_in(class_names),
        audio=_audio(audio),
        accuracy_budget=accuracy_budget,
        device=device,
    )
    common.print_json(result) if as_json else print_summary(result)


def without_scheme_flags() -> Callable[..., None]:
    return _with_flags({})


def with_scheme_flags() -> Callable[..., None]:
    from ptykit.registry import installed

    registry = installed()
    for plugin, why in registry.broken.items():
        print(common.printable(f"Warning: the plugin {plugin} is broken and was left out: {why}"), file=sys.stderr)
    return _with_flags({name: registry.find("scheme", name).summary for name in registry.names("scheme")})


def _with_flags(schemes: dict[str, str]) -> Callable[..., None]:
    """typer reads options from a signature, so each scheme becomes a parameter."""
    model, *options, _ = inspect.signature(wrap).parameters.values()
    taken = {option.name.replace("_", "-") for option in options} | {"set", "json", "help"}
    flags = [
        inspect.Parameter(
            f"scheme_{name.replace('-', '_')}",
            model.kind,
            default=False,
            annotation=Annotated[
                bool, typer.Option(f"--{'scheme-' * (name in taken)}{name}", help=f"Scheme: {summary}")
            ],
        )
        for name, summary in schemes.items()
    ]

    def command(**arguments: Any) -> None:
        wrap(**arguments)

    command.__doc__ = wrap.__doc__
    command.__signature__ = inspect.Signature([model, *flags, *options])  # type: ignore[attr-defined]
    command.__annotations__ = {parameter.name: parameter.annotation for parameter in (model, *flags, *options)}
    return command


def print_summary(result: "Wrapped", is_gate: bool = False) -> None:
    first, count = result.files[0], len(result.files)
    if result.test_queries or result.decoy_queries:
        decoys = f" and {result.decoy_queries} decoys" if result.decoy_queries else ""
        honesty = f"{result.test_queries} test inputs{decoys} expose garbled answers."
    else:
        command = "verify" if is_gate else "wrap"
        honesty = f"There are no test inputs to expose garbled answers; {command} --data adds them."
    # A copy that goes to the wrong customer would later accuse an innocent one, so any doubtful name is listed.
    pairs = zip(result.recipients, result.files, strict=False)
    listed = [
        (name, file) for name, file in pairs if count <= 10 or not file.stem.endswith("-" + name.replace(" ", "-"))
    ]
    kept = "scores" if result.same_scores else "classes"
    unchanged = None if is_gate or result.cost else f"{result.compared} other inputs get the original's {kept}."
    chance = f"An unrelated model does that with p = {probability(result.log10_p)}."
    if result.log10_p is None:
        chance = "This scheme chooses its labels, so it has no exact p and gives no evidence for a judge."
    common.print_rows(
        [
            ("Wrote", f"{first}" if count == 1 else f"{count} copies in {first.parent}, one for each recipient"),
            *(("", f"{name}: {file.name}") for name, file in listed),
            ("Weights", f"{result.sidecar}, which must stay beside the model" if result.sidecar else None),
            ("Evidence", f"{result.trigger_hits} of {result.trigger_queries} triggers answered. {chance}"),
            ("", honesty),
            ("Unchanged", unchanged),
            ("Cost", f"{result.cost}." if result.cost else None),
            ("Key", f"{result.key} (mark {result.mark}). Keep it secret, and back it up after every wrap."),
            *(("Limits", limit) for limit in result.limits),
            *(("Note", note) for note in result.notes),
        ]
    )


def _audio(text: str | None) -> "Audio | None":
    if text is None:
        return None
    from pydantic import TypeAdapter, ValidationError

    from ptykit.audio import Audio

    pairs = {name.strip(): value.strip() for name, _, value in (part.partition("=") for part in text.split(","))}
    try:
        return TypeAdapter(Audio).validate_python(pairs, extra="forbid")
    except ValidationError as error:
        fault, names = error.errors()[-1], ", ".join(Audio.__dataclass_fields__)
        raise InputError(f"--audio {fault['loc'][0]}: {fault['msg']}; it takes NAME=VALUE pairs of {names}") from None


def _size(text: str | None) -> tuple[int, int] | None:
    if text is None:
        return None
    if not (match := re.fullmatch(r"\s*([0-9]{1,5})\s*(?:[xX,\u00d7]\s*([0-9]{1,5})\s*)?", text)):
        raise InputError(f"--size takes a side or HEIGHTxWIDTH, such as 224 or 192x256, not {text!r}")
    return int(match[1]), int(match[2] or match[1])


def _numbers(option: str, text: str | None) -> list[float] | None:
    try:
        return None if text is None else [float(part) for part in re.split(r"[,;\s]+", text.strip("[]() "))]
    except ValueError:
        raise InputError(f"{option} takes one number or three, such as 0.485,0.456,0.406, not {text!r}") from None
