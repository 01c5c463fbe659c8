"""Tables, folds, warm starts and subclassed models, through a sweep and out into a posterior."""

import keras
import numpy as np
import pandas as pd
import pytest
from scipy import stats

import tfp_cpe as cpe
from tests.problems import DATA_B, Network, linear_model, run_python
from tfp_cpe.data.splits import assign_folds
from tfp_cpe.inputs.gathering import as_examples
from tfp_cpe.study.planning.model_template import ModelTemplate, Start
from tfp_cpe.study.planning.preparation import built_copy, prepare

RNG = np.random.default_rng(0)
TABLE = pd.DataFrame({"Area (m²)": RNG.normal(900, 300, 60), "town": RNG.choice(["Ayr", "Bath"], 60)})
PRICE = 5e4 + 20 * TABLE["Area (m²)"] + 3000 * (TABLE["town"] == "Ayr") + RNG.normal(0, 1000, 60)
KIND = pd.Series(np.where(TABLE["Area (m²)"] > 1100, "=large", "small"))
EXACT = {"method": "exact", "likelihood": cpe.likelihoods.Gaussian(1000.0), "lams": [0.5, 1, 2], "verbose": False}
EXACT["prior"] = cpe.priors.Normal()
QUICK = {"lams": [1], "epochs": 20, "num_draws": 4, "workers": 1, "point_fit": False}


def by_hand(train, test):
    """The predictive mean and variance of linear regression on standardised features and targets."""
    area, y = TABLE["Area (m²)"].to_numpy(), PRICE.to_numpy()
    scaled = (area - area[train].mean()) / area[train].std()
    features = y[train].std() * np.column_stack([scaled, pd.get_dummies(TABLE["town"]), np.ones(60)])
    covariance = np.linalg.inv(features[train].T @ features[train] / 1000**2 + np.eye(4))
    weights = covariance @ features[train].T @ (y[train] - y[train].mean()) / 1000**2
    return features[test] @ weights + y[train].mean(), 1000**2 + np.diag(features[test] @ covariance @ features[test].T)


@pytest.fixture(scope="module")
def prices():
    return cpe.sweep(cpe.models.linear, (TABLE[:40], PRICE[:40]), (TABLE[40:], PRICE[40:]), **EXACT)


@pytest.fixture(scope="module")
def kinds():
    return cpe.sweep(cpe.models.mlp, (TABLE[:40], KIND[:40]), (TABLE[40:], KIND[40:]), **QUICK)


def test_a_table_is_preprocessed_by_its_training_part_and_predicted_in_its_own_units(prices):
    mean, variance = by_hand(np.arange(40), np.arange(40, 60))
    expected = -stats.norm.logpdf(PRICE[40:], mean, variance**0.5).mean()
    assert prices.table["bayes_test"][1] == pytest.approx(expected, rel=1e-6)

    posterior, shuffled = prices.posterior(1), TABLE[40:].iloc[:, ::-1].rename(columns=str.upper).assign(extra=None)
    np.testing.assert_allclose(posterior.predict(shuffled).mean[:, 0], mean, rtol=1e-6)
    np.testing.assert_allclose(
        np.squeeze(posterior.interval(shuffled, 0.9)), stats.norm.interval(0.9, mean, variance**0.5)
    )
    with pytest.raises(ValueError, match=r"lacks the columns \['town'\]"):
        posterior.predict(TABLE.drop(columns="town"))
    with pytest.raises(ValueError, match=r"row 41, column 'Area \(m²\)' is missing"):
        posterior.predict(TABLE.drop(41).reindex(range(60)).assign(town="Ayr"))
    with pytest.warns(UserWarning, match="Row 0, column 'town' has 'Cork'"):
        posterior.predict(TABLE.assign(town="Cork"))


@pytest.mark.slow
def test_folds_test_each_example_once_on_a_fit_that_has_not_seen_it():
    study, fold = cpe.sweep(cpe.models.linear, (TABLE, PRICE), folds=4, **EXACT), assign_folds(PRICE, 4)
    losses = {"bayes_test": np.empty(60), "bayes_validation": np.empty(60)}
    for first in range(4):
        for shift, own in enumerate(losses.values()):
            rows = fold == (first + shift) % 4
            mean, variance = by_hand((fold - first) % 4 > 1, rows)
            own[rows] = -stats.norm.logpdf(PRICE[rows], mean, variance**0.5)
    for name, own in losses.items():
        assert study.table[name][1] == pytest.approx(own.mean(), rel=1e-6)
        assert study.table[f"{name}_se"][1] == pytest.approx(stats.sem(own), rel=1e-4)
    everything = np.arange(60)
    np.testing.assert_allclose(
        study.posterior(1).predict(TABLE).mean[:, 0], by_hand(everything, everything)[0], rtol=1e-6
    )


