"""`Posterior`, the one interface to the result of every inference method, and `Mixture`, which its `merge` makes."""

import functools
import inspect
import math
from abc import abstractmethod
from collections.abc import Callable, Collection, Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar, Self

import keras
import numpy as np
from numpy.typing import ArrayLike, NDArray

from tfp_cpe._backend.devices import full_float32
from tfp_cpe.aliases import Data, FilePath, Inputs, Tensor
from tfp_cpe.checks import InputError, fraction, known_name, whole_number
from tfp_cpe.inputs.examples import Examples
from tfp_cpe.inputs.preprocessing import Preprocessing
from tfp_cpe.likelihoods import Likelihood
from tfp_cpe.likelihoods.base import as_likelihood
from tfp_cpe.likelihoods.intervals import Marginals, checked_shares, value_for_each_target
from tfp_cpe.metrics.estimate import Array
from tfp_cpe.metrics.prediction import Prediction
from tfp_cpe.networks.behaviour import refuse_stateful
from tfp_cpe.networks.layer_state import is_users
from tfp_cpe.networks.probing import likelihood_for
from tfp_cpe.networks.stored_models import is_as_stored
from tfp_cpe.posteriors.archive import Archive, Arrays
from tfp_cpe.posteriors.arviz import ChosenDraws, inference_data, require_arviz
from tfp_cpe.posteriors.drawing import BATCH_SIZE, NUM_DRAWS, DrawnNetwork
from tfp_cpe.posteriors.evaluation import Evaluation
from tfp_cpe.posteriors.merging import require_one_model
from tfp_cpe.posteriors.over_gaps import by_stand_in, completions_of, predict_over_gaps
from tfp_cpe.posteriors.saving import serialize_model
from tfp_cpe.posteriors.serving import Quantiles, write_saved_model

_LARGEST_DEFAULT_EXPORT = 2**31  # In bytes.
_OUTPUTS_AT_ONCE = 2**20  # Draws times examples.


