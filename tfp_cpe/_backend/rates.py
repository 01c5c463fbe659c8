"""A learning rate for each variable, under an optimizer that the user made."""

from collections.abc import Callable

import keras

from tfp_cpe._backend.keras_internals import variable_index
from tfp_cpe.aliases import Tensor

RateRule = Callable[[Tensor], Tensor]


def set_rate_rules(
    optimizer: keras.Optimizer, rules: Callable[[], list[tuple[keras.Variable, RateRule]]] | None
) -> None:
    """Have `optimizer` pass its rate through a variable's rule, in steps that are traced from now on.

    Keras has no groups of parameters, and a callback can't replace a compiled optimizer, so this wraps `update_step`.

    Args:
        rules: Gives those variables and their rules. It is asked at the first step, which may build layers. None
            removes them.
    """
    vars(optimizer).pop("update_step", None)
    if rules is None:
        return
    update_step = optimizer.update_step
    by_index: dict[int, RateRule] = {}

    def update_at_own_rate(gradient: Tensor, variable: keras.Variable, learning_rate: Tensor) -> None:
        if not by_index:
            by_index.update({variable_index(optimizer, trained): rule for trained, rule in rules()})
        rule = by_index.get(variable_index(optimizer, variable))
        if rule is not None:
            learning_rate = rule(learning_rate)
        update_step(gradient, variable, learning_rate)

    vars(optimizer)["update_step"] = update_at_own_rate


def has_rate_rules(optimizer: keras.Optimizer) -> bool:
    """Whether `set_rate_rules` has given the optimizer any."""
    return "update_step" in vars(optimizer)
