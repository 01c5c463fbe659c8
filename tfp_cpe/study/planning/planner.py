"""`Planner`: from a variant to its setting, with everything checked before any fit."""

from collections.abc import Hashable
from dataclasses import replace

import numpy as np

from tfp_cpe._backend.bounds import UNBOUNDED
from tfp_cpe._lazy import random_state_kept
from tfp_cpe.checks import InputError
from tfp_cpe.data.augmentation import Augmentation
from tfp_cpe.data.own_augmentation import augmentation_of
from tfp_cpe.layers.noise_scale import NoiseScale
from tfp_cpe.notices import Notice, as_notice, notice
from tfp_cpe.priors import Learned, Prior
from tfp_cpe.priors.base import weight_infos
from tfp_cpe.priors.factored import AdaptingNormal
from tfp_cpe.priors.learned import start_of
from tfp_cpe.study.planning.dataset import Dataset, Split
from tfp_cpe.study.planning.model_on_data import ModelOnData, PreparedCopy
from tfp_cpe.study.planning.model_template import Start
from tfp_cpe.study.planning.preparation import built_copy, followed_by
from tfp_cpe.study.planning.prior_check import prior_notices
from tfp_cpe.study.planning.procedure import Procedure
from tfp_cpe.study.planning.scaling import takes_tokens
from tfp_cpe.study.planning.setting import Setting
from tfp_cpe.study.planning.spec import FitSpec
from tfp_cpe.study.planning.variant import Network, Variant, made

FOLDS_FOR_LEARNING = 4  # In which a likelihood's free parameter is learned.


