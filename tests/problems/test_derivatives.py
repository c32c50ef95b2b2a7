import dataclasses
import pickle
import subprocess
import sys

import cloudpickle
import numpy as np
import pytest
import torch

import pdebench_c2b as c2b
from pdebench_c2b.core import limits
from pdebench_c2b.core.errors import BenchError
from pdebench_c2b.core.settings import settings_of
from pdebench_c2b.problems import PROBLEMS
from pdebench_c2b.problems.derivatives import check_derivatives
from pdebench_c2b.problems.heat import Heat
from pdebench_c2b.solvers.linearization import Linearization

# Odd sizes, which leave lanes and blocks partly filled.
SMALL = {
    "rte": {"resolution": 11, "sensors": 4, "directions": 12},
    "elliptic": {"resolution": 13, "sensors": 3},
    "heat": {"resolution": 31, "sensors": 9},
    "darcy": {"resolution": 12, "sensors": 5},
    "eit": {"resolution": 13, "sensors": 11, "sources": 3},
    "optical": {"resolution": 9, "sensors": 11, "sources": 3, "directions": 8},
    "scattering": {"resolution": 13, "sensors": 7, "sources": 3, "wavenumber": 7.0},
    "burgers": {"resolution": 45, "sensors": 14, "viscosity": 0.02},
    "tank": {"resolution": 13, "level": 6},
    "seismic": {"resolution": 4, "sources": 2, "every": 90},
}
every_problem = pytest.mark.parametrize("name", SMALL)


def small(name, **changes):
    return PROBLEMS.find(name).cls(**SMALL[name] | changes)


def fields_of(problem, count):
    rng = np.random.default_rng(2)
    return problem.target(np.array([problem.draw(rng) for _ in range(count)]), problem.resolution)


def noise(*shape):
    return np.random.default_rng(3).normal(size=shape)


def assert_near(values, expected, within=1e-6):
    assert np.shape(values) == np.shape(expected)
    assert np.linalg.norm(values - expected) <= within * np.linalg.norm(expected)


def variants():
    """Each problem as it is, with each setting changed in turn, and in some hard cases."""
    for name in SMALL:
        yield name, {}
        for key, value in settings_of(small(name)).items():
            other = value + 8 if isinstance(value, int) else 1.2 * value if isinstance(value, float) else None
            if key not in ("sponge", "precision"):  # the solver's own tests have these
                yield name, {key: {"field": "two-phase", "level": 1}.get(key, other)}
    yield from [
        ("rte", {"directions": 44}),  # the watched direction is in a second bundle
        ("rte", {"epsilon": 0.01}),
        ("rte", {"resolution": 4, "directions": 4, "sensors": 2}),
        ("optical", {"directions": 40, "sources": 1}),
        ("eit", {"resolution": 4, "sources": 1, "sensors": 2}),
        ("eit", {"contrast": 1000.0}),
        ("burgers", {"resolution": 4, "viscosity": 0.2}),
    ]


def test_these_are_all_the_problems():
    assert set(SMALL) == set(PROBLEMS.built_in)


@pytest.mark.parametrize(("name", "changes"), list(variants()), ids=str)
def test_the_dot_product_identity_holds_and_the_taylor_remainder_is_quadratic(name, changes):
    check = check_derivatives(small(name, **changes))
    # The second derivative of tank jumps at zero contrast, so central differences are of first order in its water.
    assert check.dot_product < 2e-6
    assert check.slope_error < (1e-5 if name == "tank" else 2e-6)
    if name == "heat":  # it is linear
        assert check.remainders.max() < 1e-12
    else:
        assert 90 < check.remainders[1] / check.remainders[2] < 110


@every_problem
def test_a_sample_keeps_its_bits_in_any_batch(name):
    problem = small(name)
    fields = fields_of(problem, 17)
    if name == "burgers":  # the lanes then take different numbers of steps
        fields *= np.linspace(0.1, 1.5, 17)[:, None]
    together = problem.linearized(fields)
    cotangents, directions = noise(*together.value.shape), noise(*fields.shape)
    gradients, changes = together.pull(cotangents), together.push(directions)
    np.testing.assert_array_equal(together.value, problem.forward(fields))
    for part in np.s_[:1], np.s_[16:], np.s_[3:14], np.s_[::-2], np.s_[:0]:
        alone = problem.linearized(fields[part])
        np.testing.assert_array_equal(alone.value, together.value[part])
        np.testing.assert_array_equal(alone.pull(cotangents[part]), gradients[part])
        np.testing.assert_array_equal(alone.push(directions[part]), changes[part])


