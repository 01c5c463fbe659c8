"""Running a sampler's chains until their draws pass the checks, or a budget is spent."""

import functools
import math
from typing import Any

import keras
import numpy as np

from tfp_cpe._backend.devices import full_float32
from tfp_cpe.metrics.chains import MIN_CHAIN_LENGTH
from tfp_cpe.metrics.enough_draws import growth_of_draws
from tfp_cpe.notices import notice
from tfp_cpe.posteriors.draw_store import Draw, DrawStore
from tfp_cpe.posteriors.mixing import Mixing
from tfp_cpe.posteriors.samples import Samples, Thermometers, describe_target
from tfp_cpe.random_streams import RandomStream
from tfp_cpe.training.chains.checkpoint import Chain, ChainCheckpoint, Progress, draw_name, kept_names
from tfp_cpe.training.chains.sampler import Sampler
from tfp_cpe.training.checkpoint import Pace
from tfp_cpe.training.method import Fit, Run, Target

_BYTES_IN_MEMORY = 2**28
_MAX_RESTARTS = 3
# A chain grows by spacing its draws more widely. It keeps 12 of the last 18 in 32, so that its first half is
# burn-in: a network's features go on improving long after its weights have spread.
_WIDER = 1.5
_KEPT = 3 / 8
_FEWEST_TO_JUDGE = 16
_SHORTEST_BUDGET = 1500
_FEWEST_STEPS_TO_TIME = 20
# Of the progress bar.
_WARM_UP_SHARE = 0.25
_FIRST_ROUND_SHARE = 0.85


