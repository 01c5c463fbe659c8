"""What every command does with no option set: its prior, its scaling, its draws, its best λ and its verdict."""

import keras
import numpy as np
import pandas as pd
import pytest
from keras import layers
from scipy import special, stats
from sklearn import datasets

import tfp_cpe as cpe
from tests.problems import LINEAR_REFERENCE, linear_model, sweep_reference
from tfp_cpe.cli.main import main
from tfp_cpe.estimators import BayesianRegressor
from tfp_cpe.metrics.enough_draws import MOST_DRAWS, growth_of_draws, with_grouped_draws
from tfp_cpe.metrics.estimate import Statistic
from tfp_cpe.metrics.losses import bayes_statistic
from tfp_cpe.notices import notice
from tfp_cpe.study.analysis.panel import Panel
from tfp_cpe.study.fitting.result import FitResult

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
QUICK = {"workers": 1, "verbose": False}
GAUSSIAN = cpe.likelihoods.Gaussian(1.0)
RNG = np.random.default_rng(0)
X = RNG.normal(5, 2, size=(300, 3))
Y = (X - 5) @ [1.0, -2.0, 0.5] + RNG.normal(size=300)
TRAIN, VALIDATION, TEST = ((X[rows], Y[rows]) for rows in np.split(np.arange(300), 3))


def wine(as_frame=False):
    x, y = datasets.load_wine(return_X_y=True, as_frame=as_frame)
    is_test = np.arange(len(y)) % 3 == 0
    return (x[~is_test], y[~is_test]), (x[is_test], y[is_test])


def exact(model, train=TRAIN, test=TEST, **options):
    return cpe.sweep(model, train, test, **{"method": "exact", "likelihood": GAUSSIAN, "lams": [1]} | QUICK | options)


def test_the_default_prior_is_fan_in_in_closed_form():
    precision = TRAIN[0].T @ TRAIN[0] + np.eye(3) * 3 / 2
    mean = exact(linear_model(3)).posterior(1).predict(np.eye(3)).mean.ravel()
    np.testing.assert_allclose(mean, np.linalg.solve(precision, TRAIN[0].T @ TRAIN[1]), rtol=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("flags", "prior"),
    [([], "FanIn()"), (["--prior-scale", "0.3"], "Normal(scale=0.3)"), (["--prior", "normal"], "Normal(scale=1.0)")],
)
def test_so_it_is_on_the_command_line_where_a_scale_alone_means_a_normal_prior(flags, prior, tmp_path):
    np.savez(tmp_path / "data.npz", x=X, y=Y)
    words = ["sweep", "--data", str(tmp_path / "data.npz"), "--model", "linear", "--method", "exact", "--lambda", "1"]
    assert main([*words, "--noise-scale", "1", "--out", str(tmp_path / "run"), *flags]) == 0
    assert cpe.Study(tmp_path / "run").table["prior"].tolist() == [prior]


@pytest.mark.slow
def test_a_variational_model_keeps_its_own_prior_and_is_asked_about_several():
    narrow = cpe.to_variational(linear_model(3), prior=cpe.priors.Normal(0.2))
    study = exact(narrow, method="mfvi", epochs=1, point_fit=False)
    assert study.table["prior"].tolist() == ["Normal(scale=0.2)"]
    study = exact(lambda shape, outputs: narrow, method="mfvi", epochs=1, point_fit=False)
    assert study.table["prior"].tolist() == ["Normal(scale=0.2)"]
    mixed = keras.Sequential([keras.Input((3,)), narrow, cpe.layers.VariationalDense(1)])
    with pytest.raises(cpe.InputError, match="different priors"):
        exact(mixed, method="mfvi")


@pytest.mark.slow
@pytest.mark.parametrize("as_frame", [True, False])
def test_a_default_sweep_on_wine_is_sound_as_a_table_and_as_raw_arrays(as_frame):
    (row,) = cpe.sweep(cpe.models.mlp, *wine(as_frame), lams=[1], point_fit=False, **QUICK).table.to_dict("records")
    assert row["gibbs_test"] < np.log(3)  # A single draw beats guessing. Under N(0, 1) it is over ten times as bad.
    assert row["accuracy"] >= 59 / 60


