"""From the data that a user passes to a posterior, to encoded examples that its model is known to take."""

from typing import Any, ClassVar, NamedTuple

import keras
import numpy as np

from tfp_cpe.aliases import Data, Inputs, Shape
from tfp_cpe.checks import InputError
from tfp_cpe.inputs.examples import Examples
from tfp_cpe.inputs.gathering import as_examples, as_inputs, as_parts, without_targets
from tfp_cpe.inputs.preprocessing import Preprocessing
from tfp_cpe.likelihoods import Likelihood
from tfp_cpe.networks.behaviour import made_up_inputs
from tfp_cpe.networks.penalties import dropout_suspended
from tfp_cpe.networks.probing import check_examples, check_model, likelihood_for
from tfp_cpe.posteriors.compiling import CompiledNetwork
from tfp_cpe.posteriors.over_gaps import ExamplesWithGaps


class _Form(NamedTuple):
    """The shape and the type of one example's inputs."""

    shape: Shape
    dtype: np.dtype[Any]


class CheckedNetwork(CompiledNetwork):
    """Checks every data set against the model, and the model itself on the first of them."""

    _fixes_dropout: ClassVar[bool] = False  # Whether a draw sets the noise of the Dropout layers.

    def __init__(self, model: keras.Model, likelihood: Likelihood) -> None:
        super().__init__(model, likelihood)
        self.preprocessing = Preprocessing()
        self._is_model_checked = False
        self._checked_form: _Form | None = None

    def _examples(self, name: str, data: Data) -> Examples:
        """Preprocess and check a data set with targets. Errors call it `name`."""
        if self._needs_preprocessing(data):
            x, y, *weights = as_parts(name, data)
            data = (self.preprocessing.inputs(name, x), self.preprocessing.targets(name, y), *weights)
        return self._checked(name, as_examples(name, data, self._model))

    def _inputs(self, x: Inputs) -> Examples:
        """Preprocess and check inputs that are only to be predicted."""
        return self._checked("x", self._unchecked_inputs(x))

    def _unchecked_inputs(self, x: Inputs) -> Examples:
        if not self.preprocessing.changes_inputs or not self._needs_preprocessing(x):
            return as_inputs("x", x, self._model)
        raw = without_targets("x", x, self._model)
        inputs = as_inputs("x", self.preprocessing.inputs("x", raw), self._model)
        self.preprocessing.warn_of_strange_cells(raw)
        gaps = self.preprocessing.new_gaps(raw)
        if gaps is None:
            return inputs
        return ExamplesWithGaps(inputs.x, gaps=gaps)

    def _needs_preprocessing(self, data: Data) -> bool:
        if isinstance(data, Examples):
            return False
        if not self.preprocessing.changes_inputs and not self.preprocessing.classes:
            return False
        if callable(data):
            raise InputError("This posterior preprocesses its data, which it can't do for a stream. Pass it in parts.")
        return True

    def _checked(self, name: str, examples: Examples) -> Examples:
        """Return the `examples`, or raise `InputError` if the model or the likelihood can't take them."""
        form = _form_of(examples)
        has_only_inputs = examples.y is None and examples.weights is None
        is_known_form = form is not None and form == self._checked_form
        if has_only_inputs and is_known_form and self._compiled_stacked is not None:
            return examples  # A dense network takes any inputs of that form, and checking takes longer than predicting.
        check_examples(name, self._model, self.likelihood, examples)
        if not self._is_model_checked:
            self._check_model(examples if len(examples) > 1 else examples.first_twice())
        self._checked_form = form
        return examples

    def _check_model(self, examples: Examples) -> None:
        # Only real inputs can show the head of a subclassed model that takes text or integers.
        self.likelihood = likelihood_for(self._model, self.likelihood, examples.at_hand[:8].x)
        if self._fixes_dropout:
            with dropout_suspended(self._model):
                check_model(self._model, self.likelihood, examples)
        else:
            check_model(self._model, self.likelihood, examples)
        self._is_model_checked = True

    def _check_model_without_data(self) -> None:
        """Check a model that has seen no data yet on made-up inputs, if its input shapes are known."""
        if self._is_model_checked:
            return
        x = made_up_inputs(self._model)
        if x is not None:
            self._check_model(Examples(keras.tree.map_structure(np.asarray, x)))


def _form_of(examples: Examples) -> _Form | None:
    """Return None unless the inputs are a single array."""
    x = examples.at_hand.x
    if isinstance(x, np.ndarray):
        return _Form(x.shape[1:], x.dtype)
    return None