class Posterior(DrawnNetwork):
    """A distribution over networks, and the likelihood that turns their outputs into predictions.

    Every method returns one. A prediction is the Bayesian model average p(y|x) = E[p(y|x,θ)], estimated from draws θ.
    Draw k of a seed is one fixed function: the same for every batch of every data set, and after saving and
    loading. A posterior keeps the weights that the model had when it was made, and never alters the model.
    One that a sweep made takes data in the form that the sweep was given, such as a table with text labels.

    A subclass needs only `sample`. If it holds arrays of its own, it also defines `arrays`, and takes them by name in
    its `__init__`.

    Args:
        model: A built Keras model with one output.
        likelihood: One of `tfp_cpe.likelihoods`.

    Attributes:
        weights: A tensor for each of the model's weights, as they were when the posterior was made.
        preprocessing: From the user's data to what the model takes.
        num_draws: How many draws it predicts with by default: 32, or as many as a sweep needed to measure its loss.
        kind: Names the class in a saved file. By default it is the name of the class.
    """

    kind: ClassVar[str]

    def __init_subclass__(cls) -> None:
        if "kind" not in vars(cls):
            cls.kind = cls.__name__

    def __init__(self, model: keras.Model, likelihood: Likelihood) -> None:
        if not isinstance(model, keras.Model) or not model.weights:
            raise InputError(f"`model` must be a Keras model that has been built or trained. Received: {model!r}.")
        refuse_stateful(model)
        super().__init__(model, likelihood_for(model, as_likelihood(likelihood)))

    @property
    def classes(self) -> list[Any] | None:
        """The labels in the order of the predicted probabilities, where a sweep numbered them."""
        return list(self.preprocessing.classes) or None

    @property
    def num_chains(self) -> int:
        """How many Markov chains its draws come from, one after another. Independent draws count as one."""
        return 1

    def draw(self, index: int, seed: int = 0) -> Callable[[Inputs], NDArray[Any]]:
        """Return draw number `index` of `seed`, as a function from a batch of inputs to the network's outputs."""
        weights = self._draw(whole_number("index", index, 0), whole_number("seed", seed, 0))
        return functools.partial(self._outputs_for, weights)

    def log_likelihoods(
        self, *data: Data, num_draws: int | None = None, seed: int = 0, batch_size: int | None = None
    ) -> Array | tuple[Array, ...]:
        """Compute ln p(yᵢ|xᵢ,θₖ) on each data set under the same draws, for the functions of `tfp_cpe.metrics`.

        Args:
            data: Each a pair `(x, y)`, a batched `tf.data.Dataset` of such pairs, or a function that makes one.
                A third part holds a weight for each position of the targets.
            num_draws: How many draws to use. By default they are the attribute `num_draws`, or all that a chain has.
            seed: Picks the draws.
            batch_size: How many examples to evaluate at once, which changes only the memory and the speed. By default
                they are 250, or more of a table's rows.

        Returns:
            A float64 array [draws, examples] for one data set, and a tuple of them for several.
        """
        if not data:
            raise InputError("Pass at least one data set, as in `posterior.log_likelihoods((x, y))`.")
        sets = [self._examples(f"data[{index}]", part) for index, part in enumerate(data)]
        evaluations = self._averaged(sets, num_draws, seed, batch_size)
        if len(evaluations) == 1:
            return evaluations[0].log_likelihoods
        return tuple(evaluation.log_likelihoods for evaluation in evaluations)

    def predict(
        self, x: Inputs, *, num_draws: int | None = None, seed: int = 0, batch_size: int | None = None
    ) -> Prediction:
        """Return the model average, with its aleatoric and its epistemic uncertainty.

        For a gap in a column that had none in training, it also averages over that column's training values.

        Args:
            x: The inputs, as arrays, a table or a batched `tf.data.Dataset`.
            num_draws, seed, batch_size: As for `log_likelihoods`.
        """
        inputs = self._inputs(x)
        predict = functools.partial(self._prediction, num_draws=num_draws, seed=seed, batch_size=batch_size)
        return predict_over_gaps(predict, self.likelihood, inputs)

    def predict_draws(
        self, x: Inputs, *, num_draws: int | None = None, seed: int = 0, batch_size: int | None = None
    ) -> Array:
        """Return what each draw predicts, [draws, examples, ...]: class probabilities, or values without their noise.

        Args:
            x, num_draws, seed, batch_size: As for `predict`.
        """

        def means_of(examples: Examples) -> Array:
            return np.asarray(self._averaged([examples], num_draws, seed, batch_size, keep_means=True)[0].means)

        inputs = self._inputs(x)
        means = means_of(inputs)
        for rows, completed in completions_of(inputs):
            means[:, rows] = by_stand_in(means_of(completed)).mean(axis=1)
        return means

    def interval(
        self, x: Inputs, level: float = 0.95, *, num_draws: int | None = None, seed: int = 0
    ) -> tuple[Array, Array]:
        """Return the lower and the upper ends of the model average's central intervals, noise included.

        Args:
            level: The share of the targets that the intervals should hold. Classes have no intervals.
            x, num_draws, seed: As for `predict`.
        """
        tail = (1 - fraction("level", level)) / 2
        low, high = self.quantile(x, [tail, 1 - tail], num_draws=num_draws, seed=seed)
        return low, high

    def quantile(
        self, x: Inputs, shares: float | Sequence[float], *, num_draws: int | None = None, seed: int = 0
    ) -> Array:
        """Return the lowest values that the targets stay at or below with given probabilities, noise included.

        Args:
            shares: One probability between 0 and 1, such as 0.5 for the median, or a list of them.
            x, num_draws, seed: As for `predict`.

        Returns:
            An array in the shape of the predicted mean. For a list of `shares`, it has a further first axis for them.
        """
        listed = checked_shares(shares)

        def quantiles_of(marginals: Marginals, rows: Any) -> Array:
            return np.asarray(marginals.quantiles(listed))

        quantiles = np.moveaxis(self._of_marginals(quantiles_of, self._inputs(x), num_draws, seed), -1, 0)
        return quantiles if np.ndim(shares) else quantiles[0]

    def cdf(self, x: Inputs, values: ArrayLike, *, num_draws: int | None = None, seed: int = 0) -> Array:
        """Return the probability that each target is at most a value, in the shape of the predicted mean.

        Args:
            values: One number for all the targets, or one for each, in the targets' shape.
            x, num_draws, seed: As for `predict`.
        """
        inputs = self._inputs(x)

        def cdf_of(marginals: Marginals, rows: Any) -> Array:
            shape = (len(inputs), *marginals.shape[1:])
            return np.asarray(marginals.cdf(value_for_each_target(values, shape)[rows]))

        return self._of_marginals(cdf_of, inputs, num_draws, seed)

    def merge(self, *others: "Posterior") -> "Posterior":
        """Return the equal mixture of this posterior and `others`, which are of the same model and method.

        Fits from several seeds lie in different modes, and their mixture usually predicts better than each. Its
        `members` are those fits. Merging mixtures pools their members.
        """
        return Mixture.of([self, *others])

    def export(
        self, path: FilePath, *, quantiles: Sequence[float] = (), num_draws: int | None = None, seed: int = 0
    ) -> None:
        """Write a TensorFlow SavedModel that gives what `predict` does with these draws, and needs no `tfp_cpe`.

        Its `serve` takes raw inputs, a table as a dict of columns, and returns a dict of `mean`, `aleatoric`,
        `epistemic` and `total`, and the `mask` of outputs that have one.

        Args:
            path: A new or empty folder.
            quantiles: Shares, as for `quantile`. The dict then also has `quantiles`, with a last axis for them.
            num_draws, seed: As for `predict`.
        """
        size = self.num_draws * sum(weight.numpy().nbytes for weight in self._model.trainable_weights)
        if num_draws is None and self.num_draws > NUM_DRAWS and size > _LARGEST_DEFAULT_EXPORT:
            raise InputError(
                f"This posterior predicts with {self.num_draws:,} draws, which take up to {size / 2**30:.0f} GiB. "
                f"Pass `num_draws={self.num_draws}` to write them all, or fewer for a somewhat higher loss."
            )
        self._check_model_without_data()  # An exported model checks nothing, so this is the last chance.
        wanted = Quantiles(self._marginal_likelihood, checked_shares(quantiles)) if np.size(quantiles) else None
        served = self._served(num_draws, seed)
        write_saved_model(Path(path).expanduser(), self._model, self.preprocessing, self.likelihood, served, wanted)

    @full_float32()
    def to_arviz(self, data: Data | None = None, *, num_draws: int | None = None, seed: int = 0) -> Any:
        """Return the draws and their pointwise log-likelihoods in ArviZ's container, which needs `arviz` installed.

        Its group `posterior` has a variable for each tensor that differs between draws, and `log_likelihood` has `y`.
        That is ln p(yᵢ|xᵢ,θ) without the factor λ, so `arviz.loo` is right only at λ = 1.

        Args:
            data: The examples whose log-likelihoods to give. By default they are those of the training data, for the
                chains of a sweep or of `hmc`, and otherwise there are none.
            num_draws: How many draws to take from each chain. Longer chains lose their first, to match the shortest.
            seed: As for `predict`.
        """
        require_arviz()
        chosen = self._for_arviz(num_draws)
        seed = whole_number("seed", seed, 0)
        draws = [self._draw(index, seed) for chain in chosen.chains for index in chain]
        log_p = chosen.train_log_likelihoods
        if data is not None:
            examples = self._examples("data", data)
            log_p = np.array([self._evaluate_draw(draw, examples, BATCH_SIZE).log_p for draw in draws])
        weights = [draw[: len(self._variables)] for draw in draws]
        return inference_data(self._variables, weights, log_p, len(chosen.chains))

    def save(self, path: FilePath) -> None:
        """Write one file at `path`, which `tfp_cpe.load_posterior` opens."""
        with self._in_model():
            model = serialize_model(self._model)
        archive = Archive(
            kind=self.kind,
            model=model.file,
            likelihood=keras.saving.serialize_keras_object(self.likelihood),
            arrays=self.arrays(),
            preprocessing=self.preprocessing.to_json(),
            layer_state=model.layer_state,
            reads_head=not is_as_stored(self._model),
            num_draws=self.num_draws,
        )
        archive.write(Path(path).expanduser())

    @abstractmethod
    def sample(self, index: int, seed: int) -> list[Tensor]:
        """Return draw number `index` of `seed`, the same at every call: a tensor for each of the model's weights."""

    def arrays(self) -> Arrays:
        """Return what to save beside the model and the likelihood: by its name, a function that gives each array."""
        return {}

    @classmethod
    def from_arrays(cls, model: keras.Model, likelihood: Likelihood, arrays: Arrays) -> Self:
        """Undo `save`, given the loaded `model`, `likelihood` and `arrays`."""
        return cls(model, likelihood, **{name: fetch() for name, fetch in arrays.items()})

    def evaluate(
        self, parts: Mapping[str, Examples], num_draws: int, seed: int, *, keep_means: bool = False
    ) -> dict[str, Evaluation]:
        """Return what a sweep measures, by the same draws on each part of the data.

        Args:
            parts: Checked and preprocessed examples by their names, among which `train` is the training set.
            num_draws, seed: As for `predict`.
            keep_means: Whether to keep what each draw predicts.
        """
        evaluations = self._averaged(list(parts.values()), num_draws, seed, None, keep_means)
        return dict(zip(parts, evaluations, strict=True))

    def _draw(self, index: int, seed: int) -> list[Tensor]:
        return self.sample(index, seed)

    def _of_marginals(
        self, measure: Callable[[Marginals, Any], Array], inputs: Examples, num_draws: int | None, seed: int
    ) -> Array:
        """Return `measure` for each example, given the marginals of some rows and the index of those rows."""
        chunk_size = max(_OUTPUTS_AT_ONCE // len(self._indices(num_draws)), BATCH_SIZE)
        by_chunk = []
        for chunk_rows, chunk in inputs.chunks(chunk_size):
            parameters = self._parameters_by_draw(chunk, num_draws, seed)
            by_chunk.append(measure(Marginals(self._marginal_likelihood, parameters), chunk_rows))
        results = np.concatenate(by_chunk)
        for rows, completed in completions_of(inputs):
            parameters = by_stand_in(self._parameters_by_draw(completed, num_draws, seed))
            members = parameters.reshape(-1, *parameters.shape[2:])
            results[rows] = measure(Marginals(self._marginal_likelihood, members), rows)
        return results

    def _for_arviz(self, num_draws: int | None) -> ChosenDraws:
        return ChosenDraws([self._indices(num_draws)])

    @property
    def _may_stack(self) -> bool:
        """A stack holds only weights, and a user's subclass may compute what can't be vectorized."""
        return type(self)._draw is Posterior._draw and not is_users(type(self))


class Mixture(Posterior):
    """An equal mixture of posteriors, which `Posterior.merge` and the ensemble methods return.

    Every member gives the same number of draws, so `num_draws` is rounded up to a multiple of their number. A single
    network gives one draw.

    Args:
        members: Posteriors of one kind, model and likelihood.

    Attributes:
        members: Those posteriors.
    """

    kind = "mixture"
    members: Sequence[Posterior] = ()

    def __init__(self, members: Sequence[Posterior]) -> None:
        first = members[0]
        super().__init__(first._model, first.likelihood)
        self.members = list(members)
        self.weights = first.weights
        self.preprocessing = first.preprocessing

    @classmethod
    def of(cls, posteriors: Sequence[Posterior]) -> Self:
        """Return the mixture of some `posteriors`, or of their members, after checking that they can be mixed."""
        members: list[Posterior] = []
        for posterior in posteriors:
            members += posterior.members if isinstance(posterior, Mixture) else [posterior]
        require_one_model(members)
        first_draws = {_hash_of(member.sample(0, seed=0)) for member in members}
        if len(first_draws) < len(members):
            raise InputError("Two of these posteriors are the same. Merge each once, and give each its own seed.")
        return cls(members)

    @property
    def preprocessing(self) -> Preprocessing:
        """From the user's data to what the model takes. The members share it."""
        return self._preprocessing

    @preprocessing.setter
    def preprocessing(self, preprocessing: Preprocessing) -> None:
        self._preprocessing = preprocessing
        for member in self.members:
            member.preprocessing = preprocessing

    def sample(self, index: int, seed: int) -> list[Tensor]:
        return self.members[index % len(self.members)].sample(self._index_in_member(index), seed)

    def arrays(self) -> Arrays:
        arrays: dict[str, Any] = {"kinds": lambda: np.array([member.kind for member in self.members])}
        for number, member in enumerate(self.members):
            for position, weight in enumerate(member.weights):
                arrays[f"weights{number}_{position}"] = functools.partial(np.asarray, weight)
            for name, fetch in member.arrays().items():
                arrays[f"member{number}_{name}"] = fetch
        return arrays

    @classmethod
    def from_arrays(cls, model: keras.Model, likelihood: Likelihood, arrays: Arrays) -> Self:
        members = []
        for number, kind in enumerate(arrays["kinds"]().tolist()):
            model.set_weights([arrays[f"weights{number}_{position}"]() for position in range(len(model.weights))])
            prefix = f"member{number}_"
            of_member = {name.removeprefix(prefix): arrays[name] for name in arrays if name.startswith(prefix)}
            members.append(posterior_class(kind).from_arrays(model, likelihood, of_member))
        return cls(members)

    def _draw(self, index: int, seed: int) -> list[Tensor]:
        return self.members[index % len(self.members)]._draw(self._index_in_member(index), seed)

    def _index_in_member(self, index: int) -> int:
        """No two members share a draw's noise, or those in one mode would repeat each other."""
        # A loaded member has BatchNorm statistics for its default draws alone, so the few beyond them wrap around.
        overhang = -NUM_DRAWS % len(self.members)
        if NUM_DRAWS <= index < NUM_DRAWS + overhang:
            return index - NUM_DRAWS
        return index

    def _indices(self, num_draws: int | None) -> Sequence[int]:
        """List the draws member by member, so that standard errors see one member's draws as correlated."""
        num_members = len(self.members)
        wanted_per_member = math.ceil(len(super()._indices(num_draws)) / num_members)
        per_member = len(self.members[0]._indices(wanted_per_member))
        return [turn * num_members + member for member in range(num_members) for turn in range(per_member)]

    def _outputs(self, weights: Sequence[Tensor], x: Tensor) -> Tensor:
        return self.members[0]._outputs(weights, x)

    @property
    def _may_stack(self) -> bool:
        return self.members[0]._may_stack

    @property
    def _layers_with_drawn_noise(self) -> Collection[keras.Layer]:
        return self.members[0]._layers_with_drawn_noise

    def _with_model(self, model: keras.Layer) -> Self:
        changed = super()._with_model(model)
        changed.members = [self.members[0]._with_model(model), *self.members[1:]]
        return changed


def posterior_class(kind: str) -> type[Posterior]:
    """Return the imported class that reads files of that `kind`. Ours wins over a user's of the same name."""
    classes = {}
    for subclass in sorted(_subclasses(Posterior), key=lambda subclass: not is_users(subclass)):
        if not inspect.isabstract(subclass):
            classes[subclass.kind] = subclass
    return classes[known_name("kind of posterior", kind, classes)]


def _subclasses(parent: type[Any]) -> list[type[Posterior]]:
    descendants = []
    for child in parent.__subclasses__():
        descendants += [child, *_subclasses(child)]
    return descendants


def _hash_of(weights: Sequence[Tensor]) -> int:
    return hash(b"".join(np.asarray(weight).tobytes() for weight in weights))
