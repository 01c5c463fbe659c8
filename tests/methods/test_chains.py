"""Several chains, their growth and their restarts, and what the samplers tune themselves by."""

import math
from dataclasses import dataclass, replace

import keras
import numpy as np
import pytest
import tensorflow as tf

import tfp_cpe as cpe
from tests.problems import BLOBS, DATA_B, assert_mean, linear_model
from tfp_cpe.likelihoods import Categorical, Gaussian
from tfp_cpe.methods.hmc import sampler as nuts
from tfp_cpe.methods.mclmc.dynamics import State, leapfrog, unit
from tfp_cpe.methods.sgld.self_tuning import Length, SelfTuningSampler
from tfp_cpe.storage.records import write_record
from tfp_cpe.training.chains.geometry import GeometryProbe
from tfp_cpe.training.chains.method import ChainMethod
from tfp_cpe.training.chains.runner import ChainRunner
from tfp_cpe.training.chains.sampler import Sampler
from tfp_cpe.training.energy import Energy

RNG = np.random.default_rng(0)
X = RNG.normal(size=(400, 4)) * [3, 1, 1, 0.5]
REGRESSION = X, X.sum(axis=1) + RNG.normal(size=400)


def target_of(model, data=REGRESSION, lam=1.0):
    return cpe.Target.checked(model, data, cpe.priors.Normal(), Gaussian(1.0), lam)


@dataclass(frozen=True)
class AutoregressiveState:
    seed: int
    caution: float
    centre: np.ndarray


class Autoregressive(Sampler):
    """Forgets its weights over `memory` steps, around `centre(its first weights)`, and diverges above `stable`."""

    state_classes = (AutoregressiveState,)
    can_refine = True
    block_steps = 10**9

    def __init__(self, model, memory, stable=1.0, centre=np.zeros_like, spread=1.0):
        self.variables = self.drawn = model.weights
        self._memory, self._stable, self._centre, self._spread = memory, stable, centre, spread

    def start(self, seed, caution):
        self.state = AutoregressiveState(seed, caution, self._centre(self.draw()))

    def tune(self, stage):
        return 10

    def move(self, first_step, steps):
        kept, centre = math.exp(-steps / self._memory), self.state.centre
        noise = self._spread * np.random.default_rng([self.state.seed, first_step]).normal(size=centre.shape)
        self.drawn[0].assign((centre + kept * (self.draw() - centre) + math.sqrt(1 - kept**2) * noise)[:, None])
        return self.state.caution <= self._stable

    def draw(self):
        return self.drawn[0].numpy().ravel()

    def figures(self):
        return {"caution": self.state.caution}


def run_chain(budget, **options):
    model, shares = linear_model(4), []
    run = cpe.Run(0, 32, shares.append, None)
    fit = ChainRunner(Autoregressive(model, **options), model, target_of(model), run, chains=1, budget=budget).fit()
    assert (np.diff([0, *shares, 1]) >= 0).all()
    return fit


def test_a_chain_grows_until_it_has_mixed_or_its_budget_ends():
    quick, slow, cut, fixed = (run_chain(b, memory=m) for b, m in ((10**6, 1), (10**6, 500), (1500, 500), (0, 500)))
    assert quick.steps == fixed.steps == 10 + 32 * 10
    assert 5 * 500 < slow.steps < 100 * 500
    assert 1500 / 2 < cut.steps <= 1500
    found = [own.posterior.diagnose(REGRESSION, REGRESSION).findings for own in (quick, slow, cut, fixed)]
    assert list(map(bool, found)) == [False, False, True, True]
    assert {len(own.posterior) for own in (quick, slow, cut, fixed)} == {32}


def test_a_chain_that_diverges_starts_again_with_a_smaller_step_but_not_for_ever():
    assert run_chain(0, memory=1, stable=0.3).figures == {"caution": 0.25}
    hopeless = run_chain(0, memory=1, stable=0.01)
    assert (hopeless.posterior, hopeless.trouble.code) == (None, "chain-diverged")


def run_saved_chain(folder, num_weights=4):
    """Return the draws of a chain with a checkpoint, and how many blocks of steps it had to take."""
    model = linear_model(num_weights)
    model.set_weights([np.zeros((num_weights, 1))])
    target = target_of(model, (X[:, :num_weights], REGRESSION[1]))
    shares = []
    run = cpe.Run(0, 8, shares.append, None, checkpoints=folder)
    fit = ChainRunner(Autoregressive(model, memory=5), model, target, run, chains=1, budget=0).fit()
    return np.array([fit.posterior.sample(index, seed=0) for index in range(8)]), len(shares)


