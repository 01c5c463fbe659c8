"""Deciding where a run's fits run, and how many at once."""

from collections.abc import Sequence
from dataclasses import dataclass

import keras
import tensorflow as tf

from tfp_cpe._backend import devices
from tfp_cpe.checks import InputError, whole_number
from tfp_cpe.inputs.examples import Examples
from tfp_cpe.study.fitting.job import jobs_for
from tfp_cpe.study.options import Options
from tfp_cpe.study.planning.setting import Setting
from tfp_cpe.study.pools.local import LocalPool, affordable_workers, worker_setups
from tfp_cpe.study.pools.pool import Pool
from tfp_cpe.study.pools.remote import RemotePool, check_executor

# Up to these sizes a step is mostly overhead, which a GPU doesn't shorten, while the CPU runs a fit on each core.
_SMALL_WEIGHTS = 20_000
_SMALL_EXAMPLES = 20_000

_QUICK_WEIGHTS = 10_000
_QUICK_EXAMPLES = 5000
_QUICK_EPOCHS = 100
_QUICK_FITS_PER_WORKER = 8  # A worker takes as long to start, and to trace its model, as that many quick fits.


@dataclass(frozen=True)
class Placement:
    """Where fits run.

    Attributes:
        workers, device: How many fit at once, and the name of their device. None where an executor decides that.
    """

    pool: Pool
    workers: int | None = None
    device: str | None = None


def place(options: Options, settings: Sequence[Setting], num_lams: int) -> Placement:
    """Choose the workers for settings that are fitted at `num_lams` values of λ at once. None of them starts yet."""
    if tf.distribute.has_strategy():
        raise InputError("Fits run side by side, one on each device. Call this outside of the strategy's scope.")
    if options.executor is not None:
        check_executor(options.executor)
        if options.workers is not None:
            raise InputError("The executor or the Dask scheduler brings its own workers. Leave `workers` out.")
        return Placement(RemotePool(options.executor, shared=Examples))

    devices.require_chosen_device()
    num_jobs = _count_jobs(settings) * num_lams
    gpus = devices.visible_gpus()
    if gpus and devices.choices().device == "auto" and _is_table_within(settings, _SMALL_WEIGHTS, _SMALL_EXAMPLES):
        on_cpu = _count_workers(options, settings, num_jobs, gpus=[])
        if on_cpu > len(gpus):
            return Placement(LocalPool(worker_setups(on_cpu, gpus=[])), on_cpu, "CPU")
    count = _count_workers(options, settings, num_jobs, gpus)
    if count == 1:
        return Placement(Pool(), count, devices.device_name())
    return Placement(LocalPool(worker_setups(count, gpus)), count, devices.device_name())


def _count_workers(options: Options, settings: Sequence[Setting], num_jobs: int, gpus: list[int]) -> int:
    if options.workers is not None:
        return min(whole_number("workers", options.workers), num_jobs)
    if all(setting.whole.method.closed_form for setting in settings):
        return 1
    count = affordable_workers(_bytes_of_inputs(settings[0]), most=len(gpus) or None)
    if _are_quick(settings):
        count = min(count, max(num_jobs // _QUICK_FITS_PER_WORKER, 1))
    return min(count, num_jobs)


def _count_jobs(settings: Sequence[Setting]) -> int:
    """How many jobs the settings have at one λ."""
    jobs = jobs_for(setting.spec() for setting in settings)
    training_runs = sum(len(job.spec.method.member_methods) or 1 for job in jobs)
    return training_runs * len(settings[0].by_split) * len(settings[0].procedure.seeds)


def _bytes_of_inputs(setting: Setting) -> int:
    parts = setting.whole.parts.by_name().values()
    return sum(array.nbytes for part in parts for array in keras.tree.flatten(part.at_hand.x))


def _is_table_within(settings: Sequence[Setting], num_weights: int, num_examples: int) -> bool:
    """Whether the data is a table, and neither it nor any model is larger than that."""
    train = settings[0].dataset.train
    is_table = all(array.ndim <= 2 for array in keras.tree.flatten(train.at_hand.x))
    are_models_small = all(setting.whole.num_weights <= num_weights for setting in settings)
    return is_table and are_models_small and len(train) <= num_examples


def _are_quick(settings: Sequence[Setting]) -> bool:
    """Whether each fit takes a few seconds at most: those of a small network on a small table, by no sampler."""
    if any(setting.whole.method.is_chain for setting in settings):
        return False
    epochs = settings[0].procedure.training.epochs or 0
    return epochs <= _QUICK_EPOCHS and _is_table_within(settings, _QUICK_WEIGHTS, _QUICK_EXAMPLES)
