"""Priors that go by a model's own tensors: around trained weights, by layer, and on the point weights."""

import keras
import numpy as np
import pytest
from keras import layers

import tfp_cpe as cpe
from tests.problems import linear_model, planned
from tfp_cpe.layers.weight import gaussian_weights
from tfp_cpe.priors import ByLayer, FanIn, Learned, Normal, Pretrained
from tfp_cpe.priors.term import prior_terms
from tfp_cpe.study.summarising import next_steps

pytestmark = [pytest.mark.filterwarnings("ignore::UserWarning"), pytest.mark.usefixtures("without_report")]

RNG = np.random.default_rng(0)
X = RNG.normal(size=(30, 3))
Y = X @ [1.0, -1.0, 0.5] + RNG.normal(size=30)
DATA = {"train": (X, Y), "test": (-X, -Y), "validation": (2 * X, 2 * Y)}
GAUSSIAN = cpe.likelihoods.Gaussian(1.0)


def root_mean_square(values):
    return np.sqrt(np.mean(np.square(values)))


def network():
    """A trained backbone under a fresh head."""
    backbone = keras.Sequential([keras.Input((3,)), layers.Dense(4, name="hidden"), layers.BatchNormalization()])
    backbone.name = "backbone"
    rng = np.random.default_rng(1)
    backbone.set_weights([rng.uniform(0.5, 2, weight.shape) for weight in backbone.weights])
    return keras.Sequential([keras.Input((3,)), backbone, layers.Dense(1, name="head")])


def trained_line():
    model = linear_model(3, use_bias=True)
    model.set_weights([np.array([[0.6], [-0.4], [0.9]]), np.array([0.5])])
    return model


def scales_of(model):
    return [gaussian.own_prior.scale for gaussian in gaussian_weights(model)]


def test_trained_tensors_get_a_prior_around_them_and_a_fresh_head_the_fan_in_prior(tmp_path):
    plain = network()
    kernel, bias = plain.get_weights()[:2]
    model = cpe.to_variational(plain, prior=Pretrained(0.2), scales="tied")
    model.save(tmp_path / "model.keras")
    for variational in (model, keras.saving.load_model(tmp_path / "model.keras")):
        expected = [0.2 * root_mean_square(kernel), 0.2 * root_mean_square(bias), np.sqrt(2 / 4), 0.15]
        assert scales_of(variational) == pytest.approx(expected)
        of_kernel, of_bias, *of_head = gaussian_weights(variational)
        np.testing.assert_array_equal(of_kernel.centre, kernel)
        np.testing.assert_array_equal(of_bias.centre, bias)
        assert [gaussian.centre for gaussian in of_head] == [None, None]


def test_a_tensor_that_training_left_at_zero_can_still_move():
    model = network()
    model.weights[0].assign(np.full((3, 4), 20.0))
    model.weights[1].assign(np.zeros(4))
    assert prior_terms(Pretrained().for_model(model), model)[1].scale == pytest.approx(0.3 * 0.015)


@pytest.mark.parametrize("is_bound", [False, True])
@pytest.mark.parametrize(
    "prior", [Normal(2.0), FanIn(), Pretrained(), ByLayer({"backbone": Pretrained(0.5), "head": Normal(0.1)})]
)
def test_a_rescaled_prior_is_wider_for_every_tensor_and_keeps_its_centres(prior, is_bound):
    model = network()
    bound = prior.for_model(model)
    wider = (bound if is_bound else prior).rescaled(3).for_model(model)
    assert prior.is_scalable
    expected = [3 * term.scale for term in prior_terms(bound, model)]
    assert [term.scale for term in prior_terms(wider, model)] == pytest.approx(expected)
    assert wider.digest_of_centres == bound.digest_of_centres


def test_a_prior_by_layer_is_scalable_only_if_all_its_parts_are():
    assert not ByLayer({"head": Normal(1.0), "*": cpe.priors.Prior()}).is_scalable


@pytest.mark.parametrize(
    ("is_trainable", "wider"), [(True, "Pretrained(scale=0.9, fresh_scale=3.0)"), (False, "FanIn(scale=3.0)")]
)
def test_a_suggested_wider_prior_reaches_a_fresh_head(is_trainable, wider):
    model = network()
    model.get_layer("backbone").trainable = is_trainable
    (setting,) = planned(model, **DATA, likelihood=GAUSSIAN, warm_start=True)
    (step,) = next_steps._other_priors("next-wider", [3], setting, is_scaling_ours=False)
    assert step.changes["prior"].written == [wider]


def test_the_innermost_name_decides_a_layers_prior():
    priors = {"backbone": Normal(2.0), "hidden": Normal(3.0), "*": Normal(4.0)}
    assert scales_of(cpe.to_variational(network(), prior=priors)) == [3, 3, 4, 4]
    model = network()
    bound = ByLayer(priors).for_model(model)
    assert [term.scale for term in prior_terms(bound, model)] == [3, 3, 2, 2, 4, 4]


