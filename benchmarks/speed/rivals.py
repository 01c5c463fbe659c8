"""MFVI against NumPyro's SVI and MCLMC against BlackJAX's, on a table, and KFAC against laplace-torch's."""

import argparse
import json
import subprocess
import tempfile
import time
import warnings
from pathlib import Path
from typing import Any

import numpy as np

import tfp_cpe as cpe
from benchmarks.speed.turns import in_own_process, take_turns
from tfp_cpe.inputs.examples import Examples
from tfp_cpe.methods.mclmc.sampler import MicrocanonicalSampler
from tfp_cpe.training.method import Target

_HERE = Path(__file__).parent
_NOISE_SCALE, _MCLMC_STEPS = 0.3, 500  # In units of the targets' sd.
_LAPLACE_TRAIN, _LAPLACE_TEST = 4000, 500


def run(arguments: argparse.Namespace) -> None:
    warnings.simplefilter("ignore")
    if arguments.jax and arguments.table:
        x, y = (part.to_numpy(np.float32) for part in cpe.data.load(arguments.table, target=arguments.target).train)
        x, y = ((part - part.mean(axis=0)) / part.std(axis=0) for part in (x, y))
        with tempfile.TemporaryDirectory() as folder:
            np.savez(data := Path(folder, "data.npz"), x=x, y=y)
            peer = arguments.jax / "bin/python", _HERE / "jax_peer.py"
            _variational(x, y, [*peer, "svi", data, _NOISE_SCALE])
            _microcanonical(x, y, [*peer, "mclmc", data, _NOISE_SCALE, _MCLMC_STEPS], arguments.rounds)
    if arguments.laplace:
        _laplace(arguments.laplace / "bin/python")


def _variational(x: Any, y: Any, peer: list[Any]) -> None:
    """The peer trains twice as long each time, until its mean F is as low as ours."""
    start, likelihood = time.process_time(), cpe.likelihoods.Gaussian(_NOISE_SCALE)
    options = {"prior": cpe.priors.Normal(), "likelihood": likelihood, "point_fit": False, "workers": 1}
    ours = cpe.sweep(cpe.models.mlp, (x, y), (x[:9] + 1, y[:9]), verbose=False, **options).table["free_energy"].mean()
    print(f"\nSix MFVI fits, with their draws and report: {time.process_time() - start:.1f} CPU s, mean F = {ours:.3f}")
    for steps in (10_000, 20_000, 40_000, 80_000):
        found = json.loads(subprocess.run([*map(str, peer), str(steps)], check=True, capture_output=True).stdout)
        theirs = np.mean(found["free_energies"])
        print(f"NumPyro, {steps:,} steps each: {found['seconds']:.1f} CPU s, mean F = {theirs:.3f}")
        if theirs <= ours:
            return


def _microcanonical(x: Any, y: Any, peer: list[Any], rounds: int) -> None:
    target = Target(Examples(x, y), cpe.priors.Normal(), cpe.likelihoods.Gaussian(_NOISE_SCALE), 1.0)
    options = {"energy_error": 5e-4, "num_draws": 32, "steps": 10_000, "is_fixed": False}
    sampler = MicrocanonicalSampler(cpe.models.mlp(x.shape[1:], 1), target, **options)
    sampler.start(seed=0, caution=1.0)
    sampler.move(0, sampler.tune(0))
    sampler.tune(1)
    with in_own_process(peer) as theirs:
        contenders = {"BlackJAX": theirs, "mclmc": lambda: sampler.move(0, _MCLMC_STEPS)}
        take_turns("A gradient step", contenders, ["BlackJAX"], rounds, _MCLMC_STEPS)


def _laplace(python: Path) -> None:
    (x, y), model = cpe.data.demo().train, cpe.models.small_cnn((28, 28, 1), 10)

    def ours() -> None:
        train, likelihood = (x[:_LAPLACE_TRAIN], y[:_LAPLACE_TRAIN]), cpe.likelihoods.Categorical()
        cpe.laplace(model, train, likelihood=likelihood, structure="kfac").predict(x[:_LAPLACE_TEST])

    with in_own_process([python, _HERE / "laplace_peer.py", _LAPLACE_TRAIN, _LAPLACE_TEST]) as theirs:
        take_turns("KFAC and its predictions", {"laplace-torch": theirs, "ours": ours}, ["laplace-torch"], 1, 1)
