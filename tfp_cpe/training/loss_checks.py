"""Refusing a compiled loss under which λ would not be what the user asked for."""

from typing import Any

import keras

from tfp_cpe.checks import InputError


def check_mean_loss(model: keras.Model) -> None:
    """Refuse a compiled loss that sums over the batch, which would multiply λ by the batch size."""
    reduction = getattr(model.loss, "reduction", "mean")
    if reduction not in ("mean", "sum_over_batch_size"):
        raise InputError(
            f"The loss must be a mean over the batch, or it would rescale λ, but its reduction is {reduction!r}. "
            "Compile with one of `tfp_cpe.likelihoods`."
        )


def refuse_averaging(loss: Any, output_shape: tuple[int | None, ...]) -> None:
    """Refuse one of Keras's own losses if it averages over an example's targets, which divides λ by their number."""
    losses = keras.tree.flatten(loss)
    if len(losses) != 1:
        return
    name = _name_in_keras(losses[0])
    if name is None:
        return
    plain_name = name.lower().replace("_", "")
    if plain_name == "ctc":  # It is the log-likelihood of a whole sequence.
        return
    is_over_classes = "categorical" in plain_name or plain_name in ("ce", "crossentropy", "kld", "kldivergence")
    positions = output_shape[1:-1] if is_over_classes else output_shape[1:]
    if any(length != 1 for length in positions):
        raise InputError(
            f"The loss {name} averages over the targets of each example, which divides λ by their number. Compile "
            "with one of `tfp_cpe.likelihoods`, which sum over them: Categorical() or Bernoulli() on logits, or "
            "Gaussian(noise_scale) for a squared error."
        )


def _name_in_keras(loss: Any) -> str | None:
    """The name of one of Keras's own losses, given as text, a function or an object. None for any other."""
    if isinstance(loss, str):
        return loss
    module = str(getattr(loss, "__module__", ""))
    if not module.startswith("keras."):
        return None
    return getattr(loss, "__name__", loss.__class__.__name__)  # `type` would see a proxy, and not the loss in it.
