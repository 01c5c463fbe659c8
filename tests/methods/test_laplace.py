import keras
import numpy as np
import pytest
from keras import layers

import tfp_cpe as cpe
from tests.problems import DATA_B, LINEAR_REFERENCE, assert_covariance, linear_model, model_a, sweep_reference
from tfp_cpe.likelihoods import Categorical, Gaussian
from tfp_cpe.methods.laplace.method import _gain_of_newton_step
from tfp_cpe.priors import Normal
from tfp_cpe.training import curvature
from tfp_cpe.training.method import Target

LOSSES = ["gibbs_train", "gibbs_test", "bayes_test"]
STRUCTURES = ["diagonal", "kfac"]


def precision(posterior):
    (block,) = posterior._blocks
    return posterior._precision(block).item()


def images(count=40):
    rng = np.random.default_rng(0)
    return rng.normal(size=(count, 6, 6, 1)).astype("float32"), rng.integers(3, size=count)


def cnn():
    body = [layers.Conv2D(2, 3, activation="relu"), layers.BatchNormalization(name="norm"), layers.MaxPooling2D()]
    return keras.Sequential([keras.Input((6, 6, 1)), *body, layers.Flatten(), layers.Dense(4, "tanh"), layers.Dense(3)])


def moved(posterior):
    pairs = zip(posterior._variables, posterior.sample(0, 0), posterior.weights, strict=True)
    return [variable for variable, drawn, mode in pairs if not np.array_equal(drawn, mode)]


@pytest.mark.parametrize("structure", STRUCTURES)
@pytest.mark.parametrize(("shape", "batch_size"), [((2,), 1), ((2, 1), 2), ((2,), 2), ((2, 1), 1)])
def test_problem_b_has_precision_6_whatever_the_targets_shape_and_the_batch(structure, shape, batch_size, monkeypatch):
    monkeypatch.setattr("tfp_cpe.training.curvature._BATCH_SIZE", batch_size)
    posterior = cpe.laplace(
        linear_model(1), (DATA_B[0], DATA_B[1].reshape(shape)), Gaussian(1.0), prior=Normal(), structure=structure
    )
    assert precision(posterior) == pytest.approx(6)


def test_prior_lambda_and_scale_are_applied_to_the_raw_curvature():
    posterior = cpe.laplace(linear_model(1), DATA_B, Gaussian(1.0), prior=Normal(), lam=4)
    others = posterior.replace(lam=1), posterior.replace(prior=Normal(0.5)), posterior.replace(curvature_scale=10)
    assert [precision(p) for p in (*others, posterior)] == pytest.approx([6, 24, 201, 21])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("structure", "covariance"), [("kfac", np.array([[2, -1], [-1, 2]]) / 3), ("diagonal", np.eye(2) / 2)]
)
def test_draws_have_the_inverse_of_the_precision(structure, covariance):
    model = linear_model(2)
    posterior = cpe.laplace(model, (np.ones((1, 2)), [0.0]), Gaussian(1.0), structure=structure)
    assert_covariance(
        posterior.predict_draws(np.eye(2), num_draws=1500)[..., 0], model.get_weights()[0][:, 0], covariance
    )


@pytest.mark.slow
def test_kronecker_draws_follow_both_factors():
    model, x = linear_model(1, 3, use_bias=True), np.array([[2.0]])
    posterior = cpe.laplace(model, (x, [0]), Categorical(), prior=Normal(), structure="kfac", lam=5)
    p = Categorical().mean(model(x)).numpy()[0]
    covariance = np.linalg.inv(5 * np.kron([[4, 2], [2, 1]], np.diag(p) - np.outer(p, p)) + np.eye(6))
    draws = [posterior._vector(posterior.sample(k, 0), [0, 1]) for k in range(1500)]
    assert_covariance(draws, posterior._vector(model.get_weights(), [0, 1]), covariance)


def test_a_linearised_draw_is_the_networks_tangent():
    model, (x, y) = cnn(), images()
    tangent = cpe.laplace(model, (x, y), Categorical(), prior=Normal(1e-3))
    network, at_mode = tangent.replace(linearised=False), model(x).numpy()
    change = tangent.draw(0)(x) - at_mode
    assert np.median(np.abs(network.draw(0)(x) - at_mode - change)) < 0.02 * np.median(np.abs(change))
    # A thousand times the noise: the tangent scales with it, and the network doesn't.
    wide = tangent.replace(prior=Normal(1.0), lam=1e-6)
    np.testing.assert_allclose(wide.draw(0)(x) - at_mode, 1000 * change, atol=2e-3)
    assert np.abs(wide.replace(linearised=False).draw(0)(x) - wide.draw(0)(x)).max() > 1