def frozen_hinge():
    """relu(x − 5), and then a trainable layer."""
    hinge = layers.Dense(1, "relu", trainable=False)
    model = keras.Sequential([keras.Input((1,)), hinge, layers.Dense(1)])
    hinge.set_weights([np.ones((1, 1)), np.array([-5.0])])
    return model


def embedding():
    return keras.Sequential([keras.Input((1,)), layers.Embedding(8, 1), layers.Flatten()])


def images(*first):
    return keras.Sequential([keras.Input((2, 2, 1)), *first, layers.Flatten(), layers.Dense(1)])


class Subclassed(keras.Model):
    def __init__(self, divisor, **options):
        super().__init__(**options)
        self.divisor, self.flatten, self.head = divisor, layers.Flatten(), layers.Dense(1)

    def call(self, x):
        return self.head(self.flatten(keras.ops.cast(x, "float32") / self.divisor))

    def get_config(self):
        return {"divisor": self.divisor}


class PlannedError(Exception):
    """Ends a run before its first fit."""


COLUMN, PIXELS = np.arange(40.0)[:, None] % 8, RNG.integers(0, 256, (40, 2, 2, 1), np.uint8)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("model", "x", "options", "is_scaled"),
    [
        (lambda: cpe.models.linear, COLUMN, {}, True),
        (lambda: cpe.models.linear((1,), 1), COLUMN, {}, True),
        (lambda: cpe.models.linear, COLUMN.tolist(), {}, True),
        (lambda: cpe.models.linear, COLUMN, {"prior": cpe.priors.FanIn()}, False),
        (lambda: linear_model(1), COLUMN, {}, False),
        (lambda: linear_model(1), pd.DataFrame(COLUMN), {"prior": cpe.priors.Normal()}, True),
        (frozen_hinge, pd.DataFrame(COLUMN), {}, False),
        (lambda: lambda shape, outputs: frozen_hinge(), pd.DataFrame(COLUMN), {}, False),
        (embedding, pd.DataFrame(COLUMN), {}, False),
        (images, PIXELS, {}, True),
        (lambda: Subclassed(divisor=1), PIXELS, {}, True),
        (lambda: Subclassed(divisor=255), PIXELS, {}, False),
        (lambda: images(layers.Lambda(lambda x: x / 255)), PIXELS, {}, False),
    ],
)
@pytest.mark.parametrize("command", [cpe.sweep, cpe.tune, cpe.compare, cpe.fit, cpe.explain])
def test_every_command_scales_by_one_rule(command, model, x, options, is_scaled, monkeypatch):
    def stop(options, settings, num_lams):
        raise PlannedError(settings[0].dataset.train.x)

    monkeypatch.setattr("tfp_cpe.study.experiment.place", stop)
    data = x, np.linspace(0, 1, 40)
    held_out = {} if command is cpe.tune else {"validation": data}
    if command is cpe.compare:
        options = options | {"methods": ["mfvi"]}
    with pytest.raises(PlannedError) as stopped:
        command(model(), data, data, likelihood=GAUSSIAN, verbose=False, **held_out, **options)
    assert np.mean(stopped.value.args[0]) == pytest.approx(0 if is_scaled else np.mean(np.asarray(x)), abs=1e-5)


def test_scaling_tokens_is_refused():
    with pytest.raises(cpe.InputError, match="tokens"):
        exact(embedding(), (COLUMN, COLUMN), (COLUMN, COLUMN), method="mfvi", standardise=True)


@pytest.mark.slow
def test_fit_gives_a_frozen_layer_the_inputs_that_it_was_made_for():
    x = np.linspace(0, 10, 500)[:, None]
    y = np.maximum(x - 5, 0) + 0.1 * np.random.default_rng(1).normal(size=x.shape)
    prediction = cpe.fit(frozen_hinge(), (x, y), minutes=1e-6, **QUICK).posterior().predict(np.array([[9.0]]))
    assert prediction.mean.item() == pytest.approx(4, abs=4 * np.sqrt(prediction.epistemic.item()))
    assert np.sqrt(prediction.epistemic.item()) < 0.05