def test_a_variational_model_takes_a_prior_by_layer():
    variational = cpe.to_variational(network())
    priors = {"backbone": Normal(2.0), "head": FanIn(bias_scale=5)}
    assert scales_of(cpe.to_variational(variational, prior=priors)) == pytest.approx([2, 2, np.sqrt(2 / 4), 5])
    (setting,) = planned(variational, **DATA, prior=priors, likelihood=GAUSSIAN, warm_start=True)
    assert setting.describe().prior_title.startswith("backbone: σ = 2")


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: cpe.to_variational(network(), prior={"haed": Normal()}), "head"),
        (lambda: cpe.to_variational(network(), prior={"head": Normal()}), "No prior is given for the weight"),
        (lambda: cpe.to_variational(network(), prior={"head": 0.1}), "must map the names of layers to priors"),
        (lambda: cpe.to_variational(cpe.to_variational(network()), prior=Pretrained()), "needs a plain model"),
        (lambda: cpe.kl_divergence(keras.Sequential([keras.Input((1,)), dense(Pretrained())])), "whole trained model"),
        (lambda: planned(network(), **DATA, prior=Pretrained(), warm_start=False), "warm_start=True"),
        (lambda: planned(network(), **DATA, prior={"*": Learned()}, warm_start=True), "only for a whole model"),
        (lambda: planned(network(), **DATA, prior=Normal().centred_on(trained_line()), warm_start=True), "another net"),
    ],
)
def test_a_prior_that_does_not_suit_the_model_is_refused(make, message):
    with pytest.raises(cpe.InputError, match=message):
        make()


def dense(prior):
    return cpe.layers.VariationalDense(1, prior=prior)


@pytest.mark.slow
def test_it_is_the_default_under_a_warm_start_alone():
    def default(**options):
        return planned(network(), **DATA, likelihood=GAUSSIAN, **options)[0].describe().prior

    assert default(warm_start=True) == "Pretrained(scale=0.3)"
    assert default(warm_start=False) == default(warm_start=True, centre_prior=True) == "FanIn()"


def closed_form(lam, temperature=1.0):
    """The mean and the covariance of the kernel and the bias of `trained_line`, under `Pretrained()`."""
    kernel, bias = trained_line().get_weights()
    scales = 0.3 * np.array([root_mean_square(kernel)] * 3 + [abs(bias[0])]) * np.sqrt(temperature)
    design = np.column_stack([X, np.ones(len(X))])
    covariance = np.linalg.inv(lam * design.T @ design + np.diag(scales**-2))
    return covariance @ (lam * design.T @ Y + np.append(kernel, bias) / scales**2), covariance


PROBES = np.vstack([np.eye(3), np.zeros(3)])
DESIGN_OF_PROBES = np.column_stack([PROBES, np.ones(4)])


@pytest.mark.parametrize(
    ("method", "has_width"),
    [
        ("exact", True),
        (("laplace", {"tune_scale": False}), False),
        ("mfvi", False),
        ("swag", False),
        pytest.param("hmc", True, marks=pytest.mark.slow),
        pytest.param("mclmc", True, marks=pytest.mark.slow),
        pytest.param("sgld", True, marks=pytest.mark.slow),
    ],
)
def test_every_method_finds_the_closed_form(method, has_width):
    draws = 400
    comparison = cpe.compare(
        trained_line(),
        **DATA,
        methods={"checked": method},
        likelihood=GAUSSIAN,
        warm_start=True,
        batch_size=10 if method == "swag" else None,
        num_draws=draws,
        baselines=False,
        workers=1,
        verbose=False,
    )
    mean, covariance = closed_form(lam=1)
    sd = np.sqrt(np.diag(DESIGN_OF_PROBES @ covariance @ DESIGN_OF_PROBES.T))
    found = comparison.posterior("checked").predict(PROBES, num_draws=draws)
    # Both are over 4 Monte Carlo standard errors, for draws that are worth half their number.
    np.testing.assert_array_less(np.abs(found.mean.ravel() - DESIGN_OF_PROBES @ mean), 0.3 * sd)
    if has_width:
        np.testing.assert_allclose(np.sqrt(found.epistemic.ravel()), sd, rtol=0.2)


@pytest.mark.slow
@pytest.mark.parametrize("method", ["exact", "mfvi"])
def test_a_sweep_in_t_tempers_it_around_its_centre(method):
    options = {"likelihood": GAUSSIAN, "warm_start": True, "num_draws": 400, "verbose": False}
    study = cpe.sweep(trained_line(), **DATA, temperatures=[0.25], method=method, **options)
    mean, covariance = closed_form(lam=4, temperature=0.25)
    assert method == "exact" or study.posterior(4).num_draws == 400
    found = study.posterior(4).predict(PROBES).mean.ravel()
    np.testing.assert_allclose(found, DESIGN_OF_PROBES @ mean, atol=0.3 * np.sqrt(2 * covariance.max()))


