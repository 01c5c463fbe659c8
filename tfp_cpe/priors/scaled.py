"""A wider or narrower prior of the same shape."""

from dataclasses import fields, is_dataclass, replace

from tfp_cpe.priors.base import Prior


def is_scalable(prior: Prior) -> bool:
    """Whether a prior has a `scale` among its arguments, as most of ours do."""
    return is_dataclass(prior) and any(field.name == "scale" and field.init for field in fields(prior))


def rescaled(prior: Prior, factor: float) -> Prior:
    """Return a scalable prior with its scale times `factor`, to four digits."""
    scale = prior.scale * factor  # type: ignore[attr-defined]
    return with_scale(prior, float(f"{scale:.4g}"))


def with_scale(prior: Prior, scale: float) -> Prior:
    """Return a scalable prior with another `scale`."""
    return replace(prior, scale=scale).centred_like(prior)  # type: ignore[type-var]
