import pytest

from ptykit import testing


@pytest.mark.parametrize(("kind", "name"), testing.components("ptykit-mosaic"))
def test_contracts(kind, name):
    testing.check(kind, name)
