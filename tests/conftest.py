import gc
import os
from types import SimpleNamespace

import pytest

if "PYTEST_XDIST_WORKER" in os.environ:
    os.environ.update(TF_NUM_INTRAOP_THREADS="1", TF_NUM_INTEROP_THREADS="1", OMP_NUM_THREADS="1")

import tfp_cpe  # noqa: F401  (Before Keras, so that oneDNN is on.)


def pytest_collection_finish():
    gc.freeze()  # As the command line does: searching TensorFlow's modules for garbage only takes time.
    gc.set_threshold(20_000)  # Tracing makes that many objects in a moment.


@pytest.fixture(autouse=True, scope="module")
def _survivors_frozen():
    """TensorFlow keeps much of what a test has traced. Late in a run, one search through it all takes ten seconds."""
    yield
    gc.collect()
    gc.freeze()


@pytest.fixture(autouse=True, scope="session")
def _without_pixels():
    """A run's report is still drawn and written, but rasterising figures that no test opens is most of that time."""
    from matplotlib.figure import Figure

    from tfp_cpe.report import page

    def write_outputs(run, write_outputs=page.write_outputs):
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(Figure, "savefig", lambda *_, **__: None)
            write_outputs(run)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("tfp_cpe.study.experiment.write_outputs", write_outputs)
        yield


@pytest.fixture(autouse=True)
def _seeded():
    import keras

    keras.utils.set_random_seed(0)


@pytest.fixture(autouse=True)
def clock_of_deadlines(monkeypatch):
    """It stands still, so that no result depends on the machine's load. A test may give it another `perf_counter`."""
    clock = SimpleNamespace(perf_counter=lambda: 0.0)
    monkeypatch.setattr("tfp_cpe.training.deadline.time", clock)
    return clock


@pytest.fixture
def with_pixels(monkeypatch):
    from tfp_cpe.report import page

    monkeypatch.setattr("tfp_cpe.study.experiment.write_outputs", page.write_outputs)


@pytest.fixture
def without_report(monkeypatch):
    monkeypatch.setattr("tfp_cpe.study.experiment.write_outputs", lambda run: None)


@pytest.fixture
def rough_noise_scale(monkeypatch):
    """`exact` estimates a noise scale from few draws, for tests that don't ask how good that estimate is."""
    monkeypatch.setattr("tfp_cpe.study.learning.free_parameter._CLOSED_FORM_DRAWS", 8)


@pytest.fixture
def fitted(monkeypatch):
    """The keys of the jobs that were run."""
    from tfp_cpe.study.fitting.job import Job

    keys = []
    run = Job.run

    def recorded(job, *arguments):
        keys.append(job.key)
        return run(job, *arguments)

    monkeypatch.setattr(Job, "run", recorded)
    return keys