@pytest.mark.slow
def test_an_estimator_gives_each_token_its_own_value():
    tokens, values = np.arange(480)[:, None] % 8, np.array([3.0, -1, 2, 0, -3, 1, -2, 4])
    y = values[tokens.ravel()] + 0.1 * np.random.default_rng(1).normal(size=480)
    estimator = BayesianRegressor(embedding(), minutes=1e-6, workers=1).fit(tokens, y)
    np.testing.assert_allclose(estimator.predict(tokens[:8]), values, atol=4.5 * 0.1 / np.sqrt(60))


def wide_problem():
    """So few examples for its weights that a draw says little of the model average, whose loss has a closed form."""
    rng = np.random.default_rng(2)
    x = rng.normal(size=(410, 40))
    y = x @ rng.normal(0, 0.5, 40) + 0.3 * rng.normal(size=410)
    return (x[:10], y[:10]), (x[10:], y[10:])


@pytest.mark.slow
def test_a_fit_takes_the_draws_that_its_loss_needs_and_predicts_with_them(monkeypatch):
    monkeypatch.setattr("tfp_cpe.metrics.enough_draws.MOST_DRAWS", 256)
    train, test = wide_problem()
    options = {"prior": cpe.priors.Normal(0.5), "likelihood": cpe.likelihoods.Gaussian(0.3), "point_fit": False}
    options |= {"method": ("laplace", {"tune_scale": False}), "epochs": 50}
    study = exact(linear_model(40), train, test, lams=[0.5, 1, 2], **options)
    row, posterior = study.table.iloc[1], study.posterior(1)
    variances = 1 / (np.sum(train[0] ** 2, axis=0) / 0.3**2 + 4)
    mean = posterior.predict(test[0]).mean.ravel()
    truth = -stats.norm.logpdf(test[1], mean, np.sqrt(test[0] ** 2 @ variances + 0.3**2)).mean()
    assert row["num_draws"] > 32
    assert cpe.metrics.bayes_loss(posterior.log_likelihoods(test)).value == pytest.approx(row["bayes_test"])
    assert np.isfinite(row["d_bayes_test_se"])
    few = exact(linear_model(40), train, test, num_draws=32, **options).table.iloc[0]
    assert few["num_draws"] == 32
    assert abs(row["bayes_test"] - truth) < abs(few["bayes_test"] - truth)


