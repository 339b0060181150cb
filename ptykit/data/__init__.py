"""Users' images, in whatever form they keep them."""

from ptykit.data.examples import Example, Sample
from ptykit.data.sampling import sample_data

__all__ = ["Example", "Sample", "sample_data"]
