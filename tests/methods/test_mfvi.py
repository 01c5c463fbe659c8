import keras
import numpy as np
import pytest

import tfp_cpe as cpe
from tests.problems import DATA_B, LINEAR_REFERENCE, linear_model, sweep_reference
from tfp_cpe.inputs.gathering import as_examples
from tfp_cpe.methods.mfvi.method import MFVI, use_local_noise
from tfp_cpe.methods.mfvi.schedule import has_settled
from tfp_cpe.training.method import Run, Target, Training

LOSSES = ["gibbs_train", "gibbs_test", "bayes_test"]


@pytest.mark.parametrize("name", LINEAR_REFERENCE)
def test_default_training_finds_the_mean_field_optimum(name):
    study = sweep_reference(name, "mfvi", num_draws=1000)
    best = [[row[loss] for loss in LOSSES] for row in LINEAR_REFERENCE[name]["mean_field"]]
    print(f"{name}, mfvi: error ≤ {np.abs(study.table[LOSSES].to_numpy() - best).max():.4f}")
    for (_, row), expected in zip(study.table.iterrows(), LINEAR_REFERENCE[name]["mean_field"], strict=True):
        assert row["converged"]
        for loss in LOSSES:
            assert row[loss] == pytest.approx(expected[loss], abs=0.02)
            if row["lam"] == 1:
                assert row[f"d_{loss}"] == pytest.approx(expected[f"d_{loss}"], rel=0.25)
    (panel,) = study.summary["panels"]
    assert panel["slopes_disagree"] == (name == "correlated")
    assert [pair["ratio"] for pair in panel["stationarity"][:2]] == pytest.approx([1, 1], abs=0.25)


@pytest.mark.slow
def test_a_regularized_model_gets_problem_bs_posterior_and_a_notice():
    model = linear_model(1, kernel_regularizer=keras.regularizers.L2(10.0))
    options = {"lams": [1, 4], "likelihood": cpe.likelihoods.Gaussian(1), "workers": 1, "num_draws": 3}
    study = cpe.sweep(model, DATA_B, DATA_B, prior=cpe.priors.Normal(), point_fit=False, **options)
    assert "replaces the weight regularizers" in " ".join(study.summary["notices"])
    for lam, mean, variance in [(1, 0.8333, 0.16667), (4, 0.9524, 0.04762)]:
        weight = study.posterior(lam)._model.layers[0].posterior_distribution()
        # The annealing averages some 300 one-draw gradients, which leaves an error of sd/√300.
        error = 1 / np.sqrt(300)
        assert weight.mean().numpy().item() == pytest.approx(mean, abs=3 * error * np.sqrt(variance))
        assert weight.stddev().numpy().item() == pytest.approx(np.sqrt(variance), rel=3 * error)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:Not converged")
@pytest.mark.parametrize(
    ("options", "trouble"),
    [
        ({"epochs": 2}, "F had not settled"),
        ({"epochs": 100}, "F had not settled"),
        ({"epochs": 1600, "optimizer": "adam", "learning_rate": 1e-6}, "F had not settled"),
        ({"epochs": 1600, "optimizer": "sgd", "learning_rate": 1e3}, "Training diverged"),
    ],
)
def test_a_fit_that_has_not_converged_gives_no_verdict(options, trouble):
    study = sweep_reference("orthogonal", "mfvi", lams=[0.5, 1, 2], num_draws=3, **options)
    assert (study.verdict, study.summary["panels"][0]["reason"]) == ("inconclusive", "not converged")
    assert not study.table["converged"].any()
    assert trouble in study.warnings[0]
    assert (study.table["steps"] <= options["epochs"]).all()


@pytest.mark.slow
def test_an_optimizer_with_its_own_schedule_is_followed():
    optimizer = keras.optimizers.Adam(keras.optimizers.schedules.CosineDecay(0.02, 1600))
    study = sweep_reference("orthogonal", "mfvi", lams=[1], epochs=1600, optimizer=optimizer, num_draws=1000)
    assert study.table["bayes_test"][0] == pytest.approx(1.52402, abs=0.02)
    assert study.table["steps"][0] == 1600
    assert int(optimizer.iterations) == 0


@pytest.mark.parametrize(("time_constant", "expected"), [(2, True), (12, False), (1e6, False)])
def test_settling_tells_a_plateau_from_a_slow_descent(time_constant, expected):
    penalty = 0.5 + 5 * np.exp(-np.arange(24) / time_constant)
    free_energy = penalty + np.random.default_rng(0).normal(0.5, 0.02, size=24)
    assert has_settled(free_energy, penalty, lam=1) == expected


@pytest.mark.slow
def test_a_refit_is_as_long_as_the_fit_that_it_must_match():
    target = Target(as_examples("train", DATA_B), cpe.priors.Normal(), cpe.likelihoods.Gaussian(1.0), lam=1.0)
    fit = MFVI().fit(linear_model(1), target, Training(min_steps=3000), Run(0, 3, lambda share: None, None))
    assert (fit.steps, fit.trouble) == (3000, None)


@pytest.mark.filterwarnings("ignore:These layers keep point weights")
def test_local_noise_is_used_only_where_it_is_exact():
    names = ["on_positions", "before_norm", "shared", "hidden", "last"]
    dense = {name: keras.layers.Dense(3, name=name) for name in names}
    inputs = keras.Input((2, 3))
    x = dense["before_norm"](keras.layers.Flatten()(inputs))
    x = dense["shared"](dense["shared"](keras.layers.BatchNormalization()(x)))
    x = dense["on_positions"](keras.layers.RepeatVector(2)(x))
    model = cpe.to_variational(keras.Model(inputs, dense["last"](dense["hidden"](keras.layers.Flatten()(x)))))
    use_local_noise(model, as_examples("train", (np.ones((2, 2, 3)), [0, 1])))
    assert [name for name in names if model.get_layer(name).estimator != "reparameterization"] == ["hidden", "last"]
    assert not any("call" in vars(layer) for layer in model.layers)


def test_a_falling_data_term_is_not_settled():
    penalty = 0.5 + 5 * np.exp(-np.arange(24))
    assert not has_settled(penalty + np.linspace(2, 1, 24), penalty, lam=1)


@pytest.mark.long
def test_the_demo_converges_and_is_cold():
    data = cpe.data.demo()
    study = cpe.sweep(cpe.models.small_cnn((28, 28, 1), 10), **data._asdict(), prior=cpe.priors.Normal(0.1))
    table = study.table
    assert study.verdict == "cold"
    assert table["converged"].all()
    assert table["gibbs_train"].is_monotonic_decreasing
    assert table.set_index("lam")["free_energy"][1] <= 1.22
    # The two warmest fits are 0.005 apart in F at λ = 1. That has an error of 0.01 from 32 draws, and 0.002 from 1,024.
    gibbs, kl = (table.set_index("lam")[column].copy() for column in ("gibbs_train", "kl"))
    for lam in (0.5, 1):
        gibbs[lam] = -np.mean(study.posterior(lam).log_likelihoods(data.train, num_draws=1024))
    for lam in table["lam"]:
        assert (gibbs + kl / (lam * 4000)).idxmin() == lam
