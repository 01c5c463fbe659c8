import numpy as np
import pytest

from tfp_cpe.metrics import Estimate
from tfp_cpe.posteriors.mixing import Mixing, Temperatures, _has_slow_weights

RNG = np.random.default_rng(0)
STEADY, DRIFT = RNG.normal(size=(3, 100, 200)), RNG.normal(size=(100, 200)).cumsum(axis=0)


def tensor(size, kinetic=1.0, configurational=1.0, error=0.01):
    return Temperatures(size, Estimate(kinetic, error), Estimate(configurational, error))


@pytest.mark.parametrize(
    ("changes", "warning"),
    [
        ({}, None),
        ({"temperatures": {"big": tensor(10_000), "small": tensor(100, kinetic=3)}}, "too hot"),
        ({"temperatures": {"big": tensor(10_000), "small": tensor(1, kinetic=3, error=1)}}, None),
        ({"temperatures": {"big": tensor(10_000, configurational=0.1)}}, "not yet spread"),
        ({"temperatures": {"big": tensor(10_000, configurational=5)}}, "still shrinking"),
        ({"weights": [DRIFT]}, "still drifting"),
        ({"weights": [STEADY[2, :50], STEADY[2, 50:] + 9]}, None),
        ({"weights": [np.hstack([STEADY[2], DRIFT[:, :30]])]}, "barely move"),
        ({"train": DRIFT}, "not mixed"),
        ({"test": DRIFT / 10}, "not mixed"),
    ],
)
def test_each_fault_gets_its_warning(changes, warning):
    sound = {"train": STEADY[0], "test": STEADY[1], "weights": [STEADY[2]], "temperatures": {}}
    found = Mixing.measure(**sound | changes).warnings
    assert [warning in text for text in found] == ([True] if warning else [])


@pytest.mark.slow
@pytest.mark.parametrize(("draws", "least"), [(12, 0.25), (32, 0.87)])
def test_two_walking_weights_of_eight_are_seen_in_a_short_chain_with_few_false_alarms(draws, least):
    steady = np.random.default_rng(0).normal(size=(1000, draws, 8))
    walking = np.concatenate([steady[..., :6], steady[..., 6:].cumsum(axis=1)], axis=-1)
    assert np.mean([_has_slow_weights(chain) for chain in walking]) > least
    assert np.mean([_has_slow_weights(chain) for chain in steady]) < 0.005


def test_one_hot_chain_is_not_averaged_away():
    def at(heat):
        return {"kernel": Temperatures(10, Estimate(heat, 0.01), Estimate(1, 0.01))}

    found = Mixing.measure(*STEADY[:2], np.split(STEADY[2], 2), at(1.4), [at(1), at(1.8)])
    assert [own.code for own in found.findings] == ["too-hot"]


@pytest.mark.slow
def test_a_walk_in_the_likelihood_ends_a_growing_chain_far_less_often_than_it_passes_the_checks():
    rng = np.random.default_rng(0)
    steady = rng.normal(size=(32, 20))
    found = [Mixing.measure(walk, steady, [steady], {}) for walk in rng.normal(size=(500, 32, 1)).cumsum(axis=1)]
    assert 0 < sum(own.is_ample for own in found) < 0.7 * sum(not own.findings for own in found)


def test_chains_in_different_modes_are_no_failure_unless_one_has_not_mixed():
    def measure(train):
        return Mixing.measure(train, STEADY[1], np.split(STEADY[2], 2), {})

    apart = STEADY[0] + np.repeat([0, 1], 50)[:, None]
    together, modes, stuck = measure(STEADY[0]), measure(apart), measure(np.vstack([apart[:50], DRIFT[50:]]))
    assert [own.in_different_modes for own in (together, modes, stuck)] == [False, True, False]
    assert together.rhat < 1.05 < 1.5 < modes.rhat
    assert [[found.code for found in own.findings] for own in (together, modes, stuck)] == [[], [], ["not-mixed"]]
