"""The one place where λ and the number of examples meet."""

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
