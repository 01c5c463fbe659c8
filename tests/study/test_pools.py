import concurrent.futures
import multiprocessing
import os
import random
import signal
import socket
from dataclasses import dataclass
from pathlib import Path

import pytest

from tests.problems import assert_same_results, sweep_reference
from tfp_cpe.cli import cluster
from tfp_cpe.cli.main import main
from tfp_cpe.study.planning.model_template import ModelTemplate
from tfp_cpe.study.pools.local import LocalPool, worker_setups
from tfp_cpe.study.pools.pool import KILLED, Failure, Workspace


@dataclass
class Fragile:
    """A task that kills its own worker on its first tries."""

    name: str
    deaths: int

    def run(self, workspace, report):
        with (log := Path(workspace.root, self.name)).open("a") as file:
            file.write("x")
        if log.stat().st_size <= self.deaths:
            os.kill(os.getpid(), signal.SIGKILL)
        return log.stat().st_size


@pytest.mark.slow
def test_a_killed_workers_task_is_tried_three_times_and_the_others_finish(tmp_path):
    pool, tasks = LocalPool(worker_setups(2, [])), [Fragile("a", 9), Fragile("b", 1), Fragile("c", 0)]
    results = dict(pool.run(dict(enumerate(tasks)), Workspace(tmp_path), print))
    pool.close()
    assert results == {0: Failure(KILLED), 1: 2, 2: 1}
    assert (tmp_path / "a").read_text() == "xxx"


def test_each_worker_gets_one_of_the_visible_gpus(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "4,5,7")
    assert [setup.environment["CUDA_VISIBLE_DEVICES"] for setup in worker_setups(3, [0, 2])] == ["4", "7", "4"]


@pytest.mark.slow
def test_an_executor_of_threads_gives_the_results_of_one_process(tmp_path):
    options = {"lams": [2], "seeds": 2, "epochs": 4, "num_draws": 3}
    with concurrent.futures.ThreadPoolExecutor(2) as executor:
        study = sweep_reference("orthogonal", "sgd", **options, workers=None, executor=executor, out=tmp_path)
        with pytest.raises(ValueError, match="Leave `workers` out"):
            sweep_reference("orthogonal", "exact", executor=executor)
    assert_same_results(study, sweep_reference("orthogonal", "sgd", **options))
    assert study.posterior(2, seed=1).kind == "point"


@pytest.mark.slow
def test_other_users_of_pythons_random_state_change_no_fit(monkeypatch):
    options = {"lams": [2], "epochs": 2, "num_draws": 3}
    alone = sweep_reference("orthogonal", "mfvi", **options)
    monkeypatch.setattr(ModelTemplate, "build", lambda self, build=ModelTemplate.build: random.random() and build(self))
    assert_same_results(sweep_reference("orthogonal", "mfvi", **options), alone)


def test_what_is_no_executor_or_would_hang_is_refused():
    with pytest.raises(ValueError, match="`executor` must be"):
        sweep_reference("orthogonal", "exact", executor="dask")
    with (
        concurrent.futures.ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as forking,
        pytest.raises(ValueError, match="spawn"),
    ):
        sweep_reference("orthogonal", "exact", executor=forking)


def test_a_scheduler_that_does_not_answer_gets_one_line(monkeypatch, capsys):
    monkeypatch.setattr(cluster, "_SECONDS_TO_CONNECT", 0.2)
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        assert main(["demo", "--scheduler", f"tcp://127.0.0.1:{silent.getsockname()[1]}"]) == 2
    assert "No Dask scheduler answers" in capsys.readouterr().err
