import pytest

from scaling_laws import fit
from tests.laws.ratio_grid import grid


@pytest.fixture(scope="session")
def fitted():
    """A fit of 25 noisy runs of a known law."""
    return fit(grid(), draws=60)
