"""ResNet-20 on CIFAR-10 by MFVI over λ, beside plain SGD on the same images. It resumes.

    python benchmarks/resnet_from_scratch.py DATA OUT [--examples N] [--epochs N] [--scales free|tied] [--lams L ...]

DATA is `cifar10`, or anything else that `tfp_cpe.data.load` takes. The defaults need a GPU: they train on all the
images for 80 epochs, at the sweep's own values of λ. A third of the test images chooses λ, and the rest are scored.
"""

import argparse
import math
from pathlib import Path
from typing import Any

import keras
import numpy as np

import tfp_cpe as cpe

_WEIGHT_DECAY = 5e-4
_BATCH_SIZE = 100


def parts(source: str, num_train: int, num_held_out: int) -> dict[str, Any]:
    """Random images of the training and the test data."""
    loaded = cpe.data.load(source, scale=False)
    rng = np.random.default_rng(0)
    x, y = (np.concatenate(arrays) for arrays in zip(loaded.train, loaded.validation, strict=True))
    rows = rng.permutation(len(y))[:num_train]
    test_x, test_y = loaded.test
    held_out = rng.permutation(len(test_y))[:num_held_out]
    validation, test = np.split(held_out, [len(held_out) // 3])
    return {
        "train": (x[rows], y[rows]),
        "validation": (test_x[validation], test_y[validation]),
        "test": (test_x[test], test_y[test]),
    }


def plain_sgd(common: dict[str, Any], out: Path) -> cpe.Study:
    """The usual recipe: a rate of 0.1 with a cosine, momentum 0.9, and weight decay."""
    num_data = len(common["train"][1])
    num_steps = common["epochs"] * math.ceil(num_data / _BATCH_SIZE)
    return cpe.sweep(
        **common,
        method="sgd",
        lams=[1],
        prior=cpe.priors.Normal((_WEIGHT_DECAY * num_data) ** -0.5),
        optimizer=keras.optimizers.SGD(momentum=0.9),
        learning_rate=keras.optimizers.schedules.CosineDecay(0.1, num_steps),
        out=out,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", metavar="DATA")
    parser.add_argument("out", type=Path, metavar="OUT")
    parser.add_argument("--examples", type=int, default=50_000)
    parser.add_argument("--held-out", type=int, default=10_000)
    parser.add_argument("--epochs", type=int, default=80)
    parser.add_argument("--scales", choices=("free", "tied"), default="tied")
    parser.add_argument("--lams", type=float, nargs="+")
    parser.add_argument("--num-draws", type=int)
    parser.add_argument("--workers", type=int)
    arguments = parser.parse_args()

    common = {
        "model": cpe.models.resnet20,
        **parts(arguments.data, arguments.examples, arguments.held_out),
        "augment": "standard",
        "epochs": arguments.epochs,
        "num_draws": arguments.num_draws,
        "point_fit": False,
        "workers": arguments.workers,
    }
    method = ("mfvi", {"scales": arguments.scales})
    by_mfvi = cpe.sweep(**common, method=method, lams=arguments.lams, out=arguments.out / "mfvi")
    by_sgd = plain_sgd(common, arguments.out / "sgd")

    columns = ["lam", "accuracy", "accuracy_se", "bayes_test", "bayes_test_se", "ece", "steps", "seconds"]
    best = by_mfvi.table[by_mfvi.table.lam == by_mfvi.best_lam]
    print(f"MFVI at its best λ:\n{best[columns].to_string(index=False)}")
    print(f"Plain SGD:\n{by_sgd.table[columns[1:]].to_string(index=False)}")


if __name__ == "__main__":
    main()
