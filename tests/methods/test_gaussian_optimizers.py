import keras
import numpy as np
import pytest

import tfp_cpe as cpe
from tests.problems import BLOBS, DATA_A, LINEAR_REFERENCE, layer_a, sweep_reference

OPTIMIZERS = [cpe.ScaledAdam, cpe.NaturalGradient]


def step_on_zeros(optimizer, units=3, **compiling):
    """One step of problem A, where only the KL has a gradient: 1 for each mean and −0.75 for each log-scale."""
    model = keras.Sequential([keras.Input((2,)), layer_a(units)])
    model.compile(optimizer, cpe.likelihoods.Categorical(), **compiling)
    model.fit(DATA_A[0][:3], DATA_A[1][:3], callbacks=[cpe.TemperedELBO(1000, lam=4)], verbose=0)
    return model


@pytest.mark.slow
@pytest.mark.parametrize(("units", "xla"), [(3, False), (3, True), (2**13, False)])
@pytest.mark.parametrize(
    ("kind", "mean", "growth"),
    [(cpe.ScaledAdam, 1 - 2 * 0.03 * 0.5**0.5, 0.03), (cpe.NaturalGradient, 1 - 0.03 * 0.25, 0.005 * 0.75 / 1.25)],
)
def test_the_first_step_follows_the_formula(kind, mean, growth, units, xla):
    means, log_scales = step_on_zeros(kind(0.03), units, jit_compile=xla).trainable_weights
    np.testing.assert_allclose(means, mean, atol=1e-4)
    np.testing.assert_allclose(log_scales, np.log(0.5) + growth, atol=1e-4)


@pytest.mark.parametrize("name", LINEAR_REFERENCE)
def test_the_natural_gradient_finds_the_mean_field_optimum(name):
    study = sweep_reference(name, "mfvi", lams=[1], optimizer="natural-gradient", num_draws=1000)
    (expected,) = (row for row in LINEAR_REFERENCE[name]["mean_field"] if row["lam"] == 1)
    assert study.table["converged"][0]
    for loss in ("gibbs_train", "gibbs_test", "bayes_test"):
        assert study.table[loss][0] == pytest.approx(expected[loss], abs=0.02)


@pytest.mark.slow
@pytest.mark.parametrize("kind", OPTIMIZERS)
def test_a_saved_model_trains_on_as_the_original_does(kind, tmp_path):
    (model := step_on_zeros(kind())).save(tmp_path / "model.keras")
    loaded = keras.saving.load_model(tmp_path / "model.keras")
    for own in (model, loaded):
        own.fit(*BLOBS, shuffle=False, callbacks=[cpe.TemperedELBO(60)], verbose=0)
    np.testing.assert_equal(loaded.get_weights(), model.get_weights())


@pytest.mark.parametrize("policy", ["mixed_float16", "mixed_bfloat16"])
@pytest.mark.slow
def test_a_sweep_in_mixed_precision_ends_where_float32_does(policy):
    def loss(dtype):
        model = keras.Sequential([keras.Input((2,)), keras.layers.Dense(3, dtype=dtype)])
        return cpe.sweep(model, BLOBS, BLOBS, lams=[2], epochs=300, workers=1).table.iloc[0]

    full, mixed = loss("float32"), loss(policy)
    assert mixed["free_energy"] == pytest.approx(full["free_energy"], abs=0.02)


@pytest.mark.parametrize("kind", OPTIMIZERS)
def test_a_second_prior_and_a_plain_model_are_refused(kind):
    with pytest.raises(ValueError, match="second prior"):
        kind(weight_decay=0.1)
    with pytest.raises(ValueError, match="is for variational layers"):
        kind().build(cpe.models.linear((2,), 3).trainable_weights)
