"""The one place where λ and the number of examples meet."""

import warnings
from typing import Any

from tfp_cpe.checks import InputError, positive_number, whole_number


def penalty_weight(lam: float, num_data: int) -> float:
    """1/(λN), the factor of the summed KL or −ln p(θ) in a loss that averages the NLL over examples.

    The target is p(θ|D) ∝ p(D|θ)^λ · p(θ). Its negative logarithm over λN is mean NLL − ln p(θ)/(λN).
    """
    return 1 / (positive_number("lam", lam) * whole_number("num_data", num_data))


def check_mean_loss(model: Any) -> None:
    """Refuse a compiled loss that sums over the batch, which would multiply λ by the batch size."""
    if (reduction := getattr(model.loss, "reduction", "mean")) not in ("mean", "sum_over_batch_size"):
        raise InputError(
            f"The loss must be a mean over the batch, or it would rescale λ, but its reduction is {reduction!r}. "
            "Compile with one of `tfp_cpe.likelihoods`."
        )


def warn_of_averaging(loss: Any, output_shape: tuple[Any, ...]) -> None:
    """Keras's own losses average over an example's targets, where a likelihood sums. That divides λ by their number."""
    if not isinstance(loss, str) and not str(getattr(loss, "__module__", "")).startswith("keras."):
        return
    name = loss if isinstance(loss, str) else getattr(loss, "__name__", loss.__class__.__name__)
    positions = output_shape[1:-1] if "categorical" in name.lower() else output_shape[1:]
    if any(length != 1 for length in positions):
        warnings.warn(
            f"The loss {name} averages over the targets of each example, which divides λ by their number. Compile "
            "with one of `tfp_cpe.likelihoods`, which sum over them.",
            stacklevel=2,
        )
