"""Running a sampler's chains until their draws pass the checks, or a budget is spent."""

import copy
import functools
import math
from dataclasses import dataclass, field
from typing import Any

import keras
import numpy as np

from tfp_cpe._backend.devices import full_float32
from tfp_cpe.aliases import Json
from tfp_cpe.metrics.chains import MIN_CHAIN_LENGTH
from tfp_cpe.metrics.enough_draws import growth_of_draws
from tfp_cpe.notices import notice
from tfp_cpe.posteriors.draw_store import Draw, DrawStore
from tfp_cpe.posteriors.mixing import Mixing
from tfp_cpe.posteriors.samples import Samples, Thermometers, describe_target
from tfp_cpe.random_streams import RandomStream
from tfp_cpe.storage.records import read_record, write_record
from tfp_cpe.training.chains.sampler import Sampler
from tfp_cpe.training.checkpoint import Pace, read_latest
from tfp_cpe.training.method import Fit, Run, Target

_BYTES_IN_MEMORY = 2**28
_MAX_RESTARTS = 3
# A chain grows by spacing its draws more widely. It keeps 12 of the last 18 in 32, so that its first half is
# burn-in: a network's features go on improving long after its weights have spread.
_WIDER = 1.5
_KEPT = 3 / 8
_FEWEST_TO_JUDGE = 16
# Of the progress bar.
_WARM_UP_SHARE = 0.25
_FIRST_ROUND_SHARE = 0.85


@dataclass
class _Chain:
    """How far a chain has come, as plain data.

    Attributes:
        steps: Those taken so far, also before any restart.
        stop: The step at which its stage ends, or its next draw is due.
        stage: The stage of the warm-up that it is in. From the sampler's `num_stages` on, it takes draws.
        spacing: The steps for each draw.
        taken, kept: How many draws it has taken, and the steps of those that count.
        readings: The thermometers at each of those.
        variables, memo: The sampler's state, or none before the start.
    """

    steps: int = 0
    stop: int = 0
    stage: int = -1
    restarts: int = 0
    spacing: float = 0.0
    taken: int = 0
    kept: list[int] = field(default_factory=list)
    readings: list[Any] = field(default_factory=list)
    variables: list[Any] = field(default_factory=list)
    memo: Json = field(default_factory=dict)


