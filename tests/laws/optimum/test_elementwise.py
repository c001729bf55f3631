import numpy as np

from scaling_laws.optimum.elementwise import first_root, minimise


def test_each_element_finds_its_own_minimum_or_the_nearest_end():
    best = np.array([[0.5, 1.01, 7], [300, 999, 5000]])
    found = minimise(lambda x: np.log(x / best) ** 2, np.ones((2, 3)), 1000)
    np.testing.assert_allclose(found, np.clip(best, 1, 1000), rtol=1e-6)


def test_the_first_root_is_found_from_either_side_or_else_the_end():
    def dip(x):
        return np.log(x / 100) ** 2 - np.array([1, 1, -1, 99])

    found = first_root(dip, [1, 1e4, 1, 1], [1e4, 1, 1e4, 1e4])
    np.testing.assert_allclose(found, [100 / np.e, 100 * np.e, 1e4, 1], rtol=1e-6)
