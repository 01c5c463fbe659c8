"""From a plain Keras model to a variational one, and back."""

import warnings
from collections.abc import Sequence

import keras

from tfp_cpe._backend.keras_internals import all_layers
from tfp_cpe.aliases import Inputs
from tfp_cpe.checks import InputError, known_name
from tfp_cpe.inputs.arrays import TEXT_LAYERS
from tfp_cpe.layers.affine import VariationalAffine
from tfp_cpe.layers.base import VariationalLayer
from tfp_cpe.layers.convolution import VariationalConv1D, VariationalConv2D, VariationalConv3D
from tfp_cpe.layers.dense import VariationalDense
from tfp_cpe.layers.handing_out import INITIAL_SCALE, Handout, variational_layers
from tfp_cpe.layers.point_prior import with_point_priors
from tfp_cpe.layers.weight import find_gaussians, gaussian_weights, is_variational
from tfp_cpe.layers.wrapper import Variational, rewriting_error, uncertain_positions
from tfp_cpe.networks import copying, penalties
from tfp_cpe.networks.behaviour import check_copy, learned_in_passing, made_up_inputs, posterior_obstacles
from tfp_cpe.networks.layer_state import copy_state, is_users, own_weights
from tfp_cpe.networks.lost_masks import restore_mask
from tfp_cpe.networks.roles import is_normalisation
from tfp_cpe.notices import Notice, notice
from tfp_cpe.priors import Prior
from tfp_cpe.priors.term import PriorChoice, as_prior

# By exact class: a subclass may compute anything.
_TWINS = {
    keras.layers.Dense: VariationalDense,
    keras.layers.Conv1D: VariationalConv1D,
    keras.layers.Conv2D: VariationalConv2D,
    keras.layers.Conv3D: VariationalConv3D,
}
_PLAIN_TWINS = {variational: plain for plain, variational in _TWINS.items()}
_VARIATIONAL_ARGUMENTS = ("prior", "initial_scale", "centre_prior", "estimator", "scales")
_MOST_NAMED = 5


def to_variational(
    model: keras.Model,
    *,
    prior: PriorChoice | None = None,
    scales: str = "free",
    initial_scale: float | None = None,
    estimator: str = "reparameterization",
    centre_prior: bool = False,
    only: str | Sequence[str] | None = None,
) -> keras.Model:
    """Copy a model, with a mean-field Normal posterior over its weights. `model` itself is left as it is.

    The copy is not compiled, and its posterior means are the given weights. It has no weight regularizers,
    since the prior takes their place. Frozen weights and normalisation layers keep point values, and warnings
    name them. Those of a built normalisation layer get the prior too.

    A model can be converted in several steps, and a layer that is variational already keeps its prior. If all the
    chosen layers are, they get the given `prior`.

    Args:
        prior: One of `tfp_cpe.priors`, such as `Pretrained()` for a trained model. Or a dict with one for each named
            layer or nested model, in which `"*"` stands for the others. `FanIn()` by default.
        scales: As for each of `tfp_cpe.layers`.
        initial_scale: The posterior's standard deviation before training. It is 0.01 by default. Under `Pretrained`,
            a trained tensor's is a third of its prior's, and in a dict of priors no tensor's is more than that.
        estimator: For the Dense and Conv layers. All others draw their weights once for each batch.
        centre_prior: Centre the prior on the given weights, and not on 0.
        only: The names of the layers or nested models to convert, or "last" for the last layer with weights.
    """
    graph = copying.as_graph(model)
    chosen = chosen_layers(graph, only)
    is_change_of_prior = prior is not None and not any(map(_is_convertible, chosen))
    if is_change_of_prior:
        given_the_prior = chosen
    else:
        given_the_prior = [layer for layer in chosen if not variational_layers(layer) and not with_point_priors(layer)]
    of_model = as_prior(prior).for_model(model)
    if centre_prior and not is_change_of_prior:
        of_model = of_model.centred_on(graph)
    converted = convert(
        graph,
        chosen,
        given_the_prior,
        prior=of_model,
        initial_scale=initial_scale,
        centre_prior=centre_prior,
        estimator=estimator,
        scales=scales,
    )

    notices = point_weight_notices(converted)
    notices += _try_out(model, converted)
    steps = copying.overridden_steps(model)
    if steps:
        notices.append(notice("own-steps", steps=steps))
    regularized = penalties.regularized_layers(graph)
    if regularized:
        notices.insert(0, notice("regularizers-dropped", layers=regularized))
    if centre_prior:
        notices.append(notice("data-used-twice"))
    for warning in notices:
        warnings.warn(str(warning), stacklevel=2)
    return converted