class ChainRunner:
    """Runs chains in turn, each for `run.num_draws` draws, and resumes them exactly from a checkpoint.

    If the run `may_add_draws`, chains that have mixed go on until the bias of their Bayes loss is small.

    A chain that diverges or overheats starts again with half the step, if its sampler allows that.

    Args:
        budget: The steps up to which each chain may grow. With 0 it keeps its first length, and is not judged.
    """

    def __init__(
        self, sampler: Sampler, model: keras.Model, target: Target, run: Run, *, chains: int, budget: int
    ) -> None:
        self._sampler = sampler
        self._model = model
        self._target = target
        self._run = run
        self._budget = budget
        self._chains = [_Chain() for _ in range(chains)]
        self._first_weights = model.get_weights()
        is_large = 4 * model.count_params() * run.num_draws * chains > _BYTES_IN_MEMORY
        self._store = DrawStore(run.scratch if is_large else None)
        self._draws: dict[str, Draw] = {}
        self._saved: set[str] = set()
        self._folder = run.checkpoint("chains")
        self._pace = Pace()
        self._rounds = 0
        self._progress = 0.0
        self._num_draws = run.num_draws

    @full_float32()
    def fit(self) -> Fit:
        """Run the chains. Their steps are summed and their figures averaged, but a share of faults is the worst."""
        self._restore()
        while all(map(self._fill, range(len(self._chains)))):
            posterior = self._posterior()
            has_grown = self._num_draws > self._run.num_draws
            if (has_grown or not self._go_on(posterior)) and not self._add_draws(posterior):
                return self._result(posterior)
            self._rounds += 1
        return Fit(None, steps=sum(chain.steps for chain in self._chains), trouble=notice("chain-diverged"))

    def _fill(self, index: int) -> bool:
        """Run a chain until it has all its draws. Return False if it diverged."""
        chain = self._chains[index]
        sampler = self._sampler
        self._take_up(index)
        while len(chain.kept) < self._num_draws:
            if chain.steps == chain.stop:
                chain.stop += self._next_stretch(chain)
            steps = min(chain.stop - chain.steps, sampler.block_steps)
            is_finite = sampler.move(chain.steps, steps)
            chain.steps = chain.steps + steps
            if is_finite and chain.steps == chain.stop and chain.stage == sampler.num_stages:
                is_finite = self._take_draw(index)
            if not is_finite:
                if not self._restart(index):
                    return False
                self._take_up(index)
            if self._folder:
                is_full = len(chain.kept) == self._num_draws
                self._pace.save_if_due(functools.partial(self._save, chain), is_finished=is_full)
            self._report()
        self._put_down(chain)
        return True

    def _next_stretch(self, chain: _Chain) -> int:
        sampler = self._sampler
        if chain.stage < sampler.num_stages:
            chain.stage += 1
            steps = sampler.tune(chain.stage)
            if chain.stage < sampler.num_stages:
                return steps
            room = (self._budget - chain.steps) / self._run.num_draws if self._budget else math.inf
            chain.spacing = max(min(steps, room // 1), 1)
            sampler.read_thermometers()  # Forget those of the warm-up.
        return sampler.approach(chain.taken, chain.spacing)

    def _take_draw(self, index: int) -> bool:
        chain = self._chains[index]
        vector = self._sampler.draw()
        self._draws[f"{index}-{chain.steps}"] = self._store.add(vector)
        chain.kept.append(chain.steps)
        chain.readings.append(self._sampler.read_thermometers())
        chain.taken += 1
        return bool(np.isfinite(vector).all())

    def _go_on(self, posterior: Samples) -> bool:
        """Judge the draws. If they fall short and the budget allows, set the chains up to do better."""
        count = self._run.num_draws
        if not self._budget or count < MIN_CHAIN_LENGTH or count * len(self._chains) < _FEWEST_TO_JUDGE:
            return False
        num_kept = int(_KEPT * count)
        if any(chain.steps + (count - num_kept) * _WIDER * chain.spacing > self._budget for chain in self._chains):
            return False
        mixing = self._mixing(posterior)
        if mixing.is_ample:
            return False
        if "too-hot" in [finding.code for finding in mixing.findings]:
            has_room = all(3 * chain.steps <= self._budget and chain.restarts < _MAX_RESTARTS for chain in self._chains)
            return has_room and all(self._restart(index) for index in range(len(self._chains)))
        chosen = [count - 1 - round(_WIDER * back) for back in reversed(range(num_kept))]
        for chain in self._chains:
            chain.kept, chain.readings = ([own[i] for i in chosen] for own in (chain.kept, chain.readings))
            chain.spacing *= _WIDER
        self._draws = {name: self._draws[name] for names in self._names() for name in names}
        return True

    def _add_draws(self, posterior: Samples) -> bool:
        """Set the chains up for twice the draws, if the loss needs those and the budget has room for them."""
        if not self._run.may_add_draws:
            return False
        if any(chain.steps + self._num_draws * chain.spacing > self._budget for chain in self._chains):
            return False
        held = self._run.validation or self._target.train
        loss = posterior.evaluate({"held": held}, len(posterior), seed=0)["held"].losses()[1]
        if growth_of_draws([loss], len(posterior)) == 1:
            return False
        self._num_draws *= 2
        return True

    def _mixing(self, posterior: Samples) -> Mixing:
        """The test data has no say in a fit, so the predictions are those on validation or training data."""
        parts = {"train": self._target.train} | ({"held": self._run.validation} if self._run.validation else {})
        found = posterior.evaluate(parts, len(posterior), seed=0)
        return posterior.mixing(found["train"].log_likelihoods, found.get("held", found["train"]).log_likelihoods)

    def _restart(self, index: int) -> bool:
        old = self._chains[index]
        if not self._sampler.can_refine or old.restarts == _MAX_RESTARTS:
            return False
        vars(old).update(vars(_Chain(old.steps, old.steps, restarts=old.restarts + 1)))
        return True

    def _take_up(self, index: int) -> None:
        """Hand a chain to the sampler."""
        chain = self._chains[index]
        sampler = self._sampler
        if chain.variables:
            for variable, value in zip(sampler.variables, chain.variables, strict=True):
                variable.assign(value)
            sampler.memo = copy.deepcopy(chain.memo)
            return
        has_own_start = index and self._run.other_start is not None
        self._model.set_weights(self._run.other_start(index) if has_own_start else self._first_weights)  # type: ignore[misc]
        sampler.start(RandomStream.CHAIN.key(self._run.seed, index), caution=0.5**chain.restarts)

    def _put_down(self, chain: _Chain) -> None:
        chain.variables = [np.asarray(variable.numpy()) for variable in self._sampler.variables]
        chain.memo = copy.deepcopy(self._sampler.memo)

    def _names(self) -> list[list[str]]:
        return [[f"{index}-{step}" for step in chain.kept] for index, chain in enumerate(self._chains)]

    def _posterior(self) -> Samples:
        target = self._target
        sampler = self._sampler
        draws = [[self._draws[name] for name in names] for names in self._names()]
        readings = np.array([reading for chain in self._chains for reading in chain.readings])
        thermometers = Thermometers(sampler.thermometers, readings) if sampler.thermometers else None
        described = describe_target(target.lam, len(target.train), target.prior)
        return Samples(self._model, target.likelihood, sampler.drawn, draws, described, thermometers)

    def _result(self, posterior: Samples) -> Fit:
        figures = []
        for index in range(len(self._chains)):
            self._take_up(index)
            figures.append(self._sampler.figures())
        by_name = {name: np.array([own[name] for own in figures]) for name in figures[0]}
        pooled = {name: float(own.max() if name.endswith("_share") else own.mean()) for name, own in by_name.items()}
        return Fit(posterior, steps=sum(chain.steps for chain in self._chains), figures=pooled)

    def _report(self) -> None:
        warm = np.mean([max(chain.stage, 0) for chain in self._chains]) / self._sampler.num_stages
        drawn = np.mean([len(chain.kept) for chain in self._chains]) / self._num_draws
        share = _FIRST_ROUND_SHARE * (_WARM_UP_SHARE * warm + (1 - _WARM_UP_SHARE) * drawn)
        self._progress = max(self._progress, float(1 - (1 - share) * 0.7**self._rounds))
        self._run.report(self._progress)

    def _save(self, in_hand: _Chain) -> None:
        assert self._folder is not None
        self._put_down(in_hand)
        names = [name for own in self._names() for name in own]
        for name in set(names) - self._saved:
            write_record(self._folder / f"{name}-0", self._draws[name]())
        self._saved.update(names)
        record: Json = {"chains": list(map(vars, self._chains)), "variables": in_hand.variables}
        record["num_draws"] = self._num_draws
        write_record(self._folder / "latest", record | {"draws": dict.fromkeys(names, 1)})

    def _restore(self) -> None:
        if self._folder and (saved := read_latest(self._folder, self._sampler.variables)):
            self._chains = [_Chain(**own) for own in saved["chains"]]
            self._saved = set(saved["draws"])
            self._num_draws = saved.get("num_draws", self._num_draws)
            self._draws = {name: functools.partial(read_record, self._folder / f"{name}-0") for name in self._saved}
