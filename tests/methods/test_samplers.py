"""The samplers against closed forms, and against each other."""

import keras
import numpy as np
import pytest

import tfp_cpe as cpe
from tests.problems import DATA_B, LINEAR_REFERENCE, linear_model, model_a, sweep_reference
from tfp_cpe.likelihoods import Gaussian
from tfp_cpe.metrics.covariance import bayes_slope_statistic, gibbs_slope_statistic
from tfp_cpe.metrics.losses import bayes_statistic, gibbs_statistic

LOSSES = ["gibbs_train", "gibbs_test", "bayes_test"]
SAMPLERS = ["sgld", "cyclical-sgld", "mclmc", "hmc"]


def check_against_the_reference(name, method, lams, num_draws):
    problem = LINEAR_REFERENCE[name]
    study = sweep_reference(name, method, lams=lams, num_draws=num_draws)
    assert study.table["converged"].all()
    for expected in (row for row in problem["exact"] if row["lam"] in lams):
        row = study.table.set_index("lam").loc[expected["lam"]]
        assert row[LOSSES].tolist() == pytest.approx([expected[loss] for loss in LOSSES], abs=0.03)
        if method == "hmc":
            data = (problem["x"], problem["y"]), (problem["x_test"], problem["y_test"])
            train, test = study.posterior(expected["lam"]).log_likelihoods(*data)
            slopes = (
                gibbs_slope_statistic(train, train),
                gibbs_slope_statistic(train, test),
                bayes_slope_statistic(train, test),
            )
            for loss, slope in zip(LOSSES, slopes, strict=True):
                assert row[f"cov_d_{loss}"] == pytest.approx(slope.value)
                assert abs(slope.value - expected[f"d_{loss}"]) < 4 * slope.monte_carlo_error
    return study


@pytest.mark.parametrize("method", SAMPLERS)
def test_default_settings_match_the_exact_posterior(method):
    check_against_the_reference("correlated", method, [1], num_draws=500)


@pytest.mark.long
@pytest.mark.parametrize("method", SAMPLERS)
@pytest.mark.parametrize("name", LINEAR_REFERENCE)
def test_a_thousand_effective_draws_match_both_references_at_every_lambda(name, method):
    num_draws = 2500 if method.endswith("sgld") else 1500  # SGLD's draws lie closer together.
    study = check_against_the_reference(name, method, [0.5, 1, 2, 4], num_draws=num_draws)
    exact = [[row[loss] for loss in LOSSES] for row in LINEAR_REFERENCE[name]["exact"]]
    error = np.abs(study.table[LOSSES].to_numpy() - exact).max()
    print(f"{name}, {method}: ESS ≥ {study.table['ess'].min():.0f}, error ≤ {error:.4f}")
    assert (study.table["ess"] >= 1000).all()
    assert not study.summary["panels"][0]["slopes_disagree"]


@pytest.mark.parametrize(("magnitude", "size"), [(0.01, 100), (100, 2000)])
@pytest.mark.slow
def test_the_step_size_follows_the_problem(magnitude, size):
    rng = np.random.default_rng(0)
    x = magnitude * rng.normal(size=(size, 3))
    data = x, x.sum(axis=1) / magnitude + rng.normal(size=size)
    options = {"lams": [1], "prior": cpe.priors.Normal(2 / magnitude), "likelihood": Gaussian(1.0), "workers": 1}
    exact, sampled = (
        cpe.sweep(linear_model(3), data, data, method=m, num_draws=200, **options) for m in ("exact", "sgld")
    )
    found = gibbs_statistic(sampled.posterior(1).log_likelihoods(data))
    # The three weights add 1.5/N to the loss, and the step may heat that by a tenth.
    assert abs(found.value - exact.table["gibbs_train"][0]) < 0.1 * 1.5 / size + 4 * found.monte_carlo_error
    assert found.monte_carlo_error < 0.2 * 1.5 / size
    assert sampled.table["converged"][0]