@pytest.mark.parametrize("fault", ["other layout", "other shapes", "lost draw"])
def test_a_chain_starts_again_from_a_checkpoint_that_it_cannot_use(fault, tmp_path):
    draws, num_blocks = run_saved_chain(tmp_path)
    assert num_blocks == 9
    np.testing.assert_equal(run_saved_chain(tmp_path), (draws, 0))
    if fault == "other layout":
        write_record(tmp_path / "chains" / "latest", {"chains": [], "variables": [], "draws": {}})
    elif fault == "other shapes":
        with pytest.warns(UserWarning, match="starts again"):
            run_saved_chain(tmp_path, num_weights=3)
    else:
        (tmp_path / "chains" / "0-20").unlink()
    with pytest.warns(UserWarning, match="starts again"):
        np.testing.assert_equal(run_saved_chain(tmp_path), (draws, 9))


@dataclass(frozen=True, kw_only=True)
class Modes(ChainMethod):
    """Each chain sits at an error of its own, which λ shrinks. In the `contrary` first one, λ enlarges it a little."""

    contrary: bool = False

    def fit(self, model, target, training, run):
        starts = []

        def centre(start):
            starts.append(start)
            power = 0.02 if self.contrary and len(starts) == 1 else -1
            return np.full(4, 1 + (0.2 + 0.005 * len(starts)) * target.lam**power)

        sampler = Autoregressive(model, memory=1, centre=centre, spread=1e-4)
        fit = ChainRunner(sampler, model, target, run, chains=self.chains, budget=0).fit()
        assert len(np.unique(starts, axis=0)) == self.chains
        return fit


@pytest.mark.slow
@pytest.mark.parametrize(
    ("contrary", "code"),
    [(False, "holds-across-modes"), pytest.param(True, "differs-across-modes", marks=pytest.mark.slow)],
)
def test_a_sweep_says_whether_its_verdict_holds_across_modes(contrary, code):
    options = {"lams": [0.5, 1, 2], "likelihood": Gaussian(1.0), "workers": 1, "point_fit": False, "num_draws": 64}
    study = cpe.sweep(linear_model(4), REGRESSION, REGRESSION, method=Modes(chains=12, contrary=contrary), **options)
    (panel,) = study.summary["panels"]
    assert panel["verdict"] == "cold"
    assert {"different-modes", code} <= {own["code"] for own in panel["warning_codes"]}
    assert (np.array(panel["slopes_by_chain"]) > 0).tolist() == [contrary] + [False] * 11
    assert study.table[["chains", "num_draws"]].to_numpy().tolist() == [[12, 12 * 64]] * 3
    assert (study.table["rhat"] > 2).all()


def test_pooled_chains_reach_arviz_with_their_log_likelihoods(tmp_path):
    import arviz

    options = {"lams": [1], "workers": 1, "point_fit": False, "num_draws": 40, "epochs": 600}
    posterior = cpe.sweep(cpe.models.linear, BLOBS, BLOBS, method=("mclmc", {"chains": 3}), **options).posterior(1)
    found, log_p = posterior.to_arviz(), posterior.log_likelihoods(BLOBS).reshape(3, 40, 60)
    assert sorted(own.shape for own in found.posterior.data_vars.values()) == [(3, 40, 2, 3), (3, 40, 3)]
    np.testing.assert_allclose(found.log_likelihood["y"], log_p, rtol=1e-5)
    some = posterior.to_arviz((BLOBS[0][:5], BLOBS[1][:5]), num_draws=20)
    np.testing.assert_allclose(some.log_likelihood["y"], log_p[:, 1::2, :5], rtol=1e-5)
    assert posterior.diagnose(BLOBS, BLOBS).rhat >= arviz.rhat(log_p.sum(axis=2)) - 1e-9
    found.to_netcdf(tmp_path / "draws.nc")

    independent = cpe.MeanField(cpe.to_variational(cpe.models.linear((2,), 3)), Categorical())
    assert independent.to_arviz(BLOBS, num_draws=5).log_likelihood["y"].shape == (1, 5, 60)


