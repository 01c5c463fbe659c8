import tracemalloc

import keras
import numpy as np
import pytest
import tensorflow as tf

import tfp_cpe as cpe
from tests.problems import DATA_B, assert_covariance, linear_model
from tfp_cpe.likelihoods import Gaussian
from tfp_cpe.schedules import Cyclical


def sample(collector, steps, rate=0.05, model=None, data=DATA_B, epochs=1, per_call=1, callbacks=(), **options):
    model = model or linear_model(1)
    optimizer = cpe.SGLD(rate, num_data=len(data[1]), **{"prior": cpe.priors.Normal()} | options)
    model.compile(optimizer, Gaussian(1.0), steps_per_execution=per_call)
    batches = tf.data.Dataset.from_tensors(data).repeat(steps)
    model.fit(batches, epochs=epochs, callbacks=[collector, *callbacks], shuffle=False, verbose=0)
    return model


def values(posterior):
    return [posterior.draw(k)(np.ones((1, 1))).item() for k in range(len(posterior))]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("options", "rate", "expected"),
    [
        ({"burn_in": 5, "thinning": 4}, 0.05, [9, 13, 17, 21]),
        ({"burn_in": 8}, 0.05, [16, 24]),
        ({}, Cyclical(0.05, 12), [12, 24]),
        ({"draws_per_cycle": 3, "burn_in": 6}, Cyclical(0.05, 12), [9, 12, 18, 21, 24]),
    ],
)
def test_draws_are_the_weights_at_the_right_steps(options, rate, expected):
    model, collector, path = linear_model(1), cpe.CollectDraws(**options), []
    trace = keras.callbacks.LambdaCallback(
        on_train_batch_end=lambda batch, logs: path.append(model.get_weights()[0].item())
    )
    sample(collector, 8, rate, model, epochs=3, callbacks=[trace])
    assert values(collector.posterior()) == [path[step - 1] for step in expected]


def test_chains_merge_and_survive_saving(tmp_path):
    collectors = [cpe.CollectDraws(thinning=2), cpe.CollectDraws(thinning=2, directory=tmp_path)]
    for collector, steps in zip(collectors, (8, 12), strict=True):
        sample(collector, steps)
    first, second = (collector.posterior() for collector in collectors)
    merged = first.merge(second)
    merged.save(tmp_path / "p")
    loaded = cpe.load_posterior(tmp_path / "p")
    assert values(loaded) == values(merged) == values(first) + values(second)
    assert repr(loaded.diagnose(DATA_B, DATA_B)) == repr(merged.diagnose(DATA_B, DATA_B))
    assert loaded.diagnose(DATA_B, DATA_B).kinetic_temperature == merged.diagnose(DATA_B, DATA_B).kinetic_temperature
    assert np.array_equal(merged.log_likelihoods(DATA_B, num_draws=5), merged.log_likelihoods(DATA_B)[1::2])
    with pytest.raises(ValueError, match="holds 10 draws"):
        merged.predict(DATA_B[0], num_draws=11)
    with pytest.raises(ValueError, match="same draws"):
        first.merge(loaded)


@pytest.mark.parametrize(
    ("options", "message"),
    [({"lam": 4}, "one target"), ({"model": linear_model(1, use_bias=True)}, "one architecture")],
)
def test_chains_of_different_posteriors_do_not_merge(options, message):
    first, second = cpe.CollectDraws(), cpe.CollectDraws()
    sample(first, 1)
    sample(second, 1, **options)
    with pytest.raises(ValueError, match=message):
        first.posterior().merge(second.posterior())


@pytest.mark.slow
def test_later_changes_to_the_model_neither_break_the_draws_nor_join_them():
    collector = cpe.CollectDraws(thinning=1)
    model = sample(collector, 5)
    before = values(collector.posterior())
    with pytest.raises(ValueError, match="Make a new callback"):
        sample(collector, 5, model=model, lam=50)
    model.layers[0].trainable = False
    assert values(collector.posterior()) == before
    assert len(collector.posterior().diagnose(DATA_B, DATA_B).temperatures) == 1


def test_batchnorm_statistics_travel_with_each_draw():
    x = np.random.default_rng(0).normal(2, 1, size=(16, 1)).astype("float32")
    norm = keras.layers.BatchNormalization(momentum=0.9, center=False, scale=False, epsilon=1e-9)
    base = keras.Sequential([keras.Input((1,)), norm])
    base.trainable, norm.trainable = False, True  # As when fine-tuning part of a frozen base.
    model = keras.Sequential([keras.Input((1,)), keras.layers.Dense(1), base])
    collector = cpe.CollectDraws(thinning=1, train=x)
    sample(collector, 4, model=model, data=(x, x))
    draws = np.array([collector.posterior().draw(k)(x) for k in range(4)])
    np.testing.assert_allclose([draws.mean(axis=1), draws.std(axis=1) - 1], 0, atol=1e-3)


