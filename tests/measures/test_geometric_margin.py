import jax.numpy as jnp
import numpy as np
import pytest

from depthjax import measures
from depthjax.architecture import Architecture, Dense
from depthjax.bounds import NotApplicable
from depthjax.nn import Network

NET = Network(Architecture([Dense(2, bias=False)], (1, 1, 3)))


@pytest.mark.parametrize(("weight_scale", "input_scale"), [(1, 1), (100, 1), (1, 0.01)])
def test_it_is_the_median_distance_to_the_boundary_at_any_scale(weight_scale, input_scale):
    random = np.random.default_rng(0)
    inputs, normal = random.normal(size=(201, 3)).astype(np.float32), np.array([1.0, 2.0, 2.0])
    labels = (inputs @ normal < 0).astype(int)
    kernel = weight_scale * jnp.stack([normal, 0 * normal], 1)
    given = {"params": {"dense1": {"kernel": kernel}}}, input_scale * inputs[:, None, None], labels
    expected = np.median(abs(inputs @ normal) / 3) / np.sqrt(inputs.var(0).sum())
    assert measures.geometric_margin(NET, *given) == pytest.approx(expected, rel=1e-4)


def test_token_ids_have_no_geometric_margin():
    with pytest.raises(NotApplicable, match="real numbers"):
        measures.geometric_margin(NET, {}, np.zeros((4, 3), int), np.zeros(4, int))
