"""The one place where λ and the number of examples meet."""

from tfp_cpe.checks import positive_number, whole_number


def penalty_weight(lam: float, num_data: int) -> float:
    """1/(λN), the factor of the summed KL or −ln p(θ) in a loss that averages the NLL over examples.

    The target is p(θ|D) ∝ p(D|θ)^λ · p(θ). Its negative logarithm over λN is mean NLL − ln p(θ)/(λN).
    """
    return 1 / (positive_number("lam", lam) * whole_number("num_data", num_data))