def test_kfac_names_the_layers_that_it_leaves_fixed():
    model = cnn()
    before = model.get_weights()
    with pytest.warns(UserWarning, match=r"stay fixed: norm \(BatchNormalization\)\."):
        posterior = cpe.laplace(model, images(), Categorical(), structure="kfac")
    assert [variable.name for variable in moved(posterior)] == ["kernel", "bias"] * 3
    assert all(map(np.array_equal, before, model.get_weights()))


@pytest.mark.slow
@pytest.mark.parametrize("structure", STRUCTURES)
def test_the_last_layer_alone(structure):
    model = cnn()
    posterior = cpe.laplace(model, images(), Categorical(), structure=structure, last_layer=True)
    assert [v.path for v in moved(posterior)] == [v.path for v in model.layers[-1].weights]


def test_the_last_layer_is_the_last_whatever_its_class():
    model = keras.Sequential([keras.Input((2,)), layers.Dense(2), layers.EinsumDense("ab,bc->ac", 2, name="head")])
    data = np.eye(2), [0, 1]
    assert [v.path for v in moved(cpe.laplace(model, data, Categorical(), last_layer=True))] == [
        model.layers[-1].kernel.path
    ]
    with pytest.raises(ValueError, match="head has none"):
        cpe.laplace(model, data, Categorical(), last_layer=True, structure="kfac")


def test_kfac_has_the_exact_trace_before_global_pooling():
    model = keras.Sequential([keras.Input((6, 6, 1)), layers.Conv2D(3, 3), layers.GlobalAveragePooling2D()])
    x, y = images()
    diagonal, kfac = (cpe.laplace(model, (x + 3, y), Categorical(), structure=s)._blocks[0] for s in STRUCTURES)
    assert kfac.eigenvalues.sum() == pytest.approx(diagonal.eigenvalues.sum(), rel=1e-4)


@pytest.mark.slow
def test_the_tangent_of_embeddings_and_recurrent_layers():
    body = [layers.Embedding(5, 2), layers.LSTM(2), layers.Dense(3, activation=layers.PReLU("ones"))]
    model, x = keras.Sequential([keras.Input((4,), dtype="int32"), *body]), np.arange(24).reshape(6, 4) % 5
    tangent = cpe.laplace(model, (x, np.arange(6) % 3), Categorical(), prior=Normal(1e-4))
    linear, network = (p.draw(0)(x) - model(x).numpy() for p in (tangent, tangent.replace(linearised=False)))
    assert np.abs(linear - network).max() < 0.01 * np.abs(network).max()


def test_a_model_without_a_tangent_is_not_linearised():
    body = [layers.Conv2D(2, 3), layers.UpSampling2D(interpolation="bilinear"), layers.Flatten(), layers.Dense(3)]
    model = keras.Sequential([keras.Input((6, 6, 1)), *body])
    with pytest.raises(ValueError, match="linearised=False"):
        cpe.laplace(model, images(), Categorical())
    with pytest.raises(ValueError, match="linearised=False"):
        cpe.laplace(model, images(), Categorical(), linearised=False).replace(linearised=True)
    assert cpe.laplace(model, images(), Categorical(), last_layer=True).linearised


def test_frozen_weights_stay_fixed():
    model = cnn()
    model.layers[0].trainable = False
    assert [v.path for v in moved(cpe.laplace(model, images(), Categorical()))] == [
        v.path for v in model.trainable_weights
    ]


