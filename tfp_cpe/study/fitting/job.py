"""One training run, from fresh weights to the measurements of every fit that shares it."""

import gc
import math
import random
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal, Self

import keras

from tfp_cpe import __version__
from tfp_cpe._backend import devices
from tfp_cpe._backend.keras_internals import seeding_from
from tfp_cpe._lazy import random_state_kept
from tfp_cpe.inputs.examples import Examples
from tfp_cpe.methods.catalog import load_posterior
from tfp_cpe.metrics.estimate import UNMEASURED
from tfp_cpe.networks.model_files import register_again
from tfp_cpe.notices import Notice, as_notice
from tfp_cpe.posteriors.base import NUM_DRAWS, Posterior
from tfp_cpe.random_streams import RandomStream
from tfp_cpe.study.fitting.measuring import measure
from tfp_cpe.study.fitting.outcome import LOSSES, Outcome
from tfp_cpe.study.fitting.profile import Profile
from tfp_cpe.study.planning.callbacks import Callbacks, callbacks_for
from tfp_cpe.study.planning.settings import Setting
from tfp_cpe.study.pools.task import Report, Workspace
from tfp_cpe.training.method import Fit, Run, Target, Training

_SCORING_OVER_TRAINING = 0.2  # Roughly, for each fit.
_KL_NEAR_PRIOR = 0.5  # Nats for each weight.
_BYTES_WORTH_COLLECTING = 2**24


@dataclass(frozen=True)
class SavedFit:
    """A finished fit with its posterior's file, whose bytes are read only when it is sent to a worker."""

    outcome: Outcome
    file: Path | bytes

    def __reduce__(self) -> tuple[Any, ...]:
        return SavedFit, (self.outcome, self._content())

    def open(self, scratch: Path, custom_objects: dict[str, Any]) -> Fit:
        (path := scratch / f"{self.outcome.seed}.posterior").write_bytes(self._content())
        names = "steps", "trouble", "figures", "history", "is_near_prior"
        return Fit(load_posterior(path, custom_objects=custom_objects), **{n: getattr(self.outcome, n) for n in names})

    def _content(self) -> bytes:
        return self.file if isinstance(self.file, bytes) else self.file.read_bytes()