@every_problem
@pytest.mark.parametrize(("count", "columns"), [(1, 11), (1, 30), (9, 2), (9, 30)])
def test_columns_and_the_whole_matrix_agree_with_single_products(name, count, columns):
    problem = small(name, sources=9) if name == "optical" else small(name)
    linear = problem.linearized(fields := fields_of(problem, count))
    directions, cotangents = (noise(count, columns, *each.shape[1:]) for each in (fields, linear.value))
    changes, gradients, matrix = linear.push(directions), linear.pull(cotangents), linear.matrix()
    assert_near(changes[:, -1], linear.push(directions[:, -1]))
    assert_near(gradients[:, -1], linear.pull(cotangents[:, -1]))
    assert_near(
        changes.reshape(count, columns, -1), directions.reshape(count, columns, -1) @ matrix.swapaxes(1, 2)
    )
    assert_near(gradients.reshape(count, columns, -1), cotangents.reshape(count, columns, -1) @ matrix)


@every_problem
def test_a_linearization_outlives_its_arguments_and_later_solves(name):
    problem = small(name, resolution=40)  # large enough for its memory to be used again
    fields = fields_of(problem, 2)
    linear = problem.linearized(given := fields[:1].copy())
    expected = linear.pull(cotangent := noise(*linear.value.shape))
    given[...], linear.value[...] = fields[1:], 0
    problem.linearized(given).pull(cotangent), problem.forward(given)
    np.testing.assert_array_equal(linear.pull(cotangent), expected)


def test_the_jacobian_is_a_linear_operator_between_flat_arrays():
    problem = small("scattering")
    (field,), step = fields_of(problem, 1), 1e-5 * np.eye(13 * 13).reshape(-1, 13, 13)
    expected = (problem.forward(field + step) - problem.forward(field - step)).reshape(169, -1).T / 2e-5
    for given in field, field.ravel(), torch.tensor(field, requires_grad=True):
        jacobian = problem.jacobian(given)
        assert_near(jacobian @ np.eye(169), expected)
        assert_near(jacobian.T @ np.eye(42), expected.T)
        assert_near(jacobian @ field.ravel(), expected @ field.ravel())
        assert_near(jacobian.rmatvec(noise(42, 1)), expected.T @ noise(42, 1))


@every_problem
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_a_tensor_comes_back_in_kind_with_its_gradient(name, dtype):
    problem = small(name)
    fields = torch.tensor(fields_of(problem, 2), dtype=dtype, requires_grad=True)
    linear, value = problem.linearized(fields.detach().double().numpy()), problem.forward(fields)
    cotangent = torch.tensor(noise(*value.shape), dtype=dtype)
    (value * cotangent).sum().backward()
    assert torch.equal(value, torch.tensor(linear.value, dtype=dtype))
    assert torch.equal(value, problem.forward(fields.detach()))
    assert torch.equal(fields.grad, torch.tensor(linear.pull(cotangent.numpy()), dtype=dtype))


@every_problem
def test_a_gradient_can_be_differentiated_again(name):
    problem = small(name)
    start, direction = torch.tensor(fields := fields_of(problem, 2)), torch.tensor(noise(*fields.shape))
    direction *= 1000 if name == "seismic" else 1  # its speeds are in m/s

    def gradient(at):
        return torch.autograd.grad(
            problem.forward(at.requires_grad_()).square().sum(), at, create_graph=True
        )[0]

    (second,) = torch.autograd.grad(gradient(start), start, direction)
    ahead, behind = (gradient((start + h * direction).detach()).detach() for h in (1e-3, -1e-3))
    assert_near(second.numpy(), (ahead - behind).numpy() / 2e-3, within=1e-2 if name == "tank" else 2e-3)