@pytest.mark.slow
def test_draws_on_disk_need_the_memory_of_a_few(tmp_path):
    model, data = linear_model(2_000_000), (np.zeros((1, 2_000_000), "float32"), np.zeros(1))
    collector = cpe.CollectDraws(thinning=1, directory=tmp_path)
    tracemalloc.start()
    try:
        sample(collector, 30, model=model, data=data)
        collector.posterior().save(tmp_path / "p")
        shape = cpe.load_posterior(tmp_path / "p").log_likelihoods(data).shape
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert shape == (30, 1)
    assert peak < 10 * 4 * 2_000_000


@pytest.mark.slow
@pytest.mark.parametrize(
    ("rate", "thinning", "warning"),
    [(0.05, 20, None), (1.1, 20, "too hot, as its step is too large"), (1e-4, 1, "Run it for longer")],
)
def test_the_diagnostics_catch_bad_chains_and_pass_a_good_one(rate, thinning, warning):
    collector = cpe.CollectDraws(burn_in=10 * thinning, thinning=thinning)
    sample(collector, 110 * thinning, rate, per_call=thinning, momentum=0.9)
    found = collector.posterior().diagnose(DATA_B, DATA_B).warnings
    assert warning in found[0] if warning else found == []


def test_a_chain_that_diverges_stops_at_once():
    collector = cpe.CollectDraws(thinning=5)
    with pytest.warns(UserWarning, match="diverged. Lower `learning_rate`"):
        model = sample(collector, 1000, rate=100.0, epochs=2)
    assert int(model.optimizer.iterations) < 20
    with pytest.raises(ValueError, match="no posterior"):
        collector.posterior()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: cpe.CollectDraws().posterior(), "No draw has been taken"),
        (lambda: sample(cpe.CollectDraws(draws_per_cycle=2), 1), "needs a `tfp_cpe.schedules.Cyclical`"),
        (lambda: sample(cpe.CollectDraws(thinning=2), 1, Cyclical(0.1, 4)), "use `draws_per_cycle`"),
        (lambda: [sample(collector, 1) for collector in [cpe.CollectDraws()] * 2], "another model's draws"),
    ],
)
def test_misuse_is_refused(call, message):
    with pytest.raises(ValueError, match=message):
        call()


@pytest.mark.slow
@pytest.mark.parametrize(("midpoints", "inflation"), [(False, 2.5), (True, 1)])
def test_midpoints_have_the_posteriors_variance_even_at_a_large_step(midpoints, inflation):
    # Problem B for 4,000 outputs at once. Its mean loss has the curvature 3, so ηH/(2 + 2β) = 0.6.
    model, draws = linear_model(1, 4000), cpe.CollectDraws(burn_in=39, midpoints=midpoints)
    model.compile(cpe.SGLD(0.6, num_data=2, momentum=0.5, prior=cpe.priors.Normal()), cpe.likelihoods.Gaussian(1.0))
    model.fit(DATA_B[0], np.tile(DATA_B[1][:, None], 4000), epochs=40, callbacks=[draws], verbose=0)
    assert_covariance(draws.posterior().draw(0)(np.ones((1, 1))).T, 5 / 6, inflation / 6)


def test_midpoints_need_momentum():
    (model := linear_model(1)).compile(cpe.SGLD(0.1, num_data=2), cpe.likelihoods.Gaussian(1.0))
    with pytest.raises(ValueError, match="only with `momentum`"):
        model.fit(*DATA_B, callbacks=[cpe.CollectDraws(midpoints=True)], verbose=0)


@pytest.mark.slow
def test_batchnorm_is_measured_at_the_midpoint():
    x = np.random.default_rng(0).normal(2, 1, size=(16, 1)).astype("float32")
    model, draws = linear_model(1), cpe.CollectDraws(train=x, midpoints=True)
    model.add(keras.layers.BatchNormalization(center=False, scale=False, epsilon=1e-9))
    model.compile(cpe.SGLD(0.5, num_data=16, momentum=0.5, prior=cpe.priors.Normal()), cpe.likelihoods.Gaussian(1.0))
    model.fit(x, x, callbacks=[draws], verbose=0)
    outputs = draws.posterior().draw(0)(x)
    np.testing.assert_allclose([outputs.mean(), outputs.std()], [0, 1], atol=1e-3)
