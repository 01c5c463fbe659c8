"""Which changes `explain` tries, and how far it takes each, on canned fits."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

import tfp_cpe as cpe
from tests.problems import linear_model
from tfp_cpe.likelihoods import Categorical, Gaussian, NegativeBinomial, StudentT
from tfp_cpe.metrics.estimate import Statistic
from tfp_cpe.priors import Normal
from tfp_cpe.study.analysis.panel import Panel
from tfp_cpe.study.fitting.result import FitResult
from tfp_cpe.study.planning.variant import Variant
from tfp_cpe.study.search import changes, networks
from tfp_cpe.study.search.quick_methods import named_method

BASE = Variant(networks.LINEAR, Normal(1.0), Gaussian(1.0), named_method("exact"))
REALS = np.linspace(-1, 1, 50)
COUNTS = np.arange(50) % 4


def panel(loss, lams=(1.0,)):
    statistics = {"bayes_validation": Statistic(np.full(100, loss))}
    return Panel({lam: [FitResult(lam, 0, 100, statistics)] for lam in lams})


class CannedTrials:
    """Takes every variant, and looks its validation loss up by the scale of its prior."""

    def __init__(self, losses=None, y=REALS, has_time=True):
        self.losses = losses
        self.dataset = SimpleNamespace(train=SimpleNamespace(y=y))
        self.clock = SimpleNamespace(allows=lambda seconds: has_time)

    def takes(self, variant):
        return True

    def can_complete(self, variant):
        return True

    def setting(self, variant):
        return None

    def seconds(self, wanted):
        return len(wanted)

    def run(self, title, wanted):
        return [panel(self.losses[variant.prior.scale], lams) for variant, lams in wanted]


@pytest.fixture(autouse=True)
def warnings_of_residuals(monkeypatch):
    """What the residuals are to say, which by default is nothing."""
    warnings = []
    monkeypatch.setattr(changes.Evidence, "of", lambda setting: None)
    monkeypatch.setattr(changes, "likelihood_warnings", lambda fits, evidence: warnings)
    return warnings


def changes_to(base, y=REALS, is_cold=True, is_learned=False):
    return list(changes.changes_to(base, panel(1.0), CannedTrials(y=y), is_cold=is_cold, is_learned=is_learned))


def codes(found):
    return [change.rungs[0].words.code for change in found]


def test_a_cold_regression_gets_a_wider_prior_a_learned_noise_and_a_larger_network():
    found = changes_to(BASE)
    assert codes(found) == ["wider-prior", "learned-parameter", "larger-network"]
    assert [rung.variant.prior.scale for rung in found[0].rungs] == [3, 9, 27, 81]
    assert found[1].rungs[0].variant.likelihood.is_incomplete


def test_what_was_learned_is_not_changed():
    base = replace(BASE, prior=cpe.priors.Learned())
    assert codes(changes_to(base, is_learned=True)) == ["larger-network"]


def test_a_warm_classifier_gets_the_opposite_changes_and_loses_its_augmentation():
    base = replace(BASE, network=networks.larger(networks.LINEAR), likelihood=Categorical(), augment="crop")
    found = changes_to(base, is_cold=False)
    assert codes(found) == ["narrower-prior", "softer", "no-augmentation", "smaller-network"]
    assert [rung.variant.likelihood.gamma for rung in found[1].rungs] == [1 / 2, 1 / 4, 1 / 8, 1 / 16]
    assert not found[2].rungs[0].variant.is_augmented


@pytest.mark.parametrize(
    ("code", "y", "expected"),
    [("try-student-t", REALS, [StudentT]), ("try-counts", COUNTS, [NegativeBinomial]), ("try-counts", REALS, [])],
)
def test_the_residuals_likelihood_is_tried_if_the_targets_suit_it(code, y, expected, warnings_of_residuals):
    warnings_of_residuals.append(SimpleNamespace(code=code))
    first_rungs = [change.rungs[0] for change in changes_to(BASE, y)]
    tried = [type(rung.variant.likelihood) for rung in first_rungs if rung.words.code == "other-likelihood"]
    assert tried == expected


def test_a_change_grows_while_it_helps_and_then_gets_its_slope():
    wider_prior = changes_to(BASE)[:1]
    trials = CannedTrials({3: 0.8, 9: 0.6, 27: 0.7})
    ((variant, effect),) = changes.measure_changes(wider_prior, panel(1.0), trials)
    assert (variant.prior.scale, effect.factor) == (9, "prior")
    assert list(effect.after.lams) == [0.5, 1, 2]


def test_a_change_that_gains_no_more_than_luck_gets_no_slope():
    wider_prior = changes_to(BASE)[:1]
    trials = CannedTrials({3: 0.999, 9: 1.1})
    ((variant, effect),) = changes.measure_changes(wider_prior, panel(1.0), trials)
    assert variant.prior.scale == 3
    assert list(effect.after.lams) == [1]


def test_without_time_nothing_is_changed():
    assert changes.measure_changes(changes_to(BASE), panel(1.0), CannedTrials(has_time=False)) == []


@pytest.mark.parametrize(
    ("shape", "num_examples", "name"),
    [((3,), 100, "mlp-16"), ((3,), 10_000, "mlp-32"), ((3,), 10**6, "mlp-64"), ((8, 8, 1), 100, "small-cnn")],
)
def test_the_first_network_goes_by_the_data(shape, num_examples, name):
    assert networks.first_network(None, np.zeros((2, *shape)), num_examples).name == name


def test_inputs_that_are_not_one_array_need_a_model():
    with pytest.raises(cpe.InputError, match="Without a `model`"):
        networks.first_network(None, [np.zeros((2, 3))] * 2, 2)


def test_our_networks_form_ladders_and_a_users_has_no_relatives():
    def ladder(network, step):
        names = []
        while (network := step(network)) is not None:
            names.append(network.name)
        return names

    narrow = networks.larger(networks.LINEAR)
    assert ladder(narrow, networks.larger) == ["mlp-32", "mlp-64", "mlp-128", "mlp-256"]
    assert ladder(narrow, networks.smaller) == ["mlp-8", "linear"]
    small_cnn = networks.first_network(cpe.models.small_cnn, None, 100)
    assert ladder(small_cnn, networks.larger) == ["large-cnn"]
    assert ladder(networks.larger(small_cnn), networks.smaller) == ["small-cnn"]
    users = networks.first_network(linear_model(3), None, 100)
    assert (networks.larger(users), networks.smaller(users)) == (None, None)