@pytest.mark.long
def test_sgld_agrees_with_hmc_on_a_small_network():
    rng = np.random.default_rng(0)
    x = rng.uniform(-2, 2, size=(240, 1))
    y = np.sin(2 * x[:, 0]) + 0.3 * rng.normal(size=240)
    train, test, lams = (x[:40], y[:40]), (x[40:], y[40:]), [0.5, 1, 4]
    model = keras.Sequential([keras.Input((1,)), keras.layers.Dense(8, "tanh"), keras.layers.Dense(1)])
    studies = [
        cpe.sweep(
            model,
            train,
            test,
            lams=lams,
            method=m,
            prior=cpe.priors.Normal(1.0),
            likelihood=Gaussian(0.3),
            num_draws=1000,
        )
        for m in ("hmc", "sgld")
    ]
    for lam in lams:
        arrays = [study.posterior(lam).log_likelihoods(train, test) for study in studies]
        for part, statistic in enumerate([gibbs_statistic, bayes_statistic]):
            hmc, sgld = (statistic(pair[part]) for pair in arrays)
            error = np.hypot(hmc.monte_carlo_error, sgld.monte_carlo_error)
            print(f"λ = {lam}, {statistic.__name__}: HMC {hmc.value:.4f}, SGLD {sgld.value:.4f}, error {error:.4f}")
            assert abs(hmc.value - sgld.value) < 4 * error < 0.05


@pytest.mark.slow
def test_hmc_samples_problem_b_and_leaves_the_model_alone():
    model = linear_model(1, kernel_regularizer=keras.regularizers.L2(10.0))
    before = model.get_weights()[0].copy()
    posterior = cpe.hmc(
        model, DATA_B, Gaussian(1.0), prior=cpe.priors.Normal(), lam=4, num_draws=1010, burn_in=120, thinning=2
    )
    weights = np.array([posterior.draw(k)(np.ones((1, 1))).item() for k in range(len(posterior))])
    assert len(weights) == 1010
    for values, expected in ((weights, 0.9524), ((weights - 0.9524) ** 2, 0.04762)):
        mean = gibbs_statistic(-values[:, None])
        assert abs(mean.value - expected) < 4 * mean.monte_carlo_error
    assert np.array_equal(model.get_weights()[0], before)


@pytest.mark.slow
def test_a_chain_that_diverges_leaves_the_rest_of_the_sweep():
    # This step is stable for the wide prior, and far too large for the narrow one.
    priors = [cpe.priors.Normal(1e-3), cpe.priors.Normal(0.3)]
    study = sweep_reference(
        "orthogonal", "sgld", lams=[0.5, 1, 2], prior=priors, learning_rate=0.05, num_draws=30, epochs=1000
    )
    assert study.table["converged"].tolist() == [False] * 3 + [True] * 3
    assert (study.table["steps"][:3] <= 50).all()
    assert study.verdict == ["inconclusive", "cold"]
    assert "The chain diverged" in study.warnings[0][0]
    assert [tensor["size"] for tensor in study.summary["panels"][1]["chains"][0]["tensors"]] == [4]
    with pytest.raises(ValueError, match="left no posterior"):
        study.posterior(1, panel=0)


@pytest.mark.slow
def test_a_sweep_keeps_a_given_sglds_rate_and_momentum_but_sets_its_target():
    optimizer = cpe.SGLD(0.5, num_data=1, lam=99, momentum=0.5)
    study = sweep_reference("orthogonal", "sgld", lams=[1], optimizer=optimizer, epochs=8000, num_draws=200)
    (tensor,) = study.summary["panels"][0]["chains"][0]["tensors"]
    curvature = 1 + 1 / (40 * 0.3**2)  # The same in every direction of this problem.
    assert abs(tensor["kinetic"]["value"] - 1 / (1 - 0.5 * curvature / 3)) < 4 * tensor["kinetic"]["stderr"]
    assert study.summary["settings"]["optimizer"]["momentum"] == 0.5


@pytest.mark.slow
def test_at_a_given_rate_the_momentum_is_the_released_one():
    options = {"lams": [1], "learning_rate": 0.05, "epochs": 40, "num_draws": 4}
    default, same, other = (
        sweep_reference("orthogonal", ("sgld", own), **options).table["gibbs_train"][0]
        for own in ({}, {"momentum": 0.9}, {"momentum": 0.8})
    )
    assert default == same != other


