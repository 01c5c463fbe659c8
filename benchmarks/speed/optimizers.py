"""F after equal steps of each optimizer, on the reference task, as the mean training loss of the last epoch."""

import argparse

import keras
import numpy as np

import tfp_cpe as cpe
from benchmarks.speed import peers
from tfp_cpe.methods.mfvi.method import MFVI
from tfp_cpe.study.planning.procedure import plan_training
from tfp_cpe.training.method import Run

_CASES = [("small_cnn", 1, 12), ("small_cnn", 16, 12), ("large_cnn", 1, 12), ("large_cnn", 16, 12), ("resnet20", 16, 4)]


def run(_: argparse.Namespace) -> None:
    print(f"\n{'F':30}{'ScaledAdam':>12}{'NaturalGradient':>17}")
    for network, lam, epochs in _CASES:
        adam, natural = (_free_energy(network, lam, epochs, optimizer) for optimizer in (None, "natural-gradient"))
        print(f"{f'{network}, λ = {lam}, {epochs} epochs':30}{adam:12.3f}{natural:17.3f}")


def _free_energy(network: str, lam: float, epochs: int, optimizer: str | None) -> float:
    keras.utils.set_random_seed(0)
    model, training = getattr(cpe.models, network)((28, 28, 1), 10), plan_training(epochs, None, optimizer, None)
    history = MFVI().fit(model, peers.target(lam), training, Run(0, 0, lambda _: None, None)).history
    return float(np.mean(history[-len(history) // epochs :]))
