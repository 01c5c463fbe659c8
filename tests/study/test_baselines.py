import keras
import numpy as np
import pytest
from scipy import stats

import tfp_cpe as cpe
from tfp_cpe.study.planning.plan import Plan
from tfp_cpe.study.search import best_fit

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
    assert list(losses) == ["chosen", "linear", "constant"]
    assert losses["linear"] < losses["constant"] == pytest.approx(np.log(2), abs=0.02)


@pytest.mark.long
def test_a_plain_network_that_could_fit_the_noise_is_no_straw_man():
    data = (X[:60], Y[:60]), TEST
    result = cpe.fit(None, *data, validation=(X[60:80], Y[60:80]), minutes=1e-6, workers=1, verbose=False)
    plain, constant = result.summary["scores"][2:]
    assert plain["role"] == "plain"
    assert plain["bayes_test"]["value"] < constant["bayes_test"]["value"]
    assert plain["coverage"]["high"] > 0.85


def test_a_panel_is_traced_back_to_its_own_model_and_augmentation(monkeypatch):
    models, augments = [cpe.models.mlp, cpe.models.linear], [keras.layers.GaussianNoise(1.0), "none"]

    def check(plan: Plan, *_):
        variants = [best_fit._as_variant(plan, own) for own in plan.settings]
        found = [(own.network.model.__name__, own.is_augmented) for own in variants]
        assert found == [(own.model, own.augment != "none") for own in plan.settings]
        raise StopIteration(len(set(found)))

    monkeypatch.setattr("tfp_cpe.study.sweep.run_experiment", check)
    with pytest.raises(StopIteration, match="4"):
        cpe.sweep(models, TRAIN, TEST, augment=augments, method=["mfvi", "sgd"], likelihood=EXACT["likelihood"])


def test_baselines_need_validation_data():
    with pytest.raises(cpe.InputError, match="Pass `validation`"):
        cpe.sweep(cpe.models.linear, TRAIN, TEST, baselines=True, **EXACT)
