import numpy as np
import pytest

from scaling_laws import published
from tests.laws.synthetic import true_optimum


@pytest.mark.parametrize(
    ("paper", "flops", "params", "tokens"),
    [
        ("hoffmann", 5.76e23, 40.36e9, 2.379e12),
        ("hoffmann", 6 * 175e9 * 300e9, 30.64e9, 1.713e12),
        ("epoch", 5.76e23, 72.25e9, 1.329e12),
        ("kaplan", 8.64e19, 1.3e9, 8.64e19 / 6 / 1.3e9),
    ],
)
def test_published_optima(paper, flops, params, tokens):
    best = published(paper).allocate(flops)
    assert (best.params, best.tokens) == pytest.approx((params, tokens), rel=5e-4)


def test_published_losses():
    assert published("hoffmann").allocate(5.76e23).loss == pytest.approx(1.9184, abs=1e-4)
    repeated = published("muennighoff").forecast.loss(6.34e9, 242e9, 25e9)
    assert repeated == pytest.approx(2.22564, abs=1e-5)


def test_the_search_agrees_with_the_closed_form():
    flops = np.geomspace(1e10, 1e28, 10)
    np.testing.assert_allclose(
        published("hoffmann").allocate(flops).params, true_optimum(flops), 1e-5
    )
