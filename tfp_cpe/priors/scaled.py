"""A wider or narrower prior of the same shape."""

from dataclasses import fields, is_dataclass, replace

from tfp_cpe.priors.base import Prior


def is_scalable(prior: Prior) -> bool:
    """Whether it has a `scale` among its arguments, as most of ours do."""
    return is_dataclass(prior) and any(own.name == "scale" and own.init for own in fields(prior))


def rescaled(prior: Prior, factor: float) -> Prior:
    """Return a scalable prior with its scale times `factor`, to four digits."""
    return with_scale(prior, float(f"{prior.scale * factor:.4g}"))  # type: ignore[attr-defined]


def with_scale(prior: Prior, scale: float) -> Prior:
    """Return a scalable prior with another `scale`."""
    return replace(prior, scale=scale).centred_like(prior)  # type: ignore[type-var]
