import keras
import numpy as np
import pytest
from scipy import stats
from sklearn import ensemble, linear_model

import tfp_cpe as cpe
from tests.problems import planned
from tfp_cpe.inputs.examples import Examples
from tfp_cpe.methods.baselines.network import EarlyStopped
from tfp_cpe.study import baselines

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

RNG = np.random.default_rng(0)
X = RNG.normal(size=(900, 3))
Y = X @ [1.0, -2.0, 0.5] + RNG.normal(size=900)
TRAIN, VALIDATION, TEST = ((X[own], Y[own]) for own in np.split(np.arange(900), 3))
EXACT = {"likelihood": cpe.likelihoods.Gaussian(1.0), "method": "exact", "verbose": False}


@pytest.mark.slow
def test_a_finished_sweep_gets_its_best_fit_scored_beside_the_baselines(tmp_path):
    options = {"validation": VALIDATION, "lams": [1, 2], "prior": [cpe.priors.Normal(0.01), cpe.priors.Normal(1.0)]}
    study = cpe.sweep(cpe.models.linear, TRAIN, TEST, out=tmp_path, **options, **EXACT)
    assert "--baselines" in (tmp_path / "report.html").read_text(encoding="utf-8")

    study = cpe.sweep(cpe.models.linear, TRAIN, TEST, baselines=True, out=tmp_path, **options, **EXACT)
    scores = {own["role"]: own for own in study.summary["baselines"]}
    losses = {role: own["bayes_test"]["value"] for role, own in scores.items()}
    best = study.table.loc[study.table["bayes_validation"].idxmin()]
    assert (best["prior_scale"], best["bayes_test"]) == pytest.approx((1, losses["chosen"]))
    constant = -stats.norm.logpdf(TEST[1], TRAIN[1].mean(), TRAIN[1].std()).mean()
    for role, truth in {"constant": constant, "linear": losses["chosen"], "plain": losses["chosen"]}.items():
        assert losses[role] == pytest.approx(truth, abs=scores[role]["bayes_test"]["stderr"] / 2)
    assert scores["constant"]["gain"]["value"] == pytest.approx(losses["constant"] - losses["chosen"])
    assert "<td>plain network</td>" in (tmp_path / "report.html").read_text(encoding="utf-8")


@pytest.mark.slow
def test_a_stream_and_a_variational_model_get_the_baselines_that_they_allow():
    import tensorflow as tf

    def stream():
        return tf.data.Dataset.from_tensor_slices((TRAIN[0].astype("float32"), TRAIN[1] > 0)).batch(100)

    model, validation = cpe.to_variational(cpe.models.linear((3,), 1)), (VALIDATION[0], VALIDATION[1] > 0)
    tuning = cpe.tune(model, stream, validation, bounds=(1, 2), epochs=50, baselines=True, workers=1, verbose=False)
    losses = {own["role"]: own["bayes_test"]["value"] for own in tuning.summary["baselines"]}
    assert list(losses) == ["chosen", "plain", "constant"]
    assert losses["plain"] < losses["constant"] == pytest.approx(np.log(2), abs=0.02)


@pytest.mark.long
def test_a_plain_network_that_could_fit_the_noise_is_no_straw_man():
    data = (X[:60], Y[:60]), TEST
    result = cpe.fit(None, *data, validation=(X[60:80], Y[60:80]), minutes=1e-6, workers=1, verbose=False)
    plain, constant = result.summary["scores"][3:]
    assert plain["role"] == "plain"
    assert plain["bayes_test"]["value"] < constant["bayes_test"]["value"]
    assert plain["coverage"]["high"] > 0.85


@pytest.mark.slow
def test_the_plain_baseline_keeps_the_model_and_augmentation_of_its_panel(monkeypatch):
    models = [cpe.models.mlp, cpe.models.linear]
    augments = [keras.layers.GaussianNoise(1.0), "none"]
    settings = planned(models, TRAIN, TEST, augment=augments, likelihood=EXACT["likelihood"])
    grids = []

    def record(of_baselines, *_):
        grids[:] = of_baselines
        raise StopIteration

    monkeypatch.setattr(baselines, "fit_grids", record)
    assert len(settings) == 4
    for setting in settings:
        with pytest.raises(StopIteration):
            baselines.fit_baselines(setting, None, "panel")
        (plain,) = (grid.setting for grid in grids if grid.setting.name == "panel-plain")
        assert plain.whole.num_weights == setting.whole.num_weights
        assert plain.augment == setting.augment


@pytest.mark.slow
def test_the_plain_baseline_of_a_linear_model_on_few_rows_reaches_least_squares():
    """Keras's usual learning rate would leave it far from there, so this fails unless the higher one is tried."""
    x, y = TRAIN[0][:100], TRAIN[1][:100]
    model = keras.Sequential([keras.Input((3,)), keras.layers.Dense(1, use_bias=False, kernel_initializer="zeros")])
    train = Examples(x.astype("float32"), y[:, None].astype("float32"))
    target = cpe.Target(train, cpe.priors.Normal(), cpe.likelihoods.Gaussian(1.0), lam=1)
    run = cpe.Run(seed=0, num_draws=1, report=lambda share: None, scratch=None, validation=target.train)
    found = EarlyStopped().fit(model, target, cpe.Training(), run).posterior.predict(np.eye(3)).mean.ravel()
    np.testing.assert_allclose(found, np.linalg.lstsq(x, y)[0], atol=0.1)  # A weight's standard error.


