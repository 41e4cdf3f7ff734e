import numpy as np
import pytest

from tbe_runtime import ConfigError, InputError
from tbe_runtime.functional import (
    Parameters,
    Workspace,
    read_rows,
    state_width,
    update_dense,
    update_sparse,
)


@pytest.mark.parametrize("shape", [(7,), (3, 4), (2, 3, 2)])
def test_adam_agrees_with_its_formula(shape):
    random = np.random.default_rng(0)
    adam = {"type": "adam", "learning_rate": 0.1}
    weights = random.random(shape, np.float32)
    rows = shape[0] if len(shape) > 1 else 1
    state = np.zeros((rows, state_width(adam, weights.size // rows)), np.float32)
    w, m, v = weights.astype(float), 0, 0
    for step, workspace in enumerate([None, Workspace("cpu", threads=2), None], 1):
        g = random.random(shape, np.float32)
        update_dense(adam, step, Parameters(weights, state), g, workspace)
        m, v = 0.9 * m + 0.1 * g, 0.999 * v + 0.001 * g * g
        w -= 0.1 * m / (1 - 0.9**step) / (np.sqrt(v / (1 - 0.999**step)) + 1e-8)
    np.testing.assert_allclose(weights, w, atol=1e-5)


def test_sparse_steps_decay_every_row():
    sgd = {"learning_rate": 1, "weight_decay": 0.5, "weight_decay_mode": "decouple_global"}
    parameters = Parameters(np.full((2, 1), 8, np.float32), None, np.zeros(2), np.zeros(1))
    update_sparse(sgd, 1, parameters, [0, 0], [[1], [2]])
    assert read_rows(sgd, parameters, [1, 0]).tolist() == [[4], [1]]


def test_what_is_updated_in_place_is_never_a_copy():
    for weights in [np.ones(2), np.ones(4, np.float32)[::2], [1.0, 1.0]]:
        with pytest.raises(InputError, match="weights"):
            update_dense({}, 1, Parameters(weights), [1, 1])
    with pytest.raises(ConfigError, match=r"optimizer\.typ is an unknown key"):
        state_width({"typ": "adam"}, 1)
