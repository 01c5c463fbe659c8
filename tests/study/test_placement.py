"""How many workers a run gets, on which device, and with how much memory. The machines are stand-ins."""

import contextlib
import os
import time
from types import SimpleNamespace

import numpy as np
import psutil
import pytest
import tensorflow as tf

import tfp_cpe as cpe
from tfp_cpe._backend import devices
from tfp_cpe.study import placement
from tfp_cpe.study.pools import local, memory
from tfp_cpe.study.pools.pool import Pool

GIB = 2**30
NO_LIMIT_IN_VERSION_1 = 9223372036854771712


@pytest.fixture
def machine(monkeypatch, tmp_path):
    """One of 16 cores and 256 GiB. Returns a function that gives it control groups."""
    monkeypatch.setattr(local.loky, "cpu_count", lambda: 16)
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(available=256 * GIB))
    monkeypatch.setattr(memory, "_MEMBERSHIPS", tmp_path / "memberships")
    monkeypatch.setattr(memory, "_CGROUPS", tmp_path / "cgroup")

    def add_groups(memberships, files):
        (tmp_path / "memberships").write_text(memberships)
        for name, content in files.items():
            path = tmp_path / "cgroup" / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(f"{content}\n")

    return add_groups


@pytest.mark.parametrize(
    ("memberships", "files", "free_gib", "workers"),
    [
        pytest.param("0::/\n", {"memory.max": 8 * GIB, "memory.current": 2 * GIB}, 6, 4, id="v2"),
        pytest.param("0::/\n", {"memory.max": "max", "memory.current": 2 * GIB}, 256, 16, id="v2 without a limit"),
        pytest.param(
            "0::/\n",
            {"memory.max": 8 * GIB, "memory.current": 7 * GIB, "memory.stat": f"anon 5\ninactive_file {5 * GIB}"},
            6,
            4,
            id="v2 with cached files",
        ),
        pytest.param(
            "0::/job/step\n",
            {"job/step/memory.max": "max", "job/memory.max": 4 * GIB, "job/memory.current": GIB},
            3,
            2,
            id="v2 with the limit on a parent",
        ),
        pytest.param(
            "5:cpu,cpuacct:/docker/abc\n4:memory:/docker/abc\n0::/\n",
            {
                "memory/memory.limit_in_bytes": 8 * GIB,
                "memory/memory.usage_in_bytes": 3 * GIB,
                "memory/memory.stat": f"inactive_file 0\ntotal_inactive_file {GIB}",
            },
            6,
            4,
            id="v1 under the host's name",
        ),
        pytest.param(
            "4:memory:/\n", {"memory/memory.limit_in_bytes": NO_LIMIT_IN_VERSION_1}, 256, 16, id="v1 without a limit"
        ),
        pytest.param("0::/\n", {"memory.max": GIB, "memory.current": 2 * GIB}, 0, 1, id="full"),
    ],
)
def test_a_containers_memory_limits_the_workers(memberships, files, free_gib, workers, machine):
    machine(memberships, files)
    assert memory.available_bytes() == free_gib * GIB
    assert local.affordable_workers(data_bytes=0) == workers


def test_a_system_without_control_groups_has_all_its_memory(machine):
    assert memory.available_bytes() == 256 * GIB


@pytest.fixture
def cards(monkeypatch, tmp_path):
    """Returns a function that makes NVIDIA's tool list those rows."""
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.delenv("CUDA_DEVICE_ORDER", raising=False)

    def install(*rows):
        program = tmp_path / "nvidia-smi"
        program.write_text("#!/bin/sh\n" + "".join(f"echo '{row}'\n" for row in rows))
        program.chmod(0o755)

    return install


def caps(count, gpus):
    return [setup.gpu_megabytes for setup in local.worker_setups(count, gpus)]


def test_workers_on_one_card_share_its_free_memory(cards, monkeypatch):
    cards("0, GPU-aa11, Tesla T4, 15000", "1, GPU-bb22, Tesla T4, 9000")
    assert caps(3, [0]) == [4400, 4400, 4400]
    assert caps(3, [0, 1]) == [6900, None, 6900]
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "GPU-bb")
    assert caps(2, [0]) == [3900, 3900]
    with pytest.raises(cpe.InputError, match="9,000 MiB free, which is too little for 12 workers"):
        caps(12, [0])