class ChainRunner:
    """Runs chains in turn, each for `run.num_draws` draws, and resumes them exactly from a checkpoint.

    If the run `may_add_draws`, chains that have mixed go on until the bias of their Bayes loss is small.

    A chain that diverges or overheats starts again with half the step, if its sampler allows that. The run's
    deadline lowers the budget.

    Args:
        sampler: It moves the weights of `model`.
        model, target, run: As for `Method.fit`.
        chains: How many to run.
        budget: The steps up to which each chain may grow. With 0 it keeps its first length, and is not judged.
    """

    def __init__(
        self, sampler: Sampler[Any], model: keras.Model, target: Target, run: Run, *, chains: int, budget: int
    ) -> None:
        self._sampler = sampler
        self._model = model
        self._target = target
        self._run = run
        self._budget = budget
        self._chains = [Chain() for _ in range(chains)]
        self._num_draws = run.num_draws
        self._first_weights = model.get_weights()
        is_large = 4 * model.count_params() * run.num_draws * chains > _BYTES_IN_MEMORY
        self._store = DrawStore(run.scratch if is_large else None)
        self._draws: dict[str, Draw] = {}
        folder = run.checkpoint("chains")
        self._checkpoint = None if folder is None else ChainCheckpoint(folder)
        self._pace = Pace()
        self._seconds_per_step = math.inf
        self._num_timed = 0
        self._rounds = 0
        self._share_done = 0.0

    @full_float32()
    def fit(self) -> Fit:
        """Run the chains. Their steps are summed and their figures averaged, but a share of faults is the worst."""
        self._restore()
        while True:
            for index in range(len(self._chains)):
                is_finite = self._fill(index)
                if not is_finite:
                    return Fit(None, steps=self._total_steps(), trouble=notice("chain-diverged"))
            posterior = self._posterior()
            if not self._prepare_another_round(posterior):
                return Fit(posterior, steps=self._total_steps(), figures=self._pooled_figures())
            self._rounds += 1

    def _fill(self, index: int) -> bool:
        """Run a chain until it has all its draws. Return False if it diverged for good."""
        self._switch_to(index)
        while not self._is_full(index):
            is_finite = self._advance(index)
            if not is_finite:
                if not self._restart(index):
                    return False
                self._switch_to(index)
            if self._checkpoint is not None:
                save = functools.partial(self._save, self._chains[index])
                self._pace.save_if_due(save, is_finished=self._is_full(index))
            self._report()
        self._copy_sampler_into(self._chains[index])
        return True

    def _is_full(self, index: int) -> bool:
        return len(self._chains[index].kept) >= self._num_draws

    def _advance(self, index: int) -> bool:
        """Move a chain by one block of steps, and take a draw if one is due. Return whether it is still finite."""
        chain = self._chains[index]
        if chain.steps == chain.stop:
            chain.stop += self._begin_stretch(chain)
        steps = min(chain.stop - chain.steps, self._sampler.block_steps)
        start = self._run.deadline.elapsed
        is_finite = self._sampler.move(chain.steps, steps)
        if steps >= _FEWEST_STEPS_TO_TIME:
            self._seconds_per_step = min(self._seconds_per_step, (self._run.deadline.elapsed - start) / steps)
            self._num_timed += 1
        chain.steps += steps
        is_draw_due = chain.steps == chain.stop and chain.stage == self._sampler.num_stages
        if is_finite and is_draw_due:
            return self._take_draw(index)
        return is_finite

    def _begin_stretch(self, chain: Chain) -> int:
        """Prepare the next stage of the warm-up, or else the way to the next draw, and return its steps."""
        sampler = self._sampler
        if chain.stage < sampler.num_stages:
            self._keep_to_deadline()
            chain.stage += 1
            steps = sampler.tune(chain.stage)
            if chain.stage < sampler.num_stages:
                return steps
            chain.spacing = self._affordable_spacing(chain, steps)
            sampler.read_thermometers()  # Forget those of the warm-up.
        return sampler.approach(chain.taken, chain.spacing)

    def _keep_to_deadline(self) -> None:
        """Lower the budget of every chain to what the time allows, once a move without compiling has been timed."""
        if self._budget <= _SHORTEST_BUDGET or self._num_timed < 3:
            return
        deadline = self._run.deadline
        unfinished = [chain for chain in self._chains if len(chain.kept) < self._num_draws]
        steps_taken = sum(chain.steps for chain in unfinished)
        if deadline.allows((len(unfinished) * self._budget - steps_taken) * self._seconds_per_step):
            return
        affordable = (steps_taken + deadline.left / self._seconds_per_step) / len(unfinished)
        self._budget = max(int(affordable), _SHORTEST_BUDGET)
        self._sampler.shorten(self._budget)

    def _affordable_spacing(self, chain: Chain, wanted: int) -> int:
        if not self._budget:
            return max(wanted, 1)
        room = (self._budget - chain.steps) // self._run.num_draws
        return max(min(wanted, room), 1)

    def _take_draw(self, index: int) -> bool:
        """Keep the chain's present weights, and return whether they are finite."""
        chain = self._chains[index]
        vector = self._sampler.draw()
        self._draws[draw_name(index, chain.steps)] = self._store.add(vector)
        chain.kept.append(chain.steps)
        chain.readings.append(self._sampler.read_thermometers())
        chain.taken += 1
        return bool(np.isfinite(vector).all())

    def _prepare_another_round(self, posterior: Samples) -> bool:
        """Set the chains up to go on, if their draws fall short and the budget allows. Return whether they will."""
        has_added_draws = self._num_draws > self._run.num_draws
        if not has_added_draws and self._improve_mixing(posterior):
            return True
        return self._add_draws(posterior)

    def _improve_mixing(self, posterior: Samples) -> bool:
        """Restart chains that are too hot, or else widen the spacing if they mix poorly. Return whether it did."""
        count = self._run.num_draws
        if not self._budget or count < MIN_CHAIN_LENGTH or count * len(self._chains) < _FEWEST_TO_JUDGE:
            return False
        num_kept = int(_KEPT * count)
        if any(chain.steps + (count - num_kept) * _WIDER * chain.spacing > self._budget for chain in self._chains):
            return False
        mixing = self._mixing(posterior)
        if mixing.is_ample:
            return False
        if any(finding.code == "too-hot" for finding in mixing.findings):
            return self._restart_all()
        self._widen_spacing(num_kept)
        return True

    def _widen_spacing(self, num_kept: int) -> None:
        """Keep only those of each chain's last draws that lie about as far apart as its new draws will."""
        last = self._run.num_draws - 1
        positions = [last - round(_WIDER * back) for back in reversed(range(num_kept))]
        for chain in self._chains:
            chain.kept = [chain.kept[position] for position in positions]
            chain.readings = [chain.readings[position] for position in positions]
            chain.spacing *= _WIDER
        self._draws = {name: self._draws[name] for name in kept_names(self._chains)}

    def _add_draws(self, posterior: Samples) -> bool:
        """Ask for twice the draws, if the loss needs them and the budget has room. Return whether it did."""
        if not self._run.may_add_draws:
            return False
        if any(chain.steps + self._num_draws * chain.spacing > self._budget for chain in self._chains):
            return False
        examples = self._run.validation or self._target.train
        (evaluation,) = posterior.evaluate({"held": examples}, len(posterior), seed=0).values()
        _, bayes_loss = evaluation.losses()
        if growth_of_draws([bayes_loss], len(posterior)) == 1:
            return False
        self._num_draws *= 2
        return True

    def _mixing(self, posterior: Samples) -> Mixing:
        """Diagnose the draws on validation data or else on training data, since test data has no say in a fit."""
        if self._run.validation:
            parts = {"train": self._target.train, "held": self._run.validation}
            on_train, on_held_out = posterior.evaluate(parts, len(posterior), seed=0).values()
            return posterior.mixing(on_train.log_likelihoods, on_held_out.log_likelihoods)
        (on_train,) = posterior.evaluate({"train": self._target.train}, len(posterior), seed=0).values()
        return posterior.mixing(on_train.log_likelihoods, on_train.log_likelihoods)

    def _restart_all(self) -> bool:
        """Restart every chain, if the budget has room for that. Return whether it did."""
        for chain in self._chains:
            if 3 * chain.steps > self._budget or not self._can_restart(chain):
                return False
        for index in range(len(self._chains)):
            self._restart(index)
        return True

    def _restart(self, index: int) -> bool:
        """Have a chain begin anew with a smaller step, and return whether it could. Its steps so far still count."""
        failed = self._chains[index]
        if not self._can_restart(failed):
            return False
        self._chains[index] = Chain(steps=failed.steps, stop=failed.steps, restarts=failed.restarts + 1)
        return True

    def _can_restart(self, chain: Chain) -> bool:
        return self._sampler.can_refine and chain.restarts < _MAX_RESTARTS

    def _switch_to(self, index: int) -> None:
        """Load a chain into the sampler, or start it there."""
        chain = self._chains[index]
        if chain.variables:
            for variable, value in zip(self._sampler.variables, chain.variables, strict=True):
                variable.assign(value)
            self._sampler.state = chain.state
            return
        if index > 0 and self._run.other_start is not None:
            self._model.set_weights(self._run.other_start(index))
        else:
            self._model.set_weights(self._first_weights)
        self._sampler.start(RandomStream.CHAIN.key(self._run.seed, index), caution=0.5**chain.restarts)

    def _copy_sampler_into(self, chain: Chain) -> None:
        chain.variables = [np.asarray(variable.numpy()) for variable in self._sampler.variables]
        chain.state = self._sampler.state

    def _posterior(self) -> Samples:
        draws = []
        for index, chain in enumerate(self._chains):
            draws.append([self._draws[draw_name(index, step)] for step in chain.kept])
        thermometers = None
        if self._sampler.thermometers:
            readings = np.array([reading for chain in self._chains for reading in chain.readings])
            thermometers = Thermometers(self._sampler.thermometers, readings)
        target = self._target
        description = describe_target(target.lam, len(target.train), target.prior)
        return Samples(self._model, target.likelihood, self._sampler.drawn, draws, description, thermometers)

    def _total_steps(self) -> int:
        return sum(chain.steps for chain in self._chains)

    def _pooled_figures(self) -> dict[str, float]:
        by_chain = []
        for index in range(len(self._chains)):
            self._switch_to(index)
            by_chain.append(self._sampler.figures())
        pooled = {}
        for name in by_chain[0]:
            values = np.array([figures[name] for figures in by_chain])
            pooled[name] = float(values.max() if name.endswith("_share") else values.mean())
        return pooled

    def _report(self) -> None:
        """Report a share of the work that never falls, though nobody knows how many rounds there will be."""
        warmed_up = np.mean([max(chain.stage, 0) for chain in self._chains]) / self._sampler.num_stages
        drawn = np.mean([len(chain.kept) for chain in self._chains]) / self._num_draws
        share = _FIRST_ROUND_SHARE * (_WARM_UP_SHARE * warmed_up + (1 - _WARM_UP_SHARE) * drawn)
        self._share_done = max(self._share_done, float(1 - (1 - share) * 0.7**self._rounds))
        self._run.report(self._share_done)

    def _save(self, current: Chain) -> None:
        assert self._checkpoint is not None
        self._copy_sampler_into(current)
        self._checkpoint.write(Progress(self._chains, self._num_draws), self._draws)

    def _restore(self) -> None:
        if self._checkpoint is None:
            return
        progress = self._checkpoint.read(self._sampler)
        if progress is not None:
            self._chains = progress.chains
            self._num_draws = progress.num_draws
            self._draws = {name: self._checkpoint.draw(name) for name in kept_names(self._chains)}