def to_plain(model: keras.Model) -> keras.Model:
    """A copy of a variational `model` in Keras's own layers, with the posterior means as its weights."""
    gaussian_weights(model)  # Refuses a plain model.
    return copying.copy_model(copying.as_graph(model), _plain_copy, _transfer_weights)


def convert(
    model: keras.Model,
    chosen: Sequence[keras.Layer],
    given_the_prior: Sequence[keras.Layer],
    *,
    prior: Prior,
    initial_scale: float | None,
    centre_prior: bool = False,
    estimator: str = "reparameterization",
    scales: str = "free",
) -> keras.Model:
    """`to_variational`, without its warnings.

    Args:
        chosen: The plain layers to make variational.
        given_the_prior: The layers that get `prior`, in place of any that they have.
        centre_prior: Centre it on the means of layers that have none yet. For others, the prior itself has a centre.
    """
    handout = Handout(prior, model, chooses_start=initial_scale is None)
    if initial_scale is None:
        initial_scale = INITIAL_SCALE
    if any(is_variational(layer) and handout.needs_centres(layer) for layer in given_the_prior):
        raise InputError(
            "A prior around a model's weights needs a plain model. Convert this one back with `tfp_cpe.to_plain`."
        )

    def copy_layer(layer: keras.Layer) -> keras.Layer:
        config = penalties.without_regularizers(layer.get_config())
        if layer not in chosen or not _is_convertible(layer):
            return copying.rebuild(layer, config)
        is_centred = centre_prior or handout.needs_centres(layer)
        if _has_twin(layer):
            config = {key: value for key, value in config.items() if not key.startswith("lora_")}
            config.update(estimator=estimator, initial_scale=initial_scale, centre_prior=is_centred, scales=scales)
            return copying.rebuild(layer, config, _TWINS[type(layer)])
        return Variational(
            copying.rebuild(layer, config),
            positions=uncertain_positions(layer) if layer.built else None,
            name=layer.name,
            initial_scale=initial_scale,
            centre_prior=is_centred,
            scales=scales,
        )

    converted = copying.copy_model(model, copy_layer, _transfer_weights)
    if not variational_layers(converted):
        raise InputError("The model has nothing to make variational. It needs a layer with trainable weights.")
    penalties.drop_regularizers(converted)
    for source, copy in zip(copying.leaf_layers(model), copying.leaf_layers(converted), strict=True):
        if source in given_the_prior:
            handout.give(source, copy)
        elif variational_layers(source):
            _transfer_priors(source, copy)
    return converted


def priors_of(model: keras.Model) -> list[Prior]:
    """The different priors that a model's variational layers have."""
    distinct = {repr(layer.prior): layer.prior for layer in variational_layers(model)}
    return list(distinct.values())


def refuse_rewriting(converted: keras.Model, x: Inputs) -> None:
    """Refuse now what `Variational` would at the first training step, given a batch of inputs."""
    rewritten = {id(weight) for weight in learned_in_passing(converted, x)}
    wrappers = [layer for layer in all_layers(converted) if isinstance(layer, Variational)]
    for wrapper in wrappers:
        if any(id(mean) in rewritten for mean in wrapper._means()):
            raise rewriting_error(wrapper.layer)


def point_weight_notices(converted: keras.Model) -> list[Notice]:
    """A notice of the layers with weights that have no posterior, if there are any."""
    uncertain = {id(gaussian.mean) for gaussian in find_gaussians(converted)}

    def describe(layer: keras.Layer) -> str:
        remark = ""
        if not layer.trainable:
            remark = ", frozen"
        elif any(id(weight) in uncertain for weight in own_weights(layer)):
            remark = ", in part"
        return f"{layer.name} ({type(layer).__name__}{remark})"

    layers = []
    for leaf in copying.leaf_layers(converted):
        layers += [layer for layer in all_layers(leaf) if _has_point_weights(layer, uncertain)]
    if not layers:
        return []
    layers.sort(key=is_normalisation)  # Those are no surprise, so the others come first.
    descriptions = [describe(layer) for layer in layers[:_MOST_NAMED]]
    if len(layers) > _MOST_NAMED:
        descriptions.append(f"and {len(layers) - _MOST_NAMED} more")
    return [notice("point-weights", layers=descriptions)]


