"""From the names of schemes to their components, or to the reason why they do not go together."""

from collections.abc import Sequence
from dataclasses import dataclass

from ptykit.errors import InputError
from ptykit.protocols import Embedder, Scheme, Trigger
from ptykit.registry import Settings


@dataclass(frozen=True)
class Recipe:
    scheme: Scheme
    trigger: Trigger
    embedder: Embedder

    @property
    def trains(self) -> bool:
        return getattr(self.embedder, "trains", False)

    @property
    def tunes_triggers(self) -> bool:
        return getattr(self.embedder, "tunes_triggers", False)


def recipes_for(schemes: str | Sequence[str], trigger: str | None, is_audio: bool, settings: Settings) -> list[Recipe]:
    """Those that train come first, since a branch is added to finished weights. `trigger` is then the branch's."""
    if not schemes:
        raise InputError("choose a scheme, such as --ptynet; ptykit plugins lists them")
    names = [schemes] if isinstance(schemes, str) else dict.fromkeys(schemes)
    made = [settings.make("scheme", name) for name in names]
    embedders = [settings.make("embedder", scheme.embedder) for scheme in made]
    trains = [getattr(embedder, "trains", False) for embedder in embedders]
    recipes = []
    for scheme, embedder, is_trained in zip(made, embedders, trains, strict=True):
        if is_audio and is_trained:
            raise InputError(f"{scheme.name} trains image models only; mark an audio model with --ptynet")
        usual = getattr(scheme, "audio_trigger", scheme.trigger) if is_audio else scheme.trigger
        is_beneath_a_branch = is_trained and not all(trains)
        chosen = settings.make("trigger", usual if is_beneath_a_branch else trigger or usual)
        if (getattr(chosen, "medium", "image") == "audio") != is_audio:
            raise InputError(f"the trigger {chosen.name} is not for {'audio' if is_audio else 'image'} models")
        recipes.append(Recipe(scheme, chosen, embedder))
    settings.check_all_used()
    return sorted(recipes, key=lambda recipe: not recipe.trains)


def check_training(recipes: Sequence[Recipe], has_data: bool, recipients: Sequence[str]) -> None:
    name = recipes[0].scheme.name
    if recipes[0].trains and not has_data:
        raise InputError(f"{name} trains the model; give images of its task with --data (they need no labels)")
    if all(recipe.trains for recipe in recipes) and any(recipients):
        raise InputError(f"{name} puts the same mark in every copy, so it names no recipient; add --ptynet, which does")
