"""Numbers as people read them."""

import math


def probability(log10: float | None) -> str:
    """Rounded up, so that it never claims more than was shown. It may be far smaller than a float can hold."""
    if log10 is None:
        return "none"
    exponent = math.floor(log10 + 1e-9)
    tenths = math.ceil(10 ** (log10 - exponent + 1) - 1e-6)
    if exponent >= -2:
        return f"{tenths * 10.0 ** (exponent - 1):.2g}"
    return f"1e{exponent + 1}" if tenths == 100 else f"{tenths / 10:g}e{exponent}"