class Planner:
    """Plans variants on one dataset, by one procedure. Those of one network share its copies."""

    def __init__(self, dataset: Dataset, procedure: Procedure) -> None:
        self.dataset = dataset
        self.procedure = procedure
        self._models: dict[Hashable, ModelOnData] = {}

    @random_state_kept()
    def setting(self, variant: Variant, name: str, title: str = "") -> Setting:
        """Return the setting of a variant, or raise `InputError` if it can't be fitted."""
        # A posterior's likelihood may be set for the head of its model. Here the copies give what it takes by default.
        variant = replace(variant, likelihood=variant.likelihood.for_head(UNBOUNDED))
        whole, notices = self._spec(variant, split=0)
        # A fold's notices would say nothing new.
        folds = [self._spec(variant, split)[0] for split in range(1, len(self.dataset.splits))]
        notices = [said.about(model=variant.network.name) for said in notices]
        return Setting(variant, self.dataset, self.procedure, [whole, *folds], notices, name, title)

    @random_state_kept()
    def model(
        self, network: Network, outputs_per_target: int, *, has_noise_scale: bool = False, split: int = 0
    ) -> ModelOnData:
        """Return a network on one split. With `has_noise_scale`, half of its outputs are constant log-scales."""
        num_outputs = self.dataset.num_targets * outputs_per_target
        key = (network.key, None if network.is_built else num_outputs, has_noise_scale, split)
        if key not in self._models:
            data = self.dataset.splits[split]
            model = made(network.model, data.train, num_outputs // 2 if has_noise_scale else num_outputs)
            if has_noise_scale:
                model = followed_by(built_copy(model, data.train)[0], NoiseScale())
            self._models[key] = ModelOnData(model, data, self.start_of(network))
        return self._models[key]

    def start_of(self, network: Network) -> Start:
        return self.procedure.start if network.is_users else Start()

    def _spec(self, variant: Variant, split: int) -> tuple[FitSpec, list[Notice]]:
        data = self.dataset.splits[split]
        procedure = self.procedure
        method = variant.method.method
        likelihood = variant.likelihood
        augmentation = _augmentation(variant, data)
        model = self.model(
            variant.network, likelihood.outputs_per_target, has_noise_scale=variant.has_noise_scale, split=split
        )
        notices = model.check(variant.network.name)
        has_training_noise, of_noise = model.training_noise(method)
        copy = model.copy_for(likelihood, keeps_dropout=method.keeps_dropout)
        spec = FitSpec(
            template=copy.template,
            num_weights=copy.num_weights,
            has_training_noise=has_training_noise,
            prior=self._prior(variant, copy),
            likelihood=likelihood,
            method=method,
            axis=procedure.axis,
            parts=data.parts,
            preprocessing=data.preprocessing,
            augmentation=augmentation,
            training=procedure.training,
            callbacks=procedure.callbacks,
            num_draws=procedure.num_draws,
            measures_slopes=procedure.measures_slopes and not procedure.is_comparison,
            is_comparison=procedure.is_comparison,
            measures_columns=procedure.measures_columns and not takes_tokens(model.given),
            saves_posterior=procedure.keeps_posteriors and split == 0,
            shared_run=_shared_run(variant, copy),
        )
        notices += of_noise + copy.notices + self._check(spec, copy)
        if method.is_bayesian and split == 0:
            notices += prior_notices(copy.model, spec.prior, likelihood, data.train)
        return spec, notices

    def _prior(self, variant: Variant, copy: PreparedCopy) -> Prior:
        """The variant's prior for that copy of its network, around its weights if it is to lie there."""
        start = self.start_of(variant.network)
        prior = variant.prior.for_model(copy.model)
        infos = weight_infos(copy.model)
        if prior.is_per_tensor and any(isinstance(prior.for_weight(info), AdaptingNormal) for info in infos):
            raise InputError("The commands learn a prior only for a whole model. Pass `Learned()` itself as `prior`.")
        is_around_own_weights = prior.is_centred and not variant.prior.is_centred
        has_centres = any(isinstance(prior.centre_of(info), np.ndarray) for info in infos)
        if is_around_own_weights and has_centres and not start.warm_start:
            raise InputError("`Pretrained` lies around the model's trained weights. Pass `warm_start=True` too.")
        return prior.centred_on(copy.model) if start.centre_prior else prior

    def _check(self, spec: FitSpec, copy: PreparedCopy) -> list[Notice]:
        """Refuse a spec that its method can't fit, and return notices of what that will leave out."""
        target = replace(spec, prior=start_of(spec.prior)).target()
        notices = [as_notice(said) for said in spec.method.check(copy.model, target, spec.training)]
        if spec.callbacks and not spec.method.takes_callbacks:
            notices.append(notice("no-callbacks"))
        if self.procedure.temperatures:
            hottest = replace(target, temperature=max(self.procedure.temperatures))
            for weight in weight_infos(copy.model):
                hottest.prior.for_weight(weight)  # It refuses tails that don't fade.
        train = spec.parts.train
        if spec.likelihood.is_incomplete and (len(train) < 2 * FOLDS_FOR_LEARNING or not train.y.var(axis=0).any()):
            raise InputError(
                f"Estimating the noise needs at least {2 * FOLDS_FOR_LEARNING} training examples whose targets vary. "
                f"Pass `{spec.likelihood.free_parameter}`."
            )
        return notices


def _augmentation(variant: Variant, split: Split) -> Augmentation | None:
    augmentation = augmentation_of(variant.augment, split.train, split.preprocessing)
    if augmentation is None or variant.augment_number is None:
        return augmentation
    return replace(augmentation, name=f"{augmentation.name}-{variant.augment_number}")


def _shared_run(variant: Variant, copy: PreparedCopy) -> Hashable:
    """All that decides a training run, if the variant's method can share one."""
    method = variant.method.method
    learns_own_prior = method.learns_prior and isinstance(variant.prior, Learned)
    if method.training_key is None or learns_own_prior:
        return None
    # The variants of a run hold the very objects that the user gave.
    return (method.training_key, copy.template.token, id(variant.prior), id(variant.likelihood), id(variant.augment))