@pytest.mark.parametrize("method", ["exact", "mfvi"])
def test_a_prior_may_lie_around_another_network_than_the_one_that_is_fitted(method, tmp_path):
    def sweep(centre):
        other = linear_model(3, kernel_initializer=keras.initializers.Constant(centre))
        prior = Normal(0.01).centred_on(other)
        options = {"likelihood": GAUSSIAN, "method": method, "lams": [1], "point_fit": False, "verbose": False}
        return cpe.sweep(linear_model(3), **DATA, prior=prior, out=tmp_path, **options)

    precision = X.T @ X + np.eye(3) / 0.01**2
    expected = np.linalg.solve(precision, X.T @ Y + 0.2 / 0.01**2)
    np.testing.assert_allclose(sweep(0.2).posterior(1).predict(np.eye(3)).mean.ravel(), expected, atol=0.01)
    with pytest.raises(cpe.InputError, match="centre"):
        sweep(-0.2)


def test_freezing_a_layer_leaves_the_other_tensors_their_centres():
    model = keras.Sequential([keras.Input((3,)), layers.Dense(3), layers.Dense(3)])
    prior = Normal().centred_on(model)
    model.layers[0].trainable = False
    terms = prior_terms(prior, model)
    assert [float(term.penalty(weight)) for term, weight in zip(terms, model.trainable_weights, strict=True)] == [0, 0]


@pytest.mark.slow
def test_the_last_layer_can_be_fitted_alone():
    plain = network()
    options = {"likelihood": GAUSSIAN, "warm_start": True, "epochs": 5, "num_draws": 4, "point_fit": False}
    study = cpe.sweep(plain, **DATA, lams=[1], method=("mfvi", {"last_layer": True}), verbose=False, **options)
    fitted = study.posterior(1)._model
    assert [gaussian.mean.shape for gaussian in gaussian_weights(fitted)] == [(4, 1), (1,)]
    for after, before in zip(fitted.get_layer("backbone").get_weights(), plain.layers[0].get_weights(), strict=True):
        np.testing.assert_array_equal(after, before)


@pytest.mark.slow
def test_normalisation_layers_get_the_prior_and_keep_it_in_a_file(tmp_path):
    plain = network()
    gamma, beta = plain.get_weights()[2:4]
    penalty = (np.sum((gamma - 1) ** 2) + np.sum(beta**2)) / (2 * 0.5**2)
    cpe.to_variational(plain, prior=Normal(0.5)).save(tmp_path / "model.keras")
    model = keras.saving.load_model(tmp_path / "model.keras")
    model.compile(keras.optimizers.SGD(0.0), GAUSSIAN)
    logs = model.fit(X, Y, batch_size=30, callbacks=[cpe.TemperedELBO(30, lam=2)], verbose=0).history
    assert logs["loss"][0] - logs["nll"][0] == pytest.approx((logs["kl"][0] + penalty) / 60, rel=1e-4)

    back = cpe.to_plain(model)
    assert [weight.regularizer for weight in back.weights] == [None] * len(back.weights)


@pytest.mark.slow
def test_a_sweep_pulls_a_gain_that_the_data_cannot_see_to_the_priors_centre():
    head = layers.Dense(1, kernel_initializer="zeros", trainable=False)
    norm = layers.LayerNormalization(gamma_initializer=keras.initializers.Constant(1.5))
    model = keras.Sequential([keras.Input((3,)), layers.Dense(2), norm, head])
    options = {"likelihood": GAUSSIAN, "num_draws": 4, "point_fit": False, "verbose": False}
    fitted = cpe.sweep(model, **DATA, lams=[1], **options).posterior(1)._model
    np.testing.assert_allclose(fitted.get_layer(norm.name).gamma, 1, atol=0.01)


@pytest.mark.slow
@pytest.mark.parametrize("width", [0.3, 0.003])
def test_a_first_step_of_fine_tuning_follows_the_prior_up_to_a_limit(width):
    plain = network()
    model = cpe.to_variational(plain, prior=Pretrained(width), scales="tied")
    model.compile(cpe.ScaledAdam(fine_tuning=True), GAUSSIAN)
    model.fit(X, Y, batch_size=30, callbacks=[cpe.TemperedELBO(30)], verbose=0)
    after = cpe.to_plain(model).get_weights()
    for position in (0, 2):  # A kernel, and the gain of BatchNorm.
        before = plain.get_weights()[position]
        step = min(0.001, width * root_mean_square(before) / 60)
        np.testing.assert_allclose(np.abs(after[position] - before), step, rtol=0.01)
