"""Ensembles, merged posteriors, MC dropout and temperature scaling."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from scipy import special

import tfp_cpe as cpe
from tests.problems import BLOBS, DATA_B, assert_mean, linear_model
from tfp_cpe.methods.dropout.posterior import DropoutMasks
from tfp_cpe.posteriors.point import Point
from tfp_cpe.study.fitting.job import Job

CATEGORICAL, GAUSSIAN = cpe.likelihoods.Categorical(), cpe.likelihoods.Gaussian(1.0)
X = BLOBS[0].astype("float32")

pytestmark = pytest.mark.usefixtures("without_report")


def compare(*arguments, **options):
    return cpe.compare(*arguments, baselines=False, workers=1, **options)


def network(*middle, activation="tanh"):
    return keras.Sequential([keras.Input((2,)), keras.layers.Dense(5, activation), *middle, keras.layers.Dense(3)])


def test_a_deep_ensemble_averages_ordinary_fits_and_resumes_member_by_member(tmp_path, monkeypatch):
    options = {"methods": ["sgd", ("ensemble", {"members": 3})], "epochs": 20, "out": tmp_path}
    comparison = compare(model := network(), BLOBS, BLOBS, **options)
    single, ensemble = (comparison.posterior(name) for name in comparison.table["method"])
    each = np.vstack([member.log_likelihoods(BLOBS) for member in ensemble.members])
    np.testing.assert_array_equal(each[:1], single.log_likelihoods(BLOBS))
    assert len(np.unique(each, axis=0)) == comparison.table["num_draws"][1] == 3
    assert comparison.table["nll"][1] == pytest.approx(np.mean(np.log(3) - special.logsumexp(each, axis=0)))

    for name in ("method1-seed0", "method1-seed0-member1"):
        (tmp_path / "state" / "fits" / f"{name}.fit").unlink()
    run, again = Job.run, []
    monkeypatch.setattr(Job, "run", lambda job, *arguments: again.append(job.key) or run(job, *arguments))
    assert compare(model, BLOBS, BLOBS, **options).table["nll"].equals(comparison.table["nll"])
    assert again == ["method1-seed0-member1", "method1-seed0"]


@pytest.mark.slow
def test_an_mfvi_ensemble_with_batchnorm_runs_in_workers_at_any_seed():
    options = {"method": ("mfvi-ensemble", {"members": 2}), "lams": [1], "seeds": [3], "num_draws": 5, "epochs": 20}
    model, prior = network(keras.layers.BatchNormalization()), cpe.priors.Learned()
    study = cpe.sweep(model, BLOBS, BLOBS, prior=prior, workers=2, point_fit=False, **options)
    log_p = study.posterior(1).log_likelihoods(BLOBS, num_draws=5, seed=3)
    assert len(log_p) == study.table["num_draws"][0] == 6
    assert cpe.metrics.bayes_loss(log_p).value == pytest.approx(study.table["bayes_test"][0])


MAKERS = {
    "mean-field": lambda: cpe.MeanField(cpe.to_variational(network(), initial_scale=0.3), CATEGORICAL),
    "linearised": lambda: cpe.laplace(network(), BLOBS, CATEGORICAL),
    "dropout": lambda: DropoutMasks(network(keras.layers.Dropout(0.3)), CATEGORICAL),
}


@pytest.mark.slow
@pytest.mark.parametrize("make", MAKERS.values(), ids=MAKERS)
def test_a_merged_posterior_has_its_members_draws_also_when_saved_and_exported(make, tmp_path):
    first, second, third = make(), make(), make()
    expected = np.vstack([own.predict_draws(X, num_draws=6)[k::3] for k, own in enumerate((first, second, third))])
    first.merge(second).merge(third).save(tmp_path / "merged")
    merged = cpe.load_posterior(tmp_path / "merged")
    np.testing.assert_allclose(merged.predict_draws(X, num_draws=6), expected, rtol=1e-5)
    merged.export(tmp_path / "served", num_draws=6)
    exported = tf.saved_model.load(str(tmp_path / "served"))
    np.testing.assert_allclose(exported.serve(X)["mean"], expected.mean(0), rtol=1e-4)


def test_only_different_posteriors_of_one_model_are_merged():
    point = Point(network(), CATEGORICAL)
    others = {
        "differ in their model": Point(network(activation="relu"), CATEGORICAL),
        "differ in their likelihood": Point(network(), cpe.likelihoods.Categorical(2)),
        "differ in their kind": MAKERS["mean-field"](),
        "are the same": point,
    }
    for message, other in others.items():
        with pytest.raises(cpe.InputError, match=message):
            point.merge(other)


@pytest.mark.slow
@pytest.mark.parametrize("kind", [keras.layers.Dropout, keras.layers.GaussianDropout])
def test_dropouts_draws_have_its_moments_and_are_fixed_functions(kind):
    model = keras.Sequential([keras.Input((3,)), kind(0.2), keras.layers.Dense(1, kernel_initializer="ones")])
    posterior, x = DropoutMasks(model, GAUSSIAN), np.array([[1.0, 2, 3], [2, 4, 6]])
    draws = posterior.predict_draws(x, num_draws=500, batch_size=1)[..., 0]
    np.testing.assert_allclose(draws[:, 1], 2 * draws[:, 0], rtol=1e-5)
    assert_mean(np.stack([draws[:, 0], (draws[:, 0] - 6) ** 2], axis=1), [6, 14 * 0.2 / 0.8])
    np.testing.assert_allclose(model(x), [[6], [12]])


def test_spatial_dropout_drops_whole_channels():
    model = keras.Sequential([keras.Input((4, 8)), keras.layers.Dense(8), keras.layers.SpatialDropout1D(0.5)])
    is_dropped = DropoutMasks(model, GAUSSIAN).draw(0)(np.ones((2, 4, 8))) == 0
    assert (is_dropped == is_dropped[0, 0]).all()
    assert 0 < is_dropped.mean() < 1


@pytest.mark.slow
def test_mc_dropout_adds_dropout_only_where_there_is_none():
    options = {"methods": ["mc-dropout"], "epochs": 10}
    for model, is_added in ((network(), True), (network(keras.layers.Dropout(0.3)), False)):
        comparison = compare(model, BLOBS, BLOBS, **options)
        assert ("that is added at the rate 0.1" in " ".join(comparison.summary["notices"])) == is_added
        assert (comparison.posterior("mc-dropout").predict(X).epistemic > 0).all()
    with pytest.raises(cpe.InputError, match="needs a Dropout layer"):
        compare(cpe.models.linear, BLOBS, BLOBS, **options)


def test_temperature_scaling_finds_the_validation_optimum_and_keeps_the_labels():
    held_out = BLOBS[0], np.where(np.arange(60) % 4, BLOBS[1], 0)
    options = {"methods": ["sgd", "temperature-scaling"], "epochs": 100}
    comparison = compare(network(), BLOBS, held_out, validation=held_out, **options)
    logits, (plain, scaled) = comparison.posterior("sgd").draw(0)(X), (row for _, row in comparison.table.iterrows())
    temperatures = np.geomspace(0.2, 5, 3001)
    losses = [-special.log_softmax(logits / own, axis=1)[np.arange(60), held_out[1]].mean() for own in temperatures]
    assert scaled["scaled_by"] == pytest.approx(temperatures[np.argmin(losses)], rel=2e-3)
    assert (scaled["nll"], scaled["accuracy"]) == pytest.approx((min(losses), plain["accuracy"]), rel=1e-5)


def test_in_regression_it_scales_the_noise_and_refuses_a_likelihood_with_none():
    held_out, options = (DATA_B[0], np.array([4.0, -2.0])), {"methods": ["temperature-scaling"]}
    comparison = compare(linear_model(1), DATA_B, held_out, validation=held_out, likelihood=GAUSSIAN, **options)
    noise_scale = comparison.posterior("temperature-scaling").likelihood.noise_scale
    assert noise_scale == pytest.approx(comparison.table["rmse"][0], rel=1e-4)
    with pytest.raises(cpe.InputError, match="logits or a noise scale"):
        compare(linear_model(1), DATA_B, DATA_B, validation=DATA_B, likelihood=cpe.likelihoods.Poisson(), **options)
    with pytest.raises(cpe.InputError, match="'temperature-scaling' chooses on validation data"):
        compare(linear_model(1), DATA_B, DATA_B, likelihood=GAUSSIAN, **options)


def test_members_in_one_mode_give_independent_draws():
    def member(seed):
        keras.utils.set_random_seed(seed)
        model = keras.Sequential([keras.Input((1,)), cpe.layers.VariationalDense(1, initial_scale=100.0)])
        return cpe.MeanField(model, GAUSSIAN)

    first, second = np.split(member(0).merge(member(1)).predict_draws([[0.0]], num_draws=200).ravel() / 100, 2)
    assert_mean((first * second)[:, None], [0])


def test_dropout_is_not_added_to_inputs_that_were_only_normalised():
    (normalise := keras.layers.Normalization()).adapt(X)
    layers = [keras.Input((2,)), normalise, keras.layers.Dense(5, "tanh"), keras.layers.Dense(3, name="head")]
    options = {"methods": ["mc-dropout"], "epochs": 1, "num_draws": 3}
    notices = compare(keras.Sequential(layers), BLOBS, BLOBS, **options).summary["notice_codes"]
    assert [own["layers"] for own in notices if own["code"] == "dropout-added"] == [["head"]]
