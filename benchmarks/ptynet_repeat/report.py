"""Write the exhibits as Markdown and PNG files, with the method and what is left out."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from matplotlib.figure import Figure

from ptykit_ptynet.paper_training import BATCH
from ptynet_repeat.lab import Lab
from ptynet_repeat.scales import Scale

Row = Sequence[str]

ALWAYS_LEFT_OUT = (
    ("CIFAR-100 hosts (Table 1)", "The data has trained weights for CIFAR-10 only."),
    ("Transfer from ImageNet to CIFAR (Table 3)", "ptykit's attacks make a new task from the host's own images."),
    ("The relighting network (Table 4)", "ptykit has only an approximation of it."),
    ("MPViT (Table 8)", "Neither timm nor torchvision has it."),
    ("VoxCeleb1 (Table 9)", "It is not in the data."),
    ("The paper's recipe on sound (Table 9)", "ptykit runs that recipe on colour images only."),
    ("Amazon's, Google's and Chooch's services (A.2)", "They need accounts, and the paper marks none of them."),
    ("Published points of Figures 4 to 7, and Table 7", "Only those that the paper's running text states are given."),
)


@dataclass(frozen=True)
class Exhibit:
    title: str
    header: Row
    rows: Sequence[Row]
    note: str
    figure: Figure | None = None


def percent(share: float | None) -> str:
    return "" if share is None else f"{share:.1%}"


def _markdown(exhibit: Exhibit, folder: Path) -> str:
    lines = [f"## {exhibit.title}", "", exhibit.note, ""]
    if exhibit.figure:
        name = exhibit.title.partition(":")[0].lower().replace(" ", "-") + ".png"
        exhibit.figure.savefig(folder / name, dpi=100)
        lines += [f"![{exhibit.title}]({name})", ""]
    rows = [exhibit.header, ["---"] * len(exhibit.header), *exhibit.rows]
    return "\n".join([*lines, *(f"| {' | '.join(row)} |" for row in rows)])


def _method(scale: Scale) -> Exhibit:
    def described(each: Scale) -> list[str]:
        return [
            f"{each.epochs} x {each.samples:,}",
            f"{each.epochs * each.samples // BATCH:,}",
            str(each.symbols),
            f"{each.baseline_steps or 'Their default'}; {each.baseline_images:,}",
            f"{each.effort:g}",
            *(f"{tests:,}; {triggers:,}" for tests, triggers in (each.sizes, each.imagenet_sizes)),
        ]

    names = (
        "Paper's recipe: epochs x samples",
        "Paper's recipe: steps",
        "Paper's recipe: symbols",
        "Baselines: most steps; CIFAR images",
        "`effort` of the attacks that train",
        "Most test inputs; triggers",
        "The same for ImageNet hosts",
    )
    full = Scale()
    share = scale.epochs * scale.samples / (full.epochs * full.samples)
    note = f"The paper's recipe gets {share:.1%} of its training. There is one key for each kind of background."
    rows = list(zip(names, described(scale), described(full), strict=True))
    return Exhibit("Scale", ("", "This run", "`--scale full`"), rows, note)


def _left_out(lab: Lab) -> Exhibit:
    scale, full, rows = lab.scale, Scale(), list(ALWAYS_LEFT_OUT)
    groups = "cifar", "imagenet", "transformers", "speakers"
    if hosts := [host.name for group in groups for host in getattr(full, group) if host not in getattr(scale, group)]:
        rows.append((", ".join(hosts), "Too slow for this scale, or a further download. `--scale full` has them."))
    if not scale.trains_on_imagenet:
        what = "The paper's recipe, the baselines and fine-tuning on ImageNet hosts"
        rows.append((what, "Too slow for this scale. `--scale full` has them."))
    if not lab.options.times:
        rows.append(("Seconds (Figure 7)", "Steps are counted instead. `--times` gives seconds, on an idle machine."))
    return Exhibit("Left out", ("What", "Why"), rows, "What the paper has and this run does not.")


def _refusals(lab: Lab) -> Exhibit:
    rows = [(str(marking), refusal) for marking, made in lab.used.items() for refusal in made.refusals]
    note = (
        f"`wrap` would refuse {len({name for name, _ in rows})} of the {len(lab.used)} marks. They are measured all "
        "the same. Too few symbols for evidence are refused even if every trigger is answered."
    )
    return Exhibit("Marks that fail wrap's check", ("Mark", "What `wrap` says"), rows, note)


def write_report(lab: Lab, exhibits: list[Exhibit], folder: Path) -> Path:
    parts = (_markdown(each, folder) for each in (_method(lab.scale), *exhibits, _refusals(lab), _left_out(lab)))
    (path := folder / "results.md").write_text("\n\n".join(["# The PTYNet paper, repeated", *parts]) + "\n")
    return path
