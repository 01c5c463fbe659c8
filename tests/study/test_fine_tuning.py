"""What `fit` tries on a pretrained backbone under a fresh head, and on images."""

import keras
import numpy as np
import pytest
from keras import layers

import tfp_cpe as cpe
from tests.problems import planned
from tfp_cpe.networks.trained import has_fresh_head
from tfp_cpe.study.search.candidates import Search

pytestmark = [pytest.mark.filterwarnings("ignore::UserWarning"), pytest.mark.usefixtures("without_report")]

RNG = np.random.default_rng(0)
X = RNG.normal(size=(160, 6, 6, 2)).astype("float32")
Y = (X[..., 0].mean(axis=(1, 2)) > 0).astype(int)
TRAIN = X[:100], Y[:100]
TEST = X[100:], Y[100:]


class PlannedError(Exception):
    """Ends a search before its first fit."""


def network(*, is_trained):
    """About 13,000 weights, which are 160 for each of the 80 examples that a candidate is fitted to."""
    body = [layers.Flatten(), layers.Dense(176, "relu", name="hidden")]
    model = keras.Sequential([keras.Input((6, 6, 2)), *body, layers.Dense(2)])
    if is_trained:
        model.get_layer("hidden").bias.assign(np.full(176, 0.1))
    return model


@pytest.fixture(autouse=True)
def _too_large_for_chains(monkeypatch):
    monkeypatch.setattr("tfp_cpe.study.search.quick_methods._LONGEST_PASS", 0)


@pytest.fixture
def search_of(monkeypatch):
    """Returns a function that gives the `Search` of a call of `fit`."""

    def stop(search, first_round):
        raise PlannedError(search)

    def plan(*arguments, **options):
        with pytest.raises(PlannedError) as stopped:
            cpe.fit(*arguments, workers=1, verbose=False, **options)
        return stopped.value.args[0]

    monkeypatch.setattr(Search, "run", stop)
    return plan


def test_a_head_is_fresh_until_it_is_trained_or_frozen():
    model = network(is_trained=True)
    assert has_fresh_head(model)
    model.layers[-1].trainable = False
    assert not has_fresh_head(model)
    model.layers[-1].trainable = True
    model.layers[-1].bias.assign([0.1, -0.1])
    assert not has_fresh_head(model)


@pytest.mark.parametrize("is_trained", [True, False])
def test_only_a_fresh_head_on_a_trained_backbone_starts_at_zero(is_trained):
    model = network(is_trained=is_trained)
    (setting,) = planned(model, TRAIN, TEST, validation=(X[:20] + 1, Y[:20]), warm_start=True)
    hidden, _, head, _ = setting.whole.template.build().get_weights()
    np.testing.assert_array_equal(hidden, model.get_weights()[0])
    assert head.any() != is_trained
    assert model.get_weights()[2].any()


def test_a_pretrained_network_starts_with_tied_scales_and_with_its_last_layer(search_of):
    search = search_of(network(is_trained=True), TRAIN, TEST, warm_start=True, augment="standard")
    whole, last = search.first_round()
    assert (whole.variant.method.label, whole.lam, whole.variant.prior) == ("mfvi-tied", 16, cpe.priors.Pretrained())
    assert last.variant.method.label == "mfvi-last-layer"
    assert search.for_refit(whole) == whole

    changes = dict(search._changes(whole))
    assert {"colder", "warmer", "prior", "scales", "swag", "unaugmented"} <= changes.keys()
    assert changes["prior"].variant.prior == cpe.priors.Pretrained(0.6, fresh_scale=2)
    assert len({candidate.key for candidate in [whole, *changes.values()]}) == 1 + len(changes)


@pytest.mark.slow
def test_the_first_lambda_on_images_follows_the_weights_for_each_example(search_of):
    search = search_of(network(is_trained=False), TRAIN, TEST, validation=(X[:20] + 1, Y[:20]), method="mfvi")
    assert search.first_round()[0].lam == 256


@pytest.mark.slow
def test_a_fresh_head_leaves_the_test_data_whole_and_has_no_untouched_baseline():
    result = cpe.fit(network(is_trained=True), TRAIN, TEST, warm_start=True, minutes=1e-6, workers=1, verbose=False)
    assert result.summary["settings"]["examples"] == {"train": 100, "test": 60}
    assert [entry["role"] for entry in result.summary["scores"]] == ["chosen", "linear", "plain", "constant"]
    methods = {entry["method"] for entry in result.summary["candidates"]}
    assert methods == {"mfvi-tied", "mfvi-last-layer", "plain", "constant"}