@dataclass(frozen=True)
class Job:
    """All that a worker needs. Its result has an `Outcome` for each of the `fits`, under the same keys.

    Attributes:
        fits: Settings that differ only in methods that can share their training. A key names a fit in its folder.
        data: The part `train`, and those to measure: `test`, `validation` and `ood`. With none of them, nothing is.
        num_draws: None stands for as many as the losses need.
        measures: The `losses` and scores, the `profile` of the likelihood's free parameter on `test`, or `nothing`.
        members: For a method that joins several fits.
        saves_posteriors: Whether the run folder gets them.
        is_comparison: Whether to measure the scores by draws and the uncertainties, in place of the slopes.
    """

    fits: Mapping[str, Setting]
    lam: float
    seed: int
    data: Mapping[str, Examples]
    training: Training
    num_draws: int | None
    name: str = "a fit"
    saves_posteriors: bool = False
    is_comparison: bool = False
    callbacks: Callbacks = ()
    measures: Literal["losses", "profile", "nothing"] = "losses"
    members: Sequence[SavedFit] = ()

    @property
    def key(self) -> str:
        return next(iter(self.fits))

    @property
    def setting(self) -> Setting:
        return self.fits[self.key]

    @property
    def files(self) -> list[str]:
        return list(map(posterior_file, self.fits)) if self.saves_posteriors else []

    def alone(self, key: str, setting: Setting, name: str, data: Mapping[str, Examples]) -> Self:
        """A job like this one for a fit that only serves the others."""
        return replace(self, fits={key: setting}, name=name, data=data, saves_posteriors=False, is_comparison=False)

    def run(self, workspace: Workspace, report: Report) -> dict[str, Outcome]:
        try:
            with devices.batches_within(self.training.batch_size):
                return self._fit_and_measure(workspace, report)
        finally:
            # A fit's copy of the data hangs in reference cycles, which Python may leave alone for several more fits.
            if sum(own.nbytes for own in keras.tree.flatten(self.data["train"].at_hand.x)) > _BYTES_WORTH_COLLECTING:
                gc.collect()

    def _fit_and_measure(self, workspace: Workspace, report: Report) -> dict[str, Outcome]:
        outcomes = {}
        length = 1 + _SCORING_OVER_TRAINING * len(self.fits)
        start = trained = time.perf_counter()
        start -= sum(member.outcome.seconds for member in self.members)

        def report_training(share: float) -> None:
            nonlocal trained
            trained = time.perf_counter()
            report(share / length)

        with self._running(workspace, report_training) as run:
            methods = [own.method for own in self.fits.values()]
            target = self.setting.target(self.data["train"], self.lam)
            is_training = methods[0].takes_callbacks and not self.members
            training = replace(self.training, callbacks=callbacks_for(self.callbacks, self.key) if is_training else ())
            fits = methods[0].fit_together(methods, self.setting.template.build(), target, training, run)
            for key, fit in zip(self.fits, fits, strict=True):
                fitted = time.perf_counter()
                outcome = self._finish(key, fit, target, workspace)
                now = time.perf_counter()
                outcomes[key] = replace(outcome, seconds=now - start, seconds_scoring=now - fitted)
                # A shared run counts in full for each.
                start = now - (trained - start)
                trained = now
                report((1 + _SCORING_OVER_TRAINING * len(outcomes)) / (length + 0.01))
        return outcomes

    def failed(self, cause: Notice | None) -> dict[str, Outcome]:
        blank = Outcome(self.lam, self.seed, len(self.data["train"]), dict.fromkeys(LOSSES, UNMEASURED), trouble=cause)
        blank = replace(blank, tempers_prior=self.setting.axis.tempers_prior)
        return {
            key: replace(blank, version=__version__, revision=own.method.revision) for key, own in self.fits.items()
        }

    def save(self, posterior: Posterior, path: Path) -> None:
        posterior.preprocessing = self.setting.preprocessing
        posterior.save(path)

    def _finish(self, key: str, fit: Fit, target: Target, workspace: Workspace) -> Outcome:
        outcome = self.failed(None)[key]
        held_out = {name: part for name, part in self.data.items() if name != "train"}
        if fit.posterior is not None and self.measures == "profile":
            profile = Profile.measure(fit.posterior, held_out["test"], self.num_draws or NUM_DRAWS, self.seed)
            outcome = replace(outcome, profile=profile)
        elif fit.posterior is not None and held_out and self.measures == "losses":
            options = self.num_draws, self.is_comparison
            fit, outcome = measure(fit, outcome, self.fits[key].method, target, held_out, *options)
        elif fit.posterior is not None and self.measures == "losses":
            fit.posterior.num_draws = max(self.num_draws or 0, NUM_DRAWS)
        if fit.posterior is not None and self.saves_posteriors:  # After measuring, which can add to what is saved.
            self.save(fit.posterior, workspace.root / posterior_file(key))
            outcome = replace(outcome, file=posterior_file(key))
        by_kl = math.isnan(fit.kl) or fit.kl < _KL_NEAR_PRIOR * fit.num_weights
        return replace(
            outcome,
            has_posterior=fit.posterior is not None,
            device=devices.device_name(),
            trouble=as_notice(fit.trouble) if fit.trouble else None,
            is_near_prior=by_kl if fit.is_near_prior is None else fit.is_near_prior,
            **{
                name: getattr(fit, name)
                for name in ("kl", "steps", "figures", "history", "temperatures", "prior_scales", "learned_weights")
            },
        )

    @contextmanager
    def _running(self, workspace: Workspace, report: Report) -> Iterator[Run]:
        """Seed the fresh weights, and lend a scratch folder."""
        register_again(self.setting.custom_objects)
        with tempfile.TemporaryDirectory(prefix="tfp-cpe-") as scratch, random_state_kept(), seeding_from(self.seed):
            random.seed(RandomStream.PYTHON.key(self.seed))  # For a custom layer that draws from it.
            # A fit that another revision began starts again.
            own = workspace.checkpoints and workspace.checkpoints / self.key / f"revision{self.setting.method.revision}"
            validation = self.data.get("validation")
            members = [member.open(Path(scratch), self.setting.custom_objects) for member in self.members]
            yield Run(
                self.seed,
                self.num_draws or NUM_DRAWS,
                report,
                Path(scratch),
                validation,
                own,
                self._other_start,
                members,
                may_add_draws=self.num_draws is None and self.measures == "losses",
            )

    def _other_start(self, index: int) -> list[Any]:
        key = RandomStream.OTHER_START.key(self.seed, index)
        with random_state_kept(), seeding_from(key % 2**31):
            random.seed(key)
            return self.setting.template.build().get_weights()


def posterior_file(key: str) -> str:
    return f"posteriors/{key}.posterior"