def _has_point_weights(layer: keras.Layer, uncertain: set[int]) -> bool:
    """Whether a plain layer has weights, or will have, beside those whose `id`s are `uncertain`."""
    if isinstance(layer, VariationalLayer):
        return False
    if not layer.built:
        return is_normalisation(layer)
    return any(id(weight) not in uncertain for weight in own_weights(layer))


def _try_out(model: keras.Model, converted: keras.Model) -> list[Notice]:
    """Check a converted model on made-up inputs, and mend any lost mask. Return what would hinder a posterior."""
    if not converted.built:
        return []
    x = made_up_inputs(converted)
    if x is None:
        return []
    refuse_rewriting(converted, x)
    check_copy(model, converted, x)
    restore_mask(converted, x, may_change_outputs=False)
    return posterior_obstacles(converted, x)


def chosen_layers(model: keras.Model, only: str | Sequence[str] | None) -> list[keras.Layer]:
    """Return the layers that the argument `only` of `to_variational` stands for."""
    leaves = copying.leaf_layers(model)
    if only is None:
        return leaves
    if only == "last":
        called = [operation for operation in copying.operations(model) if isinstance(operation, keras.Layer)]
        eligible = [layer for layer in called if _can_be_chosen(layer)]
        return eligible[-1:]

    layers_by_name = {}
    for nested in all_layers(model)[1:]:
        if copying.is_graph(nested):
            layers_by_name[nested.name] = copying.leaf_layers(nested)
    for leaf in leaves:
        if _can_be_chosen(leaf):
            layers_by_name[leaf.name] = [leaf]

    choices = [only] if isinstance(only, str) else only
    chosen = []
    for choice in choices:
        name = getattr(choice, "name", choice)  # A layer stands for its name.
        chosen += layers_by_name[known_name("layer", name, layers_by_name)]
    return chosen


def _can_be_chosen(layer: keras.Layer) -> bool:
    return _is_convertible(layer) or bool(variational_layers(layer))


def _is_convertible(layer: keras.Layer) -> bool:
    if not layer.trainable or getattr(layer, "quantization_mode", None) or variational_layers(layer):
        return False
    if layer.built:
        return bool(uncertain_positions(layer))
    may_have_weights = is_users(layer) or "_initializer" in str(layer.get_config()) or len(all_layers(layer)) > 1
    return may_have_weights and not is_normalisation(layer) and not isinstance(layer, TEXT_LAYERS)


def _has_twin(layer: keras.Layer) -> bool:
    """Whether one of our layers can take its place. Those make all weights uncertain, so none may be frozen."""
    return type(layer) in _TWINS and not layer.lora_rank and all(weight.trainable for weight in layer.weights)


def _plain_copy(layer: keras.Layer) -> keras.Layer:
    if type(layer) in _PLAIN_TWINS:
        config = {key: value for key, value in layer.get_config().items() if key not in _VARIATIONAL_ARGUMENTS}
        return copying.rebuild(layer, config, _PLAIN_TWINS[type(layer)])
    if isinstance(layer, Variational):
        config = penalties.without_point_priors(layer.layer.get_config())
        return copying.rebuild(layer.layer, config | {"name": layer.name})
    if is_variational(layer):
        raise InputError(
            f"{layer.name!r} makes its own variational layers, which can't be swapped for plain ones. Use "
            "`MeanField(model, likelihood).outputs_at_means(x)`."
        )
    return copying.rebuild(layer, penalties.without_point_priors(layer.get_config()))


def _transfer_priors(source: keras.Layer, copy: keras.Layer) -> None:
    """Give a copy the source's priors. A user's layer makes its variational layers anew, with the prior in its code."""
    for before, after in zip(variational_layers(source), variational_layers(copy), strict=True):
        after.set_prior(before.prior)


def _transfer_weights(source: keras.Layer, copy: keras.Layer) -> None:
    """Give a copy the source's weights, whether either is plain or variational."""
    if type(copy) is type(source):
        copy_state(source, copy)
        return
    if isinstance(source, VariationalAffine):
        copy.set_weights([gaussian.mean for gaussian in gaussian_weights(source)])
    elif isinstance(source, Variational):
        copy_state(source.layer, copy)
    elif isinstance(copy, Variational):
        copy_state(source, copy.layer)
    else:
        for gaussian, weight in zip(gaussian_weights(copy), (source.kernel, source.bias), strict=False):
            gaussian.mean.assign(weight)
    if isinstance(copy, VariationalLayer) and copy.centre_prior:
        for gaussian in gaussian_weights(copy):
            assert gaussian.centre is not None
            gaussian.centre.assign(gaussian.mean)
