"""The two CNNs in bayesian-torch, for its own venv: `python torch_peer.py NETWORK STEPS`."""

import sys

import torch
from bayesian_torch.models.dnn_to_bnn import dnn_to_bnn, get_kl_loss
from torch import nn

_OPTIONS = {"prior_mu": 0.0, "prior_sigma": 0.1, "posterior_mu_init": 0.0, "posterior_rho_init": -3.0}


def convolution(inputs: int, outputs: int) -> list[nn.Module]:
    return [nn.Conv2d(inputs, outputs, 5, padding=2), nn.ReLU()]


def main(network: str, steps: int) -> None:
    stem = [*convolution(1, 6), nn.MaxPool2d(2), *convolution(6, 16), nn.MaxPool2d(2)]
    if network == "small_cnn":
        middle = [nn.Flatten(), nn.Linear(784, 120), nn.ReLU(), nn.Linear(120, 84)]
    else:
        middle = [*convolution(16, 120), nn.Flatten(), nn.Linear(5880, 84)]
    model = nn.Sequential(*stem, *middle, nn.ReLU(), nn.Linear(84, 10))
    dnn_to_bnn(model, _OPTIONS | {"type": "Reparameterization", "moped_enable": False})
    optimizer = torch.optim.Adam(model.parameters())
    x, y = torch.randn(100, 1, 28, 28), torch.arange(100) % 10
    for _ in sys.stdin:
        for _ in range(steps):
            optimizer.zero_grad()
            (nn.functional.cross_entropy(model(x), y) + get_kl_loss(model) / 4000).backward()
            optimizer.step()
        print(flush=True)


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]))