@pytest.mark.slow
def test_the_search_finds_the_scale_that_the_validation_data_wants():
    # The mode is 0, and the validation errors have variance 1 + x²/(c + 1) with c = 100.
    model = linear_model(1, kernel_initializer="zeros")
    posterior = cpe.laplace(model, ([[1.0]], [0.0]), Gaussian(1.0), prior=Normal())
    y = np.random.default_rng(0).normal(size=2000) * np.sqrt(1 + 30**2 / 101)
    tuned = posterior.tune_scale((np.full((2000, 1), 30.0), y), num_draws=100)
    assert (tuned.curvature_scale, posterior.curvature_scale) == (100, 1)
    both = posterior.tune_scale((np.full((2000, 1), 30.0), y * 2**-0.5), scale_prior=True, num_draws=100)
    assert (both.curvature_scale, precision(both)) == pytest.approx((100, 200))


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:KFAC can't")
@pytest.mark.parametrize(("structure", "linearised"), [("diagonal", False), ("kfac", True)])
def test_a_saved_posterior_gives_the_same_draws(structure, linearised, tmp_path):
    options = {"prior": Normal(0.3), "lam": 2, "structure": structure, "linearised": linearised}
    posterior = cpe.laplace(cnn(), images(), Categorical(), **options).replace(curvature_scale=3)
    posterior.save(tmp_path / "saved")
    found, expected = (
        p.log_likelihoods(images(), num_draws=3) for p in (cpe.load_posterior(tmp_path / "saved"), posterior)
    )
    np.testing.assert_array_equal(found, expected)


@pytest.mark.parametrize(
    ("name", "method"), [("orthogonal", "laplace"), ("orthogonal", "laplace-kfac"), ("correlated", "laplace-kfac")]
)
@pytest.mark.slow
def test_default_training_matches_the_exact_posterior(name, method):
    study = sweep_reference(name, method, num_draws=1000)
    exact = [[row[loss] for loss in LOSSES] for row in LINEAR_REFERENCE[name]["exact"]]
    print(f"{name}, {method}: error ≤ {np.abs(study.table[LOSSES].to_numpy() - exact).max():.4f}")
    np.testing.assert_allclose(study.table[LOSSES], exact, atol=0.02)
    assert study.table["converged"].all()
    assert not study.summary["panels"][0]["slopes_disagree"]


def test_a_newton_step_gains_the_distance_to_the_mode_in_nats_per_example():
    (x, y), lam = (np.array(part, float).ravel() for part in DATA_B), 4
    (model := linear_model(1)).set_weights([np.zeros((1, 1))])
    posterior = cpe.laplace(model, DATA_B, Gaussian(1.0), prior=Normal(), lam=lam)
    gain = _gain_of_newton_step(posterior, model, Target.checked(model, DATA_B, Normal(), Gaussian(1.0), lam))
    assert gain == pytest.approx((lam * x @ y) ** 2 / (2 * (lam * x @ x + 1)) / (lam * len(x)), rel=1e-5)


@pytest.mark.slow
def test_weights_short_of_the_mode_are_flagged():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(200, 2)) * [100, 0.02]
    data = x, x @ [0.1, 50] + 0.3 * rng.normal(size=200)
    options = {"lams": [1], "prior": Normal(100), "likelihood": Gaussian(0.3), "workers": 1, "num_draws": 3}
    study = cpe.sweep(linear_model(2), data, data, method="laplace-kfac", **options)
    assert "not at a mode" in study.warnings[0]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: cpe.laplace(cnn(), images(), Categorical(), prior=cpe.priors.Laplace()), "needs a Normal prior"),
        (lambda: cpe.laplace(cnn(), images(), Categorical(), structure="full"), "Choose from: diagonal, kfac"),
        (lambda: cpe.laplace(linear_model(1), DATA_B, Gaussian()), "no `noise_scale`"),
        (lambda: cpe.laplace(model_a(), (np.zeros((2, 2)), [0, 1]), Categorical()), "plain model"),
        (lambda: cpe.laplace(linear_model(1, trainable=False), DATA_B, Gaussian(1)), "no trainable weights"),
        (
            lambda: cpe.laplace(linear_model(20_000), (np.ones((1, 20_000)), [0]), Gaussian(1), structure="kfac"),
            "limit",
        ),
        (lambda: sweep_reference("orthogonal", ("laplace", {"tune_scale": True})), "Pass `validation="),
        (lambda: sweep_reference("orthogonal", ("laplace", {"linearized": False})), "Did you mean 'linearised'"),
        (lambda: sweep_reference("orthogonal", ("laplace", {"last_layer": "no"})), "True or False"),
    ],
)
def test_bad_input_is_refused(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_a_curvature_that_overflows_fails_its_own_fit_alone(monkeypatch):
    scales = iter([np.inf, 1.0])
    monkeypatch.setattr(curvature, "diagonal", lambda *_: np.full(4, next(scales)))
    table = sweep_reference("orthogonal", "laplace", lams=[1, 2], epochs=2, num_draws=3).table
    assert "diverged" in table["trouble"][1]  # The colder fit comes first.
    assert table["posterior"].notna().tolist() == [True, False]