def test_the_transforms_of_torch_work_or_are_refused():
    problem = small("eit")
    field = torch.tensor(fields_of(problem, 1))
    expected = problem.linearized(field.numpy()).matrix()[0]
    for transform in torch.func.jacrev, torch.func.jacfwd:
        assert_near(transform(problem.forward)(field).reshape(expected.shape).numpy(), expected)
    _, change = torch.autograd.functional.jvp(problem.forward, field, field)
    assert_near(change.numpy().ravel(), expected @ field.numpy().ravel())
    with pytest.raises(BenchError, match="pass it the whole batch"):
        torch.vmap(problem.forward)(field[None])
    with pytest.raises(BenchError, match="two backward passes"):
        torch.func.hessian(lambda at: problem.forward(at).square().sum())(field)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda problem, x: problem.linearized(x[0]), "takes fields of shape"),
        (lambda problem, x: problem.forward(torch.tensor(x[0], requires_grad=True)), "takes fields of shape"),
        (lambda problem, x: problem.forward(torch.ones(x.shape, dtype=torch.int64)), "floating-point"),
        (lambda problem, x: problem.jacobian(x), "one field"),
        (lambda problem, x: problem.linearized(x).pull(x), r"must have shape \(2, 3, 3\)"),
        (lambda problem, x: problem.linearized(x).push(x[:1]), "must have shape"),
        (lambda problem, x: problem.linearized(x).push(np.nan * x), "finite"),
        (lambda problem, x: problem.linearized(x).push(1j * x), "real"),
    ],
)
def test_bad_arguments_are_refused(call, message):
    with pytest.raises(BenchError, match=message):
        call(problem := small("elliptic"), fields_of(problem, 2))


@pytest.mark.parametrize("name", ["eit", "scattering", "burgers"])
def test_a_batch_too_large_to_keep_is_refused_before_it_is_solved(name, monkeypatch):
    monkeypatch.setattr(limits, "free_memory", lambda: 2 * 10**8)
    problem = c2b.get_problem(name)
    with pytest.raises(BenchError, match="batch size"):
        problem.linearized(np.repeat(fields_of(problem, 1), 512, axis=0))


def test_arrays_need_no_torch():
    script = f"""
import sys, numpy as np
from pdebench_c2b.problems.heat import Heat
problem = Heat(**{SMALL["heat"]})
assert (problem.jacobian(np.ones(31)).T @ problem.forward(np.ones((1, 31)))[0]).any()
assert "torch" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], check=True)


@dataclasses.dataclass(frozen=True)
class InNumpy(Heat):
    """It overrides `forward`, so the derivatives of `Heat` are not its own."""

    def forward(self, field):
        return np.sin(super().forward(field))


@dataclasses.dataclass(frozen=True)
class WithAdjoint(InNumpy):
    def adjoint(self, field, cotangent):
        return Heat.adjoint(self, field, np.cos(Heat.forward(self, field)) * cotangent)


@dataclasses.dataclass(frozen=True)
class InTorch(Heat):
    uses_torch = True

    def forward(self, field):
        return torch.sin(super().forward(field))


class OnceOnlySine(torch.autograd.Function):
    @staticmethod
    def forward(ctx, angle):
        ctx.slope = angle.cos()
        return angle.sin()

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx, cotangent):
        return ctx.slope * cotangent


@dataclasses.dataclass(frozen=True)
class InTorchOnce(InTorch):
    def forward(self, field):
        return OnceOnlySine.apply(Heat.forward(self, field))


class Sine:
    def forward(self, fields):
        return np.sin(Heat.forward(self, fields))

    def adjoint(self, field, cotangent):
        return WithAdjoint.adjoint(self, field, cotangent)


@dataclasses.dataclass(frozen=True)
class FromMixin(Sine, Heat):
    pass


@dataclasses.dataclass(frozen=True)
class Renamed(WithAdjoint):
    name = "renamed"


def test_a_problem_without_derivatives_takes_tensors_and_says_what_it_lacks():
    problem = InNumpy(**SMALL["heat"])
    fields = fields_of(problem, 2)
    assert not problem.has_derivatives
    assert torch.equal(problem.forward(torch.tensor(fields)), torch.tensor(problem.forward(field=fields)))
    for call in (
        lambda: problem.forward(torch.tensor(fields, requires_grad=True)),
        lambda: problem.linearized(fields),
        lambda: problem.jacobian(fields[0]),
        lambda: problem.adjoint(fields, problem.forward(fields)),
        lambda: check_derivatives(problem),
    ):
        with pytest.raises(BenchError, match="InNumpy has no derivatives"):
            call()


@pytest.mark.parametrize("kind", [WithAdjoint, InTorch, InTorchOnce, FromMixin, Renamed])
def test_a_users_problem_joins_by_its_adjoint_or_by_torch(kind):
    problem, heat = kind(**SMALL["heat"]), small("heat")
    fields = fields_of(heat, 2)
    expected = np.cos(heat.forward(fields))[:, :, None] * heat.linearized(fields).matrix()
    assert problem.has_derivatives
    assert check_derivatives(problem).slope_error < 1e-8
    assert_near(problem.forward(fields), np.sin(heat.forward(fields)))
    assert_near(problem.jacobian(fields[1]) @ np.eye(31), expected[1])
    assert_near(problem.linearized(fields).matrix(), expected)
    tensor = torch.tensor(fields, dtype=torch.float32, requires_grad=True)
    (value := problem.forward(tensor)).sum().backward()
    assert value.dtype == torch.float32
    assert_near(tensor.grad.numpy(), expected.sum(axis=1))


def test_a_problem_in_torch_generates_the_same_data(tmp_path):
    options = {"train": 3, "test": 2, "data_dir": tmp_path, "workers": 1, "settings": {"resolution": 127}}
    ours, theirs = (
        c2b.load(c2b.generate(kind, **options)[0]).train.observation for kind in ("heat", InTorch)
    )
    assert_near(theirs, np.sin(ours))


def test_a_class_that_travels_by_value_keeps_its_derivatives():
    @dataclasses.dataclass(frozen=True)
    class Doubled(Heat):
        def forward(self, field):
            return 2 * super().forward(field)

        def adjoint(self, field, cotangent):
            return 2 * super().adjoint(field, cotangent)

    script = """