@pytest.mark.slow
def test_inputs_of_unequal_scale_give_no_verdict_from_a_short_chain_and_the_right_slope_from_a_grown_one():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(1200, 8)) * ([30] * 6 + [0.1] * 2)
    y = x @ ([0.03] * 6 + [2, -2]) + 0.5 * rng.normal(size=1200)
    methods = ["exact", "sgld", ("sgld", {"max_steps": 4000})]
    options = {"lams": [0.5, 1, 2], "method": methods, "likelihood": Gaussian(0.5), "workers": 1, "point_fit": False}
    study = cpe.sweep(linear_model(8), (x[:200], y[:200]), (x[200:], y[200:]), **options)
    exact, grown, short = study.summary["panels"]
    assert grown["slope_at_one"]["low"] < exact["slope_at_one"]["value"] < grown["slope_at_one"]["high"]
    assert (grown["is_finite_run"], short["is_finite_run"], short["verdict"]) == (False, True, "inconclusive")
    assert f"Over this finite run, dB/dλ at λ = 1 is {short['slope_at_one']['value']:.1f}" in short["explanation"]
    assert "inconclusive (a finite run)" in study.path.joinpath("report.html").read_text(encoding="utf-8")
    assert any("Standardise the data" in warning for warning in short["warnings"])
    assert (study.table["steps"][6:] <= 4000).all()


def test_a_sweep_gets_all_its_draws_under_loss_scaling():
    keras.config.set_dtype_policy("mixed_float16")
    try:
        study = sweep_reference("orthogonal", "sgld", lams=[1], learning_rate=0.05, epochs=400, num_draws=20)
    finally:
        keras.config.set_dtype_policy("float32")
    assert len(study.posterior(1)) == 20


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: sweep_reference("orthogonal", "sgld", optimizer="adam"), "can't sample with Adam"),
        (lambda: sweep_reference("orthogonal", "mfvi", optimizer=cpe.SGLD(0.1, num_data=1)), "is a sampler"),
        (
            lambda: sweep_reference("orthogonal", "cyclical-sgld", learning_rate=cpe.schedules.Cyclical(1, 9)),
            "peak rate",
        ),
        (lambda: sweep_reference("orthogonal", "sgld", optimizer=cpe.SGLD(1, num_data=1, temperature=2)), "T = 1"),
        (
            lambda: cpe.hmc(
                keras.Sequential([keras.Input((1,)), keras.layers.BatchNormalization()]), DATA_B, Gaussian(1)
            ),
            "Freeze",
        ),
        (lambda: sweep_reference("orthogonal", "hmc", batch_size=10), "all the data"),
        (lambda: sweep_reference("orthogonal", "mclmc", learning_rate=0.1), "all the data"),
        (lambda: sweep_reference("orthogonal", ("mclmc", {"energy_error": 0})), "above 0"),
        (lambda: sweep_reference("orthogonal", ("sgld", {"chains": 0})), "`chains`"),
        (lambda: sweep_reference("orthogonal", ("sgld", {"max_steps": 9}), epochs=3), "fixes its length"),
        (lambda: cpe.sweep(linear_model(1), DATA_B, DATA_B, method="mclmc", likelihood=Gaussian(1)), "method 'hmc'"),
        (lambda: cpe.hmc(cpe.models.mlp((1,), 1, hidden=[200, 200]), DATA_B, Gaussian(1.0)), "up to 20,000"),
        (lambda: cpe.hmc(model_a(), (np.zeros((2, 2)), [0, 1]), cpe.likelihoods.Categorical()), "plain model"),
    ],
)
def test_what_a_sampler_cannot_do_is_refused(call, message):
    with pytest.raises(ValueError, match=message):
        call()


@pytest.mark.long
def test_cyclical_sgld_predicts_well_on_the_demo_task():
    options = {"lams": [1], "method": "cyclical-sgld", "prior": cpe.priors.Normal(0.1)}
    study = cpe.sweep(cpe.models.small_cnn((28, 28, 1), 10), **cpe.data.demo()._asdict(), **options)
    assert study.table["bayes_test"][0] <= 0.43


@pytest.mark.long
@pytest.mark.parametrize(
    ("options", "warning"),
    [({"learning_rate": 0.1, "epochs": 50}, "too hot"), ({"epochs": 2}, "for longer"), ({}, None)],
)
def test_the_diagnostics_judge_chains_on_a_cnn(options, warning):
    options = {"lams": [1], "method": "sgld", "prior": cpe.priors.Normal(0.1), **options}
    study = cpe.sweep(cpe.models.small_cnn((28, 28, 1), 10), **cpe.data.demo()._asdict(), **options)
    assert warning in study.warnings[0] if warning else study.warnings == []