@pytest.mark.slow
def test_nuts_pools_its_chains_and_warns_at_its_tree_depth(monkeypatch):
    monkeypatch.setattr(nuts, "MAX_TREE_DEPTH", 1)
    with pytest.warns(UserWarning, match="NUTS hit its limit"):
        posterior = cpe.hmc(linear_model(1), DATA_B, Gaussian(1.0), num_draws=50, burn_in=50, chains=2)
    (draws,) = posterior.to_arviz().posterior.data_vars.values()
    assert (posterior.num_chains, len(posterior), draws.shape[:2]) == (2, 100, (2, 50))
    assert not np.isin(draws[0], draws[1]).any()


def test_the_geometry_of_a_linear_model_is_that_of_its_hessian():
    model = linear_model(4)
    target = target_of(model, lam=2)
    probe = GeometryProbe(Energy(model, target, training=False), target, 400)
    found = probe.measure(np.ones(4), np.random.default_rng(0))
    frequencies = found.scales[0] * np.sqrt(np.linalg.eigvalsh(2 * X.T @ X + np.eye(4)))
    assert [found.slowest, found.fastest] == pytest.approx(frequencies[[0, -1]], rel=0.01)


def test_a_microcanonical_step_is_reversible_and_of_second_order():
    def with_gradient(z):
        return tf.reduce_sum(z**4 / 4 + z**2), z**3 + 2 * z

    position = tf.constant([1.0, -0.5, 0.3, 2.0], tf.float64)
    start = State(position, unit(tf.constant([1.0, 2, -1, 0.5], tf.float64)), *with_gradient(position))
    (moved, error), (_, smaller) = (leapfrog(start, tf.constant(h, tf.float64), with_gradient) for h in (0.01, 0.005))
    assert float(error / smaller) == pytest.approx(8, rel=0.05)
    back, _ = leapfrog(moved._replace(velocity=-moved.velocity), tf.constant(0.01, tf.float64), with_gradient)
    np.testing.assert_allclose([back.position, -back.velocity], start[:2], atol=1e-12)


@pytest.mark.slow
@pytest.mark.parametrize("lookahead", [0, 4])
def test_the_measured_heat_is_the_loss_that_the_batches_add_or_more_under_lookahead(lookahead):
    model, lam, memory = linear_model(4), 1.0, 30
    target = target_of(model)
    settings, options = {"num_data": 400, "prior": target.prior, "seed": 0}, {"momentum": None, "cycles": 0}
    sampler = SelfTuningSampler(model, target, 20, Length(10**6, False, 32), settings, is_small=True, **options)
    sampler.start(seed=1, caution=1)
    sampler._steered.steer(0.004, memory, np.ones(1), lookahead=lookahead)
    sampler.move(0, 1000)
    sampler.state = replace(sampler.state, loss_sum=0.0, summed_steps=0)
    precision, excess = lam * X.T @ X + np.eye(4), []
    for first in range(1000, 101_000, 200):
        sampler.move(first, 200)
        sampler._close_stretch()
        offset = sampler.draw() - np.linalg.solve(precision, lam * X.T @ REGRESSION[1])
        excess.append((offset @ precision @ offset - 4) / (2 * lam * 400))
    heat, _ = sampler._heat(memory)
    error = np.std(excess) / math.sqrt(500)
    assert heat > 5 * error
    if lookahead:  # What is left changes faster than the chain swings, so it moves the velocity more than the weights.
        assert -4.5 * error < np.mean(excess) < heat
    else:
        assert_mean(excess, heat)


@pytest.mark.slow
def test_a_colder_chain_takes_the_steps_that_it_needs_to_last_as_long():
    model = keras.Sequential([keras.Input((600,)), keras.layers.Dense(3, use_bias=False)])
    x = np.pad(4 * BLOBS[0], [(0, 0), (0, 598)])
    options = {"lams": [1, 4, 16], "method": "sgld", "workers": 1, "point_fit": False}
    table = cpe.sweep(model, (x, BLOBS[1]), (x, BLOBS[1]), **options).table
    assert table["converged"].all()
    assert (table["duration"] >= 12).all()
    pace = table["steps"] / table["duration"]  # A chain that fails a check grows in both.
    assert pace[2] > 1.5 * pace[0]
