"""Shampoo against NumPy in float64, on the CPU and the emulated GPU, and its Python classes."""

import json
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import shampoo_reference
import tbe_runtime as tbe
from programs import BUILD
from tbe_runtime.shampoo import Shampoo, ShampooWorkspace, update_shampoo

CPU = {"backend": "cpu", "threads": 2}
SHAPES = [(21, 17), (19,), (7, 1), (4, 5), (1, 1)]
BLOCKED = {
    "max_preconditioner_dim": 8,
    "precondition_frequency": 5,
    "start_preconditioning_step": 12,
}


def alone():
    return tbe.in_process_communicators(1)[0]


def problem(shapes, steps=50):
    """Weights, and for each its gradients by step, whose columns differ in scale."""
    random = np.random.default_rng(7)
    weights = [random.normal(size=shape).astype(np.float32) for shape in shapes]
    gradients = [
        (random.normal(0.3, 1, (steps, *shape)) * np.geomspace(1, 0.1, shape[-1]))
        for shape in shapes
    ]
    return weights, [each.astype(np.float32) for each in gradients]


def on_the_cpu(weights, gradients, settings, communicator=None):
    weights = [each.copy() for each in weights]
    shampoo = Shampoo(weights, settings, CPU, communicator or alone())
    for step in zip(*gradients, strict=True):
        shampoo.step(step)
    return weights


def on_the_emulated_gpu(weights, gradients, settings):
    program = BUILD / "tests/tbe-shampoo-steps"
    if not program.exists():
        pytest.skip("this build has no CUDA")
    lines = [f"{key} = {json.dumps(value)}" for key, value in settings.items()]
    sizes = [str(size) for each in weights for size in (len(each), each[0].size)]
    steps = [weights, *zip(*gradients, strict=True)]
    done = subprocess.run(
        [program, "\n".join(['type = "shampoo"', *lines]), *sizes],
        input=b"".join(array.tobytes() for step in steps for array in step),
        capture_output=True,
        check=True,
        timeout=200,
    )
    ends = np.cumsum([each.size for each in weights])[:-1]
    parts = np.split(np.frombuffer(done.stdout, np.float32), ends)
    return [part.reshape(each.shape) for part, each in zip(parts, weights, strict=True)]


def assert_agrees(train, shapes, settings):
    weights, gradients = problem(shapes)
    for actual, first, each in zip(
        train(weights, gradients, settings), weights, gradients, strict=True
    ):
        expected = shampoo_reference.train(first, each, settings)
        assert np.abs(expected - first).max() > 0.02
        np.testing.assert_allclose(actual, expected, rtol=0, atol=1e-4)


@pytest.mark.parametrize("train", [on_the_cpu, on_the_emulated_gpu])
@pytest.mark.parametrize("grafting", ["sgd", "adagrad", "rmsprop", "adam"])
@pytest.mark.parametrize(
    "more",
    [
        {},
        {"momentum": 0.7, "weight_decay": 0.05, "beta1": 0, "beta2": 0.9},
        {"momentum": 0.5, "nesterov": True, "preconditioner_eps": 0.01},
    ],
)
def test_fifty_steps_agree_with_numpy(train, grafting, more):
    assert_agrees(train, SHAPES, BLOCKED | more | {"grafting": grafting})


def test_large_blocks_and_roots_from_the_first_step_agree_too():
    early = {"precondition_frequency": 10, "start_preconditioning_step": 1}
    assert_agrees(on_the_cpu, [(300, 270), (40,)], early | {"grafting_beta2": 0.9, "eps": 1e-3})


def test_three_ranks_agree_with_one():
    weights, gradients = problem(SHAPES)
    with ThreadPoolExecutor(3) as pool:
        ranks = tbe.in_process_communicators(3)
        results = list(pool.map(lambda each: on_the_cpu(weights, gradients, BLOCKED, each), ranks))
    for result in results:
        np.testing.assert_equal(result, on_the_cpu(weights, gradients, BLOCKED))


def test_the_function_and_a_pickled_state_give_the_bits_of_the_class():
    weights, gradients = problem(SHAPES)
    expected = on_the_cpu(weights, gradients, BLOCKED)
    copies = [each.copy() for each in weights]
    workspace = ShampooWorkspace(BLOCKED, SHAPES, CPU, alone())
    state = np.zeros(workspace.state_size, np.float32)
    shampoo = Shampoo(weights, BLOCKED, CPU, alone())
    for number, step in enumerate(zip(*gradients, strict=True), 1):
        assert update_shampoo(BLOCKED, number, copies, step, state, workspace) == 0
        shampoo.step(step)
        if number == 23:
            saved = pickle.dumps(shampoo.state_dict())
            shampoo = Shampoo(weights, BLOCKED, CPU, alone())
            shampoo.load_state_dict(pickle.loads(saved))
    np.testing.assert_equal([weights, copies], [expected, expected])
    assert (shampoo.steps, shampoo.failed_roots) == (50, 0)


