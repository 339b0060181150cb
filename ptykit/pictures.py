"""Queries as pictures, for the owner's eyes and for reports."""

import io

import numpy as np
from PIL import Image, ImageDraw, ImageFont, ImageOps

from ptykit.marks import Mark
from ptykit.tensors import Array

SIDE, GAP, HEADING = 160, 8, 36
COLUMNS, ROWS = 4, 3
TITLES = {"s": "Triggers", "d": "Decoys"}


def contact_sheet(mark: Mark, roles: str = "sd") -> bytes:
    """A PNG with a titled panel for each of those roles that the mark has. It shows no label."""
    queries, letters = mark.queries(), np.array(list(mark.challenge.roles))
    panels = [(TITLES[role], places) for role in roles if len(places := np.flatnonzero(letters == role))]
    step = SIDE + GAP
    width = COLUMNS * step + 3 * GAP
    sheet = Image.new("RGB", (len(panels) * width, HEADING + ROWS * step + GAP), "white")
    pen, font = ImageDraw.Draw(sheet), ImageFont.load_default(20)
    for number, (title, places) in enumerate(panels):
        left, shown = number * width + 2 * GAP, places[: COLUMNS * ROWS]
        pen.text((left, GAP), f"{title} ({len(shown)} of {len(places)})", "black", font)
        for index, place in enumerate(shown):
            row, column = divmod(index, COLUMNS)
            sheet.paste(_thumbnail(queries[place]), (left + column * step, HEADING + row * step))
    packed = io.BytesIO()
    sheet.save(packed, "PNG")
    return packed.getvalue()


def _thumbnail(query: Array) -> Image.Image:
    """An image as it is, and a sound as its spectrogram."""
    if query.ndim > 1:
        return ImageOps.contain(Image.fromarray(query), (SIDE, SIDE))
    frames = np.lib.stride_tricks.sliding_window_view(np.pad(query, 128), 256)[:: max(1, len(query) // SIDE)]
    levels = np.log1p(np.abs(np.fft.rfft(frames * np.hanning(256)))).T[::-1]
    return Image.fromarray((255 * levels / max(levels.max(), 1)).astype(np.uint8)).resize((SIDE, SIDE))
