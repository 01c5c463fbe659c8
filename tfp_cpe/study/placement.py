"""Deciding where a plan's fits run, and how many at once."""

from dataclasses import dataclass

import keras
import tensorflow as tf

from tfp_cpe._backend import devices
from tfp_cpe.checks import InputError, whole_number
from tfp_cpe.inputs.examples import Examples
from tfp_cpe.study.fitting.grid import sharing_groups
from tfp_cpe.study.planning.plan import Plan
from tfp_cpe.study.pools.local import LocalPool, affordable_workers, worker_setups
from tfp_cpe.study.pools.remote import RemotePool, check_executor
from tfp_cpe.study.pools.task import Pool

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


def place(plan: Plan, num_lams: int) -> Placement:
    """Choose the workers for a `plan` that fits `num_lams` values of λ at once. None of them starts yet."""
    request = plan.request
    if tf.distribute.has_strategy():
        raise InputError("Fits run side by side, one on each device. Call this outside of the strategy's scope.")
    if request.executor is not None:
        check_executor(request.executor)
        if request.workers is not None:
            raise InputError("The executor or the Dask scheduler brings its own workers. Leave `workers` out.")
        return Placement(RemotePool(request.executor, shared=Examples))

    devices.require_chosen_device()
    gpus = devices.visible_gpus()
    if gpus and devices.choices().device == "auto" and _is_table_within(plan, _SMALL_WEIGHTS, _SMALL_EXAMPLES):
        on_cpu = _count_workers(plan, num_lams, gpus=[])
        if on_cpu > len(gpus):
            return Placement(LocalPool(worker_setups(on_cpu, gpus=[])), on_cpu, "CPU")
    count = _count_workers(plan, num_lams, gpus)
    if count == 1:
        return Placement(Pool(), count, devices.device_name())
    return Placement(LocalPool(worker_setups(count, gpus)), count, devices.device_name())


def _count_workers(plan: Plan, num_lams: int, gpus: list[int]) -> int:
    num_jobs = _count_jobs(plan, num_lams)
    if plan.request.workers is not None:
        return min(whole_number("workers", plan.request.workers), num_jobs)
    if all(setting.method.closed_form for setting in plan.settings):
        return 1
    count = affordable_workers(_bytes_of_inputs(plan), most=len(gpus) or None)
    if _are_quick(plan):
        count = min(count, max(num_jobs // _QUICK_FITS_PER_WORKER, 1))
    return min(count, num_jobs)


def _count_jobs(plan: Plan, num_lams: int) -> int:
    training_runs = 0
    for group in sharing_groups(plan):
        method = plan.settings[group[0]].method
        training_runs += len(method.member_methods) or 1
    return len(plan.by_split) * training_runs * len(plan.request.seeds) * num_lams


def _bytes_of_inputs(plan: Plan) -> int:
    parts = plan.data.splits[0].data.values()
    return sum(array.nbytes for part in parts for array in keras.tree.flatten(part.at_hand.x))


def _is_table_within(plan: Plan, num_weights: int, num_examples: int) -> bool:
    """Whether the data is a table, and neither it nor any model is larger than that."""
    train = plan.data.splits[0].data["train"]
    is_table = all(array.ndim <= 2 for array in keras.tree.flatten(train.at_hand.x))
    are_models_small = all(setting.num_weights <= num_weights for setting in plan.settings)
    return is_table and are_models_small and len(train) <= num_examples


def _are_quick(plan: Plan) -> bool:
    """Whether each fit takes a few seconds at most: those of a small network on a small table, by no sampler."""
    if any(setting.method.is_chain for setting in plan.settings):
        return False
    epochs = plan.request.training.epochs or 0
    return epochs <= _QUICK_EPOCHS and _is_table_within(plan, _QUICK_WEIGHTS, _QUICK_EXAMPLES)