def test_unlike_cards_whose_order_is_unknown_get_the_safe_cap(cards, monkeypatch):
    cards("0, GPU-aa11, A100, 40000", "1, GPU-bb22, Tesla T4, 9000")
    assert caps(2, [0]) == [3900, 3900]
    monkeypatch.setenv("CUDA_DEVICE_ORDER", "PCI_BUS_ID")
    assert caps(2, [0]) == [19400, 19400]


def test_a_card_that_reports_no_memory_gets_no_cap(cards):
    cards("0, GPU-aa11, A100, [N/A]")
    assert caps(2, [0]) == [None, None]


def test_a_worker_starts_by_giving_tensorflow_its_cap(monkeypatch):
    class InThisProcess:
        def __init__(self, max_workers, initializer, initargs, env):
            initializer(*initargs)

        def submit(self, *call):
            return None

    configured = {}
    monkeypatch.setattr(local.loky, "ProcessPoolExecutor", InThisProcess)
    monkeypatch.setattr(local, "signal", SimpleNamespace(signal=print, SIGINT=None, SIG_IGN=None))
    monkeypatch.setattr(local, "_end_with", print)
    monkeypatch.setattr(tf.config, "get_visible_devices", lambda kind: ["card"])
    monkeypatch.setattr(tf.config, "set_logical_device_configuration", configured.__setitem__)
    local._Worker(local.WorkerSetup({}, gpu_megabytes=4400)).start()
    assert configured == {"card": [tf.config.LogicalDeviceConfiguration(memory_limit=4400)]}


@pytest.mark.slow
def test_a_worker_that_grows_as_tracing_makes_it_is_not_restarted():
    class Growing:
        def run(self, workspace, report):
            vars(os).setdefault("kept", []).append(np.ones(200 * 2**20, np.uint8))
            time.sleep(1.1)  # loky looks at the memory once a second.
            return os.getpid()

    with contextlib.closing(local.LocalPool(local.worker_setups(1, []))) as pool:
        outcomes = dict(pool.run(dict.fromkeys(range(4), Growing()), None, print))
    assert len(set(outcomes.values())) == 1


class PlacedError(Exception):
    """Ends a run once it has its workers."""


@pytest.fixture
def placed(machine, cards, monkeypatch):
    """Returns a function that gives the device and the workers' cards for a sweep of 6 fits, beside one GPU."""
    cards("0, GPU-aa11, Tesla T4, 15000")
    monkeypatch.setattr(devices, "visible_gpus", lambda: [0])
    monkeypatch.setattr(devices, "device_name", lambda: "GPU")

    def stop(*arguments):
        raise PlacedError(placement.place(*arguments))

    def run(shape, method="mclmc", **options):
        rng = np.random.default_rng(0)
        train = (rng.normal(size=(20, *shape)), np.arange(20) % 2)
        test = (rng.normal(size=(20, *shape)), np.arange(20) % 2)
        with pytest.raises(PlacedError) as caught:
            cpe.sweep(cpe.models.linear, train, test, method=method, lams=[0.5, 1, 2, 4, 8, 16], **options)
        found = caught.value.args[0]
        if type(found.pool) is Pool:
            return found.device, "this process"
        return found.device, [worker._setup.environment["CUDA_VISIBLE_DEVICES"] for worker in found.pool._workers]

    monkeypatch.setattr("tfp_cpe.study.experiment.place", stop)
    yield run
    cpe.configure()


def test_a_small_table_beside_one_gpu_takes_the_cpus_cores(placed):
    assert placed((3,)) == ("CPU", ["-1"] * 6)
    assert placed((3,), workers=2) == ("CPU", ["-1"] * 2)


@pytest.mark.slow
def test_images_and_large_models_stay_on_the_gpu(placed):
    assert placed((4, 4, 1)) == ("GPU", "this process")
    assert placed((30_000,), method="mfvi") == ("GPU", "this process")


def test_a_chosen_gpu_is_used_for_a_small_table_too(placed):
    cpe.configure(device="gpu")
    assert placed((3,)) == ("GPU", "this process")
    assert placed((3,), workers=2) == ("GPU", ["0", "0"])


def test_a_few_quick_fits_start_no_workers_beside_a_gpu_either(placed):
    assert placed((3,), method="mfvi", epochs=5) == ("GPU", "this process")
