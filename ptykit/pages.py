"""Fill in an HTML template. Whatever users or suspects wrote stays text."""

import re
from collections.abc import Callable, Mapping
from importlib import metadata
from typing import Any

import jinja2

from ptykit.store.key import now
from ptykit.wording import probability

UNSAFE = re.compile("[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
"""Controls, characters that could reorder the words around a name, and undecodable bytes of file names."""


def render(template: str, filters: Mapping[str, Callable[..., Any]], /, **values: Any) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("ptykit_assets", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=lambda value: UNSAFE.sub("\ufffd", value) if type(value) is str else value,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(filters, probability=probability)
    return environment.get_template(template).render(**values, made=now(), version=metadata.version("ptykit"))
