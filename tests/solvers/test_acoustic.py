import dataclasses

import numpy as np
import pytest
from scipy.integrate import quad_vec

from pdebench_c2b.core.errors import BenchError
from pdebench_c2b.problems.seismic import Seismic
from pdebench_c2b.solvers import acoustic
from pdebench_c2b.solvers.acoustic import Survey, linearize_acoustic, solve_acoustic


def ricker(t):
    phase = (np.pi * 15 * (t - 0.073)) ** 2
    return (1 - 2 * phase) * np.exp(-phase)


def distance(values, reference):
    return np.linalg.norm(values - reference) / np.linalg.norm(reference)


def rough(*shape):
    return np.random.default_rng(0).uniform(1500, 4500, shape)


def small_survey(**changes):
    points = np.array([[0, 10], [43, 7.5], [120, 80]])
    return dataclasses.replace(
        Survey(10, 1e-3, ricker(1e-3 * np.arange(147)), range(2, 300, 3), points, points), **changes
    )


def layered():
    problem = Seismic(sources=2)
    return problem, problem.target(problem.draw(np.random.default_rng(3))[None], 70)


def test_a_uniform_medium_converges_to_the_exact_solution():
    # In the plane, p(r, t) = ∫ s(t − r cosh(θ) / v) dθ / 2π over θ > 0. The points lie between nodes.
    source, receivers, speed = np.array([[103.0, 146.0]]), np.array([[207.0, 151.0], [171.0, 52.0]]), 2000
    delays, times = np.linalg.norm(receivers - source, axis=1) / speed, 1e-3 * np.arange(1, 241)[:, None]
    exact = quad_vec(lambda angle: ricker(times - delays * np.cosh(angle)), 0, 4)[0] / (2 * np.pi)
    errors = []
    for k in 1, 2:
        wavelet, steps = ricker(1e-3 / k * np.arange(147 * k)), range(k - 1, 240 * k, k)
        survey = Survey(10 / k, 1e-3 / k, wavelet, steps, source, receivers, layer=(20 * k,) * 3)
        errors.append(distance(solve_acoustic(np.full((30 * k + 1,) * 2, speed), survey)[0], exact))
    assert errors[0] < 0.02
    assert errors[1] < errors[0] / 3.5


@pytest.mark.parametrize("border", [{}, {"sponge": 5}, {"layer": (9, 3, 2)}], ids=str)
@pytest.mark.parametrize("width", [2, 13])  # the borders of the first meet within one vector
def test_sources_and_receivers_may_change_places(border, width):
    points = small_survey().sources * [(width - 1) / 12, 1]
    records = solve_acoustic(rough(width, 9), small_survey(sources=points, receivers=points, **border))
    assert distance(records, records.transpose(2, 1, 0)) < 1e-12


def test_a_sponge_follows_the_published_scheme():
    width, speed = 7, rough(13, 9)
    points = np.array([[0.0, 10], [50, 10], [120, 10]])
    survey = small_survey(sponge=width, sources=points[:1], receivers=points, recorded=range(300))
    v, ramp = np.pad(speed, width, "edge"), np.linspace(0, 1, width) ** 2
    ramp, kappa = 1e-3 * 3 * speed.min() * np.log(1e7) / (20 * (width - 1)) * ramp, np.zeros(v.shape)
    kappa[:, :width], kappa[:, -width:] = ramp[::-1], ramp
    kappa[:width], kappa[-width:] = ramp[::-1, None], ramp[:, None]
    alpha, before, now, expected = (v * 1e-4) ** 2, 0 * v, 0 * v, []
    for amplitude in np.pad(survey.wavelet, (0, 153)):
        near, far = (sum(np.roll(now, sign * k, axis) for sign in (1, -1) for axis in (0, 1)) for k in (1, 2))
        before, now = (
            now,
            (2 - 5 * alpha - kappa) * now - (1 - kappa) * before + alpha * (4 * near / 3 - far / 12),
        )
        now[width, width + 1] += alpha[width, width + 1] * amplitude
        expected.append(now[width + np.array([0, 5, 12]), width + 1])
    assert distance(solve_acoustic(speed, survey)[0], np.array(expected)) < 1e-11


def test_the_default_border_is_within_a_hundredth_of_openfwis():
    problem, speed = layered()
    assert 1e-3 < distance(problem.forward(speed), Seismic(sources=2, sponge=120).forward(speed)) < 0.01


def test_it_agrees_with_deepwave():
    deepwave, torch = pytest.importorskip("deepwave"), pytest.importorskip("torch")
    problem, speed = layered()
    records = deepwave.scalar(
        torch.tensor(speed[0]),
        10,
        1e-3,
        source_amplitudes=-torch.tensor(ricker(1e-3 * np.arange(1000)))[None, None],
        source_locations=torch.tensor([[[69, 1]]]),
        receiver_locations=torch.tensor([[[x, 1] for x in range(70)]]),
        pml_freq=15,
    )[-1]
    assert distance(problem.forward(speed)[0, 1], records[0, :, 1::8].T.numpy()) < 0.01


def test_the_matched_layer_stays_stable_long_after_the_waves_have_left():
    speed = rough(13, 9) * 1.36  # up to the limit of the steps
    records = solve_acoustic(speed, small_survey(recorded=range(0, 20_000, 10)))
    assert abs(records[:, -100:]).max() < 1e-4 * abs(records).max()


@pytest.mark.parametrize("sponge", [0, 5])
@pytest.mark.parametrize("kept_bytes", [0, 2**28])
def test_the_derivatives_are_exact_whether_or_not_the_tape_is_kept(sponge, kept_bytes, monkeypatch):
    monkeypatch.setattr(acoustic, "_KEPT_BYTES", kept_bytes)
    speed, survey, rng = rough(2, 13, 9), small_survey(sponge=sponge), np.random.default_rng(1)
    direction = rng.normal(size=speed.shape) * (speed > speed.min(axis=(1, 2), keepdims=True))
    linear = linearize_acoustic(speed, survey)
    ahead, behind = (solve_acoustic(speed + step * direction, survey) for step in (0.01, -0.01))
    change = linear.push(direction)
    assert distance(change, (ahead - behind) / 0.02) < 1e-6
    cotangent = rng.normal(size=change.shape)
    assert np.vdot(linear.pull(cotangent), direction) == pytest.approx(np.vdot(cotangent, change), rel=1e-6)


def test_single_precision_only_adds_rounding():
    speed = rough(1, 13, 9)
    double, single = (linearize_acoustic(speed, small_survey(is_single=each)) for each in (False, True))
    assert 1e-8 < distance(single.value, double.value) < 1e-4
    assert distance(single.pull(double.value), double.pull(double.value)) < 1e-3


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"dt": 2e-3}, "stable up to 3061.9"),
        ({"sponge": 1}, "thickness"),
        ({"sources": [[0, 81]]}, "sources must have shape"),
        ({"receivers": [1, 2]}, "receivers must have shape"),
        ({"wavelet": [[1.0]]}, "wavelet"),
        ({"recorded": range(0)}, "rising range"),
    ],
)
def test_an_impossible_survey_is_refused(changes, message):
    with pytest.raises(BenchError, match=message):
        solve_acoustic(rough(13, 9), small_survey(**changes))