def test_text_labels_are_kept_and_imbalanced_classes_get_figures_of_their_own(kinds):
    posterior = kinds.posterior(1)
    assert posterior.classes == ["=large", "small"]
    terms = -np.log(np.exp(posterior.log_likelihoods((TABLE[40:], KIND[40:]), num_draws=4)).mean(axis=0))
    for entry in kinds.summary["panels"][0]["by_class"]:
        rows = KIND[40:] == posterior.classes[entry["class"]]
        assert entry["count"] == rows.sum()
        assert entry["bayes_test"][0]["value"] == pytest.approx(terms[rows].mean(), rel=1e-5)
    assert len(kinds.summary["panels"][0]["by_class"]) == 2
    with pytest.raises(ValueError, match="has the label 'Small'"):
        posterior.log_likelihoods((TABLE, KIND.str.title()[::-1].replace("=Large", "=large")))


@pytest.mark.slow
def test_an_export_serves_the_same_numbers_without_this_package(prices, kinds, tmp_path):
    posteriors = {"prices": prices.posterior(1), "kinds": kinds.posterior(1)}
    for name, posterior in posteriors.items():
        posterior.export(tmp_path / name, num_draws=5, seed=1)
    TABLE.to_json(tmp_path / "table.json", orient="split", double_precision=15)
    code = """
        import json, sys
        sys.modules["tfp_cpe"] = None
        import numpy as np, tensorflow as tf
        area, town = zip(*json.load(open(f"{sys.argv[1]}/table.json"))["data"])
        for name in ("prices", "kinds"):
            model = tf.saved_model.load(f"{sys.argv[1]}/{name}")
            served = model.serve({"Area (m²)": np.array(area), "town": tf.constant(town)})
            np.savez(f"{sys.argv[1]}/{name}.npz", **{key: value.numpy().tolist() for key, value in served.items()})
    """
    run_python(code, tmp_path)
    for name, posterior in posteriors.items():
        served, expected = np.load(tmp_path / f"{name}.npz"), posterior.predict(TABLE, num_draws=5, seed=1)
        for key in ("mean", "aleatoric", "epistemic", "total"):
            np.testing.assert_allclose(served[key], getattr(expected, key), rtol=1e-5, atol=1e-7)
    assert served["label"].astype(str).tolist() == [posterior.classes[i] for i in expected.mean.argmax(axis=1)]
    with pytest.raises(ValueError, match="already in use"):
        posterior.export(tmp_path)


def test_intervals_are_those_of_the_mixture():
    posterior = cpe.MeanField(cpe.to_variational(linear_model(1), initial_scale=2.0), cpe.likelihoods.Gaussian(0.5))
    draws, ends = posterior.predict_draws(DATA_B[0], num_draws=3), posterior.interval(DATA_B[0], 0.8, num_draws=3)
    for end, share in zip(ends, (0.1, 0.9), strict=True):
        np.testing.assert_allclose(stats.norm.cdf(end, draws, 0.5).mean(axis=0), share)


@pytest.mark.parametrize(
    ("x", "y", "message"),
    [
        (TABLE, np.arange(60) % 5 + 1, "could be classes or amounts"),
        (TABLE, np.arange(60) % 20, "could be classes or amounts"),
        (TABLE, KIND.where(KIND.index != 7), "row 7, column None is missing"),
        (TABLE, PRICE + 1e12, "Subtract an offset"),
    ],
)
def test_what_cannot_be_learned_from_is_refused(x, y, message):
    with pytest.raises(ValueError, match=message):
        cpe.sweep(cpe.models.linear, (x, y), (x, y))


