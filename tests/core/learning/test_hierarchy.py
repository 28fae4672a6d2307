import numpy as np
import pytest

from fedxai_core.learning.steps.hierarchy import Hierarchy
from fedxai_core.learning.steps.shortening import shortened

PATHS = [(0, 0), (0, 1), (1,)]


def precisions(rng, size):
    columns = np.concatenate([np.ones((3, 50, 1)), rng.normal(1, 1, (3, 50, size - 1))], axis=2)
    return (columns.swapaxes(1, 2) @ columns)[None]


def test_the_two_sweeps_give_the_posterior_of_the_joint_normal():
    rng, size = np.random.default_rng(0), 3
    free = np.ones((3, size), bool)
    prior = Hierarchy(PATHS, np.zeros((1, size)), np.arange(size), np.eye(size), free, 1.0)
    prior.precision, pull = precisions(rng, size), rng.normal(size=(1, 3, size))
    roots = rng.normal(size=(5, size, size))
    covariance = roots @ roots.swapaxes(1, 2)
    # The nodes are the root, (0,), (1,), (0, 0) and (0, 1).
    above = np.array([[1, 1, 0, 1, 0], [1, 1, 0, 0, 1], [1, 0, 1, 0, 0]])
    joint = np.einsum("an,bn,nij->aibj", above, above, covariance).reshape(9, 9)
    likelihood = np.einsum("ab,aij->aibj", np.eye(3), prior.precision[0]).reshape(9, 9)
    expected = np.linalg.solve(likelihood + np.linalg.inv(joint), pull.ravel())
    weights = prior._posterior(pull, covariance)[0][0, [3, 4, 2]]
    assert weights.ravel() == pytest.approx(expected)


def test_shortening_finds_the_shared_formula_and_the_one_term_that_differs():
    precision, free = precisions(np.random.default_rng(0), 5), np.ones((3, 5), bool)
    weights = np.tile([0.0, 1, 2, 3, 4], (1, 3, 1))
    weights[0, :, 0], weights[0, 1, 3] = (7, 8, 9), 5
    shared, own = shortened(weights, precision, free, 1e-3, 5)
    assert shared[0] == pytest.approx([1, 2, 3, 4], abs=1e-4)
    assert own[0] == pytest.approx(weights[0] - [0, 1, 2, 3, 4], abs=1e-4)
    assert np.count_nonzero(own[..., 1:]) == 1
    free[1, 3] = False
    assert not shortened(weights, precision, free, 1e-3, 5)[1][0, 1, 3]