def test_a_new_rate_holds_from_the_next_step():
    weights = np.zeros(2, np.float32)
    shampoo = Shampoo([weights], {"grafting": "sgd", "beta1": 0}, CPU, alone())
    shampoo.set_hyperparameters(learning_rate=2)
    shampoo.step([np.float32([1, -3])])
    assert weights.tolist() == [-2, 6]


@pytest.mark.parametrize(
    ("call", "says"),
    [
        (lambda s: s.step([np.ones((3, 2), np.float32)]), "the gradient of parameter 0"),
        (lambda s: s.step([np.full((2, 3), 0.1)]), "float32"),
        (lambda s: s.step(), "the gradient of parameter 0 must be passed"),
        (lambda s: s.step([]), "0 gradients"),
        (lambda s: s.set_hyperparameters(eta=0.1), "eta has no effect"),
        (lambda s: s.set_hyperparameters(speed=1), "speed"),
        (lambda s: s.load_state_dict({}), "the state has no 'values'"),
        (lambda s: s.load_state_dict(s.state_dict() | {"steps": -1}), "out of range"),
        (lambda s: Shampoo([np.ones(2)], {"type": "adam"}, CPU, alone()), 'must be "shampoo"'),
        (lambda s: Shampoo([], {}, CPU, alone()), "at least one parameter"),
        (lambda s: Shampoo([np.ones(2)], {"weight_decay_mode": "l2"}, CPU, alone()), "decouple"),
    ],
)
def test_bad_arguments_are_named_and_change_nothing(call, says):
    weights = np.ones((2, 3), np.float32)
    shampoo = Shampoo([weights], {}, CPU, alone())
    with pytest.raises(tbe.Error, match=says):
        call(shampoo)
    assert (shampoo.steps, weights.min(), weights.max()) == (0, 1, 1)


@pytest.mark.parametrize(
    ("settings", "says"),
    [
        ({"grafting": "sgd", "grafting_beta2": 0.5}, "grafting_beta2 has no effect"),
        ({"nesterov": True}, "nesterov has no effect"),
        ({"momentum": 0.9}, "ten times as long"),
    ],
)
def test_a_doubtful_setting_is_a_warning(settings, says):
    with pytest.warns(UserWarning, match=says):
        Shampoo([np.ones(2, np.float32)], settings, None, alone())


def test_one_ranks_typo_is_raised_on_all():
    def start(communicator):
        settings = {"grafting": "adm" if communicator.rank else "adam"}
        with pytest.raises(tbe.ConfigError, match="adm"):
            Shampoo([np.ones(2, np.float32)], settings, CPU, communicator)

    with ThreadPoolExecutor(2) as pool:
        list(pool.map(start, tbe.in_process_communicators(2)))


def test_only_those_who_use_shampoo_load_its_module():
    program = "import sys, tbe_runtime; assert 'tbe_runtime._shampoo' not in sys.modules"
    subprocess.run([sys.executable, "-c", program], check=True, timeout=60)
    linked = subprocess.check_output(["readelf", "-d", tbe._native.__file__], text=True)
    assert "NEEDED" in linked
    assert "blas" not in linked


def steps_to_solve(make_step, limit):
    """Of |A (W - W*) B|^2, whose Hessian has a condition number of 10,000, to a millionth."""
    random = np.random.default_rng(0)

    def skewed(size):
        turn = np.linalg.qr(random.normal(size=(size, size)))[0]
        return turn * np.geomspace(1, 0.01, size) @ turn.T

    left, right, best = skewed(24), skewed(16), random.normal(size=(24, 16))
    weights = np.zeros((24, 16), np.float32)
    step = make_step(weights)
    first = np.vdot(best, left @ best @ right)
    for number in range(limit):
        gradient = left @ (weights - best) @ right
        if np.vdot(weights - best, gradient) < 1e-6 * first:
            return number
        step(gradient.astype(np.float32))
    return limit


def adam(rate, beta1, beta2):
    def make_step(weights):
        state = [0, 0, 0]

        def step(g):
            t, m, v = state
            state[:] = t, m, v = t + 1, beta1 * m + (1 - beta1) * g, beta2 * v + (1 - beta2) * g * g
            weights[:] -= rate * m / (1 - beta1**t) / (np.sqrt(v / (1 - beta2**t)) + 1e-8)

        return step

    return make_step


def shampoo_at(rate):
    def make_step(weights):
        settings = {"learning_rate": rate, "precondition_frequency": 10}
        shampoo = Shampoo([weights], settings, CPU, alone())
        return lambda gradient: shampoo.step([gradient])

    return make_step


def test_an_ill_conditioned_problem_takes_far_fewer_steps_than_with_tuned_adam():
    rates = [0.01, 0.03, 0.1, 0.3, 1, 3, 10]
    betas = [(beta1, beta2) for beta1 in (0.8, 0.9, 0.95, 0.98) for beta2 in (0.99, 0.999)]
    with_adam = min(steps_to_solve(adam(rate, *pair), 800) for rate in rates for pair in betas)
    with_shampoo = min(steps_to_solve(shampoo_at(rate), 800) for rate in rates)
    print(f"Shampoo took {with_shampoo} steps, and Adam {with_adam}")
    assert 2 * with_shampoo < with_adam < 800