@pytest.mark.parametrize(
    ("sd", "num_draws", "growth"),
    [(0.01, 32, 1), (30, MOST_DRAWS // 4, 4), (30, MOST_DRAWS, 1)],
    ids=["no bias", "up to the limit", "at the limit"],
)
def test_draws_grow_only_while_they_bias_the_loss_and_have_room(sd, num_draws, growth):
    log_p = np.random.default_rng(0).normal(0, sd, size=(num_draws, 1000))
    assert growth_of_draws([bayes_statistic(log_p)], num_draws) == growth


@pytest.mark.slow
def test_under_folds_the_saved_posterior_predicts_with_the_draws_that_they_needed():
    options = {"prior": cpe.priors.Normal(0.5), "likelihood": cpe.likelihoods.Gaussian(0.3), "point_fit": False}
    x, y = wide_problem()[1]
    study = exact(linear_model(40), (x[:30], y[:30]), None, folds=3, method="laplace", epochs=50, **options)
    assert study.posterior(1).num_draws >= study.table["num_draws"].item() > 32


@pytest.mark.slow
def test_a_last_layer_on_512_features_has_the_loss_of_2048_draws():
    rng = np.random.default_rng(0)
    centres, labels = rng.normal(size=(10, 512)), np.arange(900) % 10
    x = np.maximum(0.15 * centres[labels] + rng.normal(size=(900, 512)), 0) * 12
    data = (x[:300], labels[:300]), (x[300:], labels[300:])
    study = cpe.sweep(linear_model(512, 10), *data, lams=[0.5, 1, 2], point_fit=False, **QUICK)
    for row in study.table.to_dict("records"):
        log_p = study.posterior(row["lam"]).log_likelihoods(data[1], num_draws=2048, seed=1)
        many, few = cpe.metrics.bayes_loss(log_p), cpe.metrics.bayes_loss(log_p[:32])
        assert few.value > many.value + 2 * many.stderr
        assert row["bayes_test"] == pytest.approx(many.value, abs=many.stderr)


def test_leaving_out_groups_of_draws_keeps_the_bias_and_the_variance():
    log_p = np.random.default_rng(0).normal(size=(4096, 5))
    loss, groups = bayes_statistic(log_p), np.arange(4096) % 32
    grouped = with_grouped_draws(loss, groups)
    by_definition = [np.mean(np.log(3968) - special.logsumexp(log_p[groups != k], axis=0)) for k in range(32)]
    assert np.corrcoef(grouped.without_draw, by_definition)[0, 1] > 0.999
    assert grouped.monte_carlo_error == pytest.approx(
        Statistic(loss.by_example, np.array(by_definition)).monte_carlo_error, rel=0.01
    )
    assert 31 * (grouped.without_draw.mean() - loss.value) == pytest.approx(
        4095 * (loss.without_draw.mean() - loss.value)
    )


@pytest.mark.slow
@pytest.mark.parametrize("has_validation", [True, False])
def test_laplace_is_no_worse_than_its_point_on_wine(has_validation):
    (x, y), test = wine()
    data = {"train": (x, y)}
    if has_validation:
        is_held = np.arange(len(y)) % 4 == 0
        data = {"train": (x[~is_held], y[~is_held]), "validation": (x[is_held], y[is_held])}
    methods = ["sgd", "laplace", "laplace-kfac", ("laplace", {"tune_scale": False})]
    table = cpe.compare(cpe.models.mlp, test=test, **data, methods=methods, baselines=False, **QUICK).table
    point, *tuned, raw = table.to_dict("records")
    assert raw["nll"] > point["nll"] + 3 * point["nll_se"]
    for row in tuned:
        assert row["nll"] <= point["nll"] + point["nll_se"]


@pytest.mark.slow
def test_a_laplace_approximation_that_is_exact_keeps_its_spread():
    study = exact(linear_model(3), validation=VALIDATION, method="laplace-kfac", standardise=True, point_fit=False)
    assert study.table["curvature_scale"].tolist() == [1]


NARROW = {"prior": cpe.priors.Normal(0.003), "validation": VALIDATION, "standardise": True}


@pytest.mark.slow
def test_the_default_grid_grows_until_the_loss_has_turned_and_a_given_one_stays():
    study = exact(linear_model(3), lams=None, **NARROW)
    assert study.best_lam > 1000
    assert "best-at-edge" not in str(study.summary["panels"][0]["warning_codes"])
    assert exact(linear_model(3), lams=[1, 2], **NARROW).table["lam"].tolist() == [1, 2]


def test_so_do_the_default_bounds_of_tune():
    options = NARROW | QUICK | {"method": "exact", "likelihood": GAUSSIAN}
    assert cpe.tune(linear_model(3), TRAIN, **options).best_lam > 1000
    assert cpe.tune(linear_model(3), TRAIN, bounds=(1 / 16, 256), **options).best_lam == 256


def test_a_fit_that_has_not_converged_is_chosen_only_if_none_has():
    def best(*unsettled):
        def fit(lam, loss):
            trouble = notice("unsettled") if lam in unsettled else None
            return FitResult(lam, 0, 10, {"bayes_validation": Statistic(np.full(3, loss))}, trouble=trouble)

        return Panel({lam: [fit(lam, loss)] for lam, loss in {1: 0.9, 2: 0.5, 4: 0.7}.items()}).best_lam()

    assert (best(), best(2), best(1, 2, 4)) == (2, 4, 2)


class Fixed(cpe.Method):
    def __init__(self, slope):
        self.slope = slope

    def fit(self, model, target, training, run):
        return cpe.Fit(cpe.Samples.from_weights(model, target.likelihood, [[np.full((1, 1), self.slope)]]))


def test_compare_chooses_its_winner_on_validation_data():
    x = np.linspace(-1, 1, 20)[:, None]
    options = {"methods": {"one": Fixed(1.0), "two": Fixed(2.0)}, "likelihood": GAUSSIAN, "baselines": False} | QUICK
    comparison = cpe.compare(linear_model(1), (x, x), (x, x), validation=(x, 2 * x), **options)
    assert comparison.summary["winner"] == {"method": "two", "chosen_on": "validation"}
    assert "Use two" in comparison._repr_html_()


@pytest.mark.slow
def test_a_verdict_by_an_approximation_names_it_and_claims_nothing_of_the_model():
    name = next(iter(LINEAR_REFERENCE))
    options = {"prior": cpe.priors.Normal(0.03), "lams": [0.5, 1, 2], "verbose": False, "point_fit": True}
    by_mfvi, by_closed_form = (sweep_reference(name, method, **options) for method in ("mfvi", "exact"))
    assert by_mfvi.verdict == by_closed_form.verdict == "cold"
    assert "cold under MFVI" in repr(by_mfvi)
    assert by_mfvi.plot().axes[0].get_title().endswith("\ncold under MFVI")
    assert by_closed_form.plot().axes[0].get_title().endswith("\nexact: cold")
    for claim in ("There is a cold posterior effect", "the posterior underfits"):
        assert claim in repr(by_closed_form) + by_closed_form.diagnosis
        assert claim not in repr(by_mfvi) + by_mfvi.diagnosis


def test_refit_slopes_pair_arrays_with_a_multiple_of_the_draws():
    log_p = np.random.default_rng(0).normal(size=(32, 50))
    arrays = [np.tile(log_p, (copies, 1)) + np.log(lam) for lam, copies in ((0.5, 4), (1, 1), (2, 2))]
    slope = cpe.metrics.refit_slopes([0.5, 1, 2], arrays, arrays)[1].gibbs_test
    assert (slope.value, slope.stderr) == pytest.approx((-1, 0), abs=1e-9)


@pytest.mark.slow
def test_sgd_is_refitted_at_the_lowest_rate_that_any_lambda_needed():
    options = {"method": "sgd", "prior": cpe.priors.Normal(0.01), "epochs": 100, "standardise": True}
    alone = [exact(linear_model(3), lams=[lam], **options).table["learning_rate"].item() for lam in (0.1, 10)]
    assert alone[0] < alone[1]
    assert exact(linear_model(3), lams=[0.1, 10], **options).table["learning_rate"].tolist() == [alone[0]] * 2


@pytest.mark.slow
def test_tune_compares_sgd_at_one_rate():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(120, 3))
    y = x[:, 0] + rng.normal(size=120)
    options = {"prior": cpe.priors.Normal(0.01), "likelihood": cpe.likelihoods.Gaussian(1.0), "method": "sgd"}
    options |= {"epochs": 100, "workers": 1, "verbose": False}
    problem = linear_model(3), (x[:60], y[:60]), (x[60:], y[60:])
    rates = cpe.tune(*problem, bounds=(0.25, 16), **options).table["learning_rate"]
    alone = cpe.sweep(*problem, lams=[16], point_fit=False, **options).table["learning_rate"].item()
    assert rates.nunique() == 1
    assert rates[0] < alone


@pytest.mark.slow
def test_laplace_as_a_function_tunes_its_spread_on_validation_data():
    (x, y), test = wine()
    x, test = (x - x.mean(axis=0)) / x.std(axis=0), ((test[0] - x.mean(axis=0)) / x.std(axis=0), test[1])
    model, likelihood = cpe.models.mlp((13,), 3), cpe.likelihoods.Categorical()
    model.compile(keras.optimizers.Adam(0.01), likelihood)
    model.fit(x, y, epochs=10, verbose=0)
    raw, tuned = (cpe.laplace(model, (x, y), likelihood, validation=held_out) for held_out in (None, test))
    point = float(likelihood(test[1], model(test[0])))
    assert cpe.metrics.bayes_loss(tuned.log_likelihoods(test)).value <= point + 0.001
    assert cpe.metrics.bayes_loss(raw.log_likelihoods(test)).interval()[0] > point