def scores_of(run):
    return {entry["role"]: entry["bayes_test"] for entry in run.summary["baselines"]}


@pytest.mark.slow
@pytest.mark.parametrize("batch_norm", [False, True])
def test_on_200_small_images_the_baselines_are_what_a_careful_user_gets(batch_norm):
    data = cpe.data.demo()
    train, validation, test = (
        (x[:size, ::2, ::2], y[:size]) for (x, y), size in zip(data, (200, 200, 1000), strict=True)
    )

    def network(shape, outputs):
        normalisation = [keras.layers.BatchNormalization(momentum=0.9)] if batch_norm else []
        body = keras.layers.Conv2D(16, 3), *normalisation, keras.layers.ReLU(), keras.layers.Flatten()
        return keras.Sequential([keras.Input(shape), *body, keras.layers.Dense(outputs)])

    options = {"prior": cpe.priors.Normal(0.001), "epochs": 1, "lams": [1], "point_fit": False, "workers": 1}
    scores = scores_of(cpe.sweep(network, train, test, validation=validation, baselines=True, verbose=False, **options))

    by_hand = network((14, 14, 1), 10)
    by_hand.compile("adam", keras.losses.SparseCategoricalCrossentropy(from_logits=True))
    stopping = keras.callbacks.EarlyStopping(patience=10, restore_best_weights=True)
    by_hand.fit(*train, validation_data=validation, epochs=200, callbacks=[stopping], verbose=0)
    assert scores["plain"]["value"] == pytest.approx(
        by_hand.evaluate(*test, verbose=0), abs=2 * scores["plain"]["stderr"]
    )

    logistic = linear_model.LogisticRegression(C=0.1, max_iter=500).fit(train[0].reshape(200, -1), train[1])
    loss = -logistic.predict_log_proba(test[0].reshape(1000, -1))[np.arange(1000), test[1]].mean()
    assert scores["linear"]["value"] == pytest.approx(loss, abs=2 * scores["linear"]["stderr"])
    assert "boosting" not in scores


@pytest.mark.slow
def test_compare_shows_baselines_that_depend_on_no_prior():
    y = np.sign(X[:, 0]) * np.sign(X[:, 1]) + 0.3 * RNG.normal(size=900)
    data = (X[:600], y[:600]), (X[600:], y[600:])
    options = {"methods": ["exact"], "likelihood": EXACT["likelihood"], "verbose": False}
    runs = [cpe.compare(cpe.models.linear, *data, prior=cpe.priors.Normal(scale), **options) for scale in (1e-3, 10)]
    narrow, wide = map(scores_of, runs)
    assert list(narrow) == ["chosen", "linear", "boosting", "plain", "constant"]
    assert all(narrow[role] == wide[role] for role in list(narrow)[1:])
    errors = data[1][1] - ensemble.HistGradientBoostingRegressor(random_state=0).fit(*data[0]).predict(data[1][0])
    by_hand = -stats.norm.logpdf(errors, 0, np.sqrt(np.mean(errors**2))).mean()
    assert narrow["boosting"]["value"] < by_hand + narrow["boosting"]["stderr"]
    assert "boosted trees" in repr(runs[0])
    assert "<td>boosted trees</td>" in runs[0]._repr_html_()


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["counts", "labels", "one-hot", "amounts"])
def test_the_linear_baseline_has_the_true_loss_of_each_kind_of_target(kind):
    rng, inner = np.random.default_rng(1), X[:, :2] * [0.7, -1]
    if kind == "counts":
        likelihood, truth = cpe.likelihoods.Poisson(), stats.poisson(np.exp(inner))
    elif kind == "amounts":
        likelihood, truth = cpe.likelihoods.Gaussian(1.0), stats.norm(inner, [0.1, 3])
    else:
        likelihood, truth = cpe.likelihoods.Bernoulli(), stats.bernoulli(1 / (1 + np.exp(-inner)))
    y = truth.rvs(inner.shape, random_state=rng)
    log_p = truth.logpdf(y) if kind == "amounts" else truth.logpmf(y)
    if kind == "one-hot":
        likelihood, y, log_p = cpe.likelihoods.Categorical(), np.eye(2)[y[:, 0]], log_p[:, :1]
    model = keras.Sequential([keras.Input((3,)), keras.layers.Dense(2)])
    options = {"methods": ["sgd"], "likelihood": likelihood, "epochs": 1, "workers": 1, "verbose": False}
    score = scores_of(cpe.compare(model, (X[:600], y[:600]), (X[600:], y[600:]), **options))["linear"]
    assert score["value"] == pytest.approx(-log_p[600:].sum(axis=1).mean(), abs=score["stderr"])


def test_baselines_need_validation_data():
    with pytest.raises(cpe.InputError, match="Pass `validation="):
        cpe.sweep(cpe.models.linear, TRAIN, TEST, baselines=True, **EXACT)