@pytest.mark.parametrize("method", ["exact", "laplace", "mfvi", "sgld"])
def test_a_centred_prior_gives_its_closed_form(method):
    """Problem B under the prior N(4, 1) has the mean (4 + 5)/6 and the variance 1/6."""
    model = linear_model(1, kernel_initializer=keras.initializers.Constant(4.0))
    options = {"likelihood": cpe.likelihoods.Gaussian(1.0), "lams": [1], "workers": 1, "point_fit": False}
    options |= {"method": method, "num_draws": 100, "warm_start": True, "centre_prior": True, "verbose": False}
    options["prior"] = cpe.priors.Normal()
    with pytest.warns(UserWarning, match="used twice"):
        study = cpe.sweep(model, DATA_B, DATA_B, validation=DATA_B, **options)
    weights = study.posterior().predict_draws(np.ones((1, 1)), num_draws=100).ravel()
    assert abs(weights.mean() - 1.5) < 4.5 * np.sqrt(1 / 6 / cpe.metrics.effective_sample_size(weights))
    with pytest.raises(ValueError, match="never seen"):
        cpe.sweep(model, DATA_B, DATA_B, **options)


def test_a_warm_start_keeps_the_weights_and_can_freeze_batch_norm():
    model = keras.Sequential([keras.Input((1,)), keras.layers.BatchNormalization(), keras.layers.Dense(1)])
    model(DATA_B[0], training=True)
    train = as_examples("train", DATA_B)
    copy, _ = prepare(built_copy(model, train)[0], train, logits=False, freeze_batchnorm=True)
    built = ModelTemplate.of(copy, train, Start(warm_start=True), keeps_dropout=False).build()
    assert len(built.trainable_weights) == 2
    np.testing.assert_allclose(built(DATA_B[0], training=True), model(DATA_B[0]))


@pytest.mark.slow
@pytest.mark.parametrize(
    "method",
    [pytest.param("mfvi", marks=pytest.mark.slow), "sgld", "swag", pytest.param("laplace", marks=pytest.mark.slow)],
)
def test_a_subclassed_model_sweeps_with_the_prior_as_its_only_penalty(method, capsys):
    x, y = RNG.normal(size=(30, 2)), np.arange(30) % 3
    study = cpe.sweep(Network(), (x, y), (x, y), method=method, **QUICK | {"epochs": 8, "learning_rate": 0.01})
    printed = capsys.readouterr().out
    assert "replaces the weight regularizers" in printed
    assert "final softmax or sigmoid is removed" in printed
    assert ("Dropout is turned off" in printed) == (method != "swag")
    log_p = study.posterior(1).log_likelihoods((x, y), num_draws=4)
    assert cpe.metrics.bayes_loss(log_p).value == pytest.approx(study.table["bayes_test"][0], rel=1e-6)


def test_what_a_subclassed_model_froze_stays_frozen_and_the_rest_is_fresh():
    model, train = Network(), as_examples("train", (np.ones((3, 2)), np.arange(3)))
    model(train.x)
    model.hidden.trainable = False
    copy, _ = prepare(built_copy(model, train)[0], train, logits=True)
    built = ModelTemplate.of(copy, train, Start(), keeps_dropout=False).build()
    same = [np.array_equal(*pair) for pair in zip(built.get_weights()[::2], model.get_weights()[::2], strict=True)]
    assert (same, len(built.trainable_weights), built.losses) == ([True, False], 2, [])
    assert np.array_equal(built(train.x, training=True), built(train.x))


def test_sample_weights_in_fit_count_as_repeats_of_an_example():
    def loss(x, y, **weights):
        model = keras.Sequential(
            [keras.Input((1,)), cpe.layers.VariationalDense(1, initial_scale=1e-6, kernel_initializer="zeros")]
        )
        model.compile(keras.optimizers.SGD(0.0), cpe.likelihoods.Gaussian(1.0))
        logs = model.fit(x, y, callbacks=[cpe.TemperedELBO(len(y))], verbose=0, **weights).history
        return logs["loss"][0] * len(y)

    repeated = [part[[0, 1, 1, 1]] for part in DATA_B]
    assert loss(*DATA_B, sample_weight=np.array([1.0, 3.0])) == pytest.approx(loss(*repeated), rel=1e-5)


def test_a_constant_column_is_not_blown_up_and_shared_examples_are_noticed():
    with pytest.warns(UserWarning, match="100% of the test examples are training examples too"):
        study = cpe.sweep(cpe.models.linear, *[(TABLE.assign(rate=0.1), PRICE)] * 2, **EXACT | {"lams": [1]})
    assert study.posterior(1).preprocessing.inputs("x", TABLE.assign(rate=0.2))[0, -1] == pytest.approx(0.1)