import pickle, sys
from pdebench_c2b.problems.derivatives import check_derivatives
problem = pickle.load(sys.stdin.buffer)
assert problem.has_derivatives and check_derivatives(problem).slope_error < 1e-9
"""
    subprocess.run(
        [sys.executable, "-c", script], input=cloudpickle.dumps(Doubled(resolution=31)), check=True
    )


@every_problem
def test_a_problem_still_pickles_after_use(name):
    check_derivatives(problem := small(name))
    assert pickle.loads(pickle.dumps(problem)) == problem


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda gradient: 1.01 * gradient, "differs from finite differences"),
        (lambda gradient: gradient[:, ::-1], "differs from finite differences"),
        (lambda gradient: 0 * gradient, "differs from finite differences"),
        (lambda gradient: gradient[:, 1:], "in the shape of its field"),
        (lambda gradient: np.nan * gradient, "finite numbers"),
        (lambda gradient: gradient.missing, "Spoiled.adjoint failed: AttributeError"),
    ],
)
def test_a_wrong_adjoint_is_caught(spoil, message):
    class Spoiled(WithAdjoint):
        def adjoint(self, field, cotangent):
            return spoil(super().adjoint(field, cotangent))

    with pytest.raises(BenchError, match=message):
        check_derivatives(Spoiled(**SMALL["heat"]))


@pytest.mark.parametrize(
    ("factors", "message"), [((1, 1.01), "not the transpose"), ((1.01, 1), "another value")]
)
def test_a_wrong_linearization_is_caught(factors, message):
    class Spoiled(Heat):
        def linearized(self, fields):
            right = super().linearized(fields)
            return Linearization(
                fields, factors[0] * right.value, lambda c: factors[1] * right.pull(c), right.push
            )

    with pytest.raises(BenchError, match=message):
        check_derivatives(Spoiled(**SMALL["heat"]))


def test_a_setting_may_have_the_name_of_a_method():
    @dataclasses.dataclass(frozen=True)
    class Born(Heat):
        linearized: bool = False
        adjoint: bool = True

        def forward(self, field):
            return super().forward(field) ** (1 if self.linearized else 2)

    assert not Born.has_derivatives
    assert (Born().linearized, Born().adjoint) == (False, True)
    fields = fields_of(Born(), 1)
    assert_near(Born().forward(fields), Born(linearized=True).forward(fields) ** 2)


def test_a_check_passes_over_steps_that_the_solver_refuses():
    class Fussy(WithAdjoint):
        def adjoint(self, field, cotangent):
            return super().adjoint(field, cotangent)

        def forward(self, field):
            if np.abs(field).max() > 1.005:
                raise BenchError("Too hot.")
            return super().forward(field)

    check = check_derivatives(Fussy(**SMALL["heat"]), np.ones((1, 31)))
    assert np.isinf(check.remainders).tolist() == [True, True, False, False, False, False]


def test_a_forward_that_leaves_torch_is_refused():
    class Detached(InTorch):
        def forward(self, field):
            return super().forward(field).detach()

    with pytest.raises(BenchError, match="keep every step of it in torch"):
        Detached(**SMALL["heat"]).jacobian(np.ones(31))


def test_the_example_has_a_right_adjoint(root):
    problem = c2b.get_problem(f"{root}/examples/aristoff_bangerth.py:AristoffBangerth", resolution=16)
    check = check_derivatives(problem)
    assert max(check.dot_product, check.slope_error) < 1e-6
