"""Laws of the metrics and the readers, over generated inputs."""

import csv
import io
import math

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from scipy import special

import tfp_cpe as cpe
from tests.problems import model_a
from tfp_cpe import metrics
from tfp_cpe.runs.folder import RunFolder
from tfp_cpe.storage.records import DamagedError, read_record, write_record
from tfp_cpe.summaries.runs import SweepSummary

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=60)
SHAPES = array_shapes(min_dims=2, max_dims=2, min_side=3, max_side=8)
FINITE = st.floats(-30, 5) | st.floats(-10_000, -9_990)
LOG_LIKELIHOODS = arrays(float, SHAPES, elements=FINITE | st.just(-math.inf))
SEEDS = st.integers(0, 2**32)


@seeded
@given(LOG_LIKELIHOODS)
def test_bayes_lies_between_the_best_draws_and_gibbs(log_p):
    bayes = metrics.bayes_loss(log_p).value
    assert -log_p.max(axis=0).mean() - 1e-9 <= bayes <= metrics.gibbs_loss(log_p).value + 1e-9
    assert math.isinf(bayes) == np.isinf(log_p).all(axis=0).any()
    assert math.isinf(metrics.gibbs_loss(log_p).value) == np.isinf(log_p).any()


@seeded
@given(arrays(float, SHAPES, elements=st.floats(-30, 5)))
def test_a_shift_of_minus_ten_thousand_moves_the_losses_and_not_the_slopes(log_p):
    for loss in (metrics.gibbs_loss, metrics.bayes_loss):
        assert loss(log_p - 10_000).value == pytest.approx(loss(log_p).value + 10_000, abs=1e-8)
    near, far = (metrics.covariance_slopes(log_p - shift, log_p - shift) for shift in (0, 10_000))
    for name in ("gibbs_train", "gibbs_test", "bayes_test"):
        assert getattr(far, name).value == pytest.approx(getattr(near, name).value, abs=1e-6)
    assert far.gibbs_train.value <= 1e-9


@seeded
@given(LOG_LIKELIHOODS, SEEDS)
def test_the_order_of_draws_and_examples_changes_no_loss(log_p, seed):
    rng = np.random.default_rng(seed)
    shuffled = rng.permutation(rng.permutation(log_p), axis=1)
    for loss in (metrics.gibbs_loss, metrics.bayes_loss):
        assert loss(shuffled).value == pytest.approx(loss(log_p).value)


@seeded
@given(arrays(float, SHAPES, elements=st.floats(-50, 50)), SEEDS)
def test_the_order_of_examples_changes_no_score(logits, seed):
    rng, p = np.random.default_rng(seed), special.softmax(logits, axis=1)
    labels, order = rng.integers(p.shape[1], size=len(p)), rng.permutation(len(p))
    for score in (metrics.accuracy, metrics.ece, metrics.brier_score):
        assert 0 <= score(p, labels).value <= 2 + 1e-9
        assert score(p[order], labels[order]).value == pytest.approx(score(p, labels).value)


@pytest.fixture(scope="module")
def posterior():
    return cpe.MeanField(model_a(), cpe.likelihoods.Categorical())


@settings(seeded, max_examples=15)
@given(st.integers(1, 25), SEEDS)
def test_batch_size_and_order_change_no_log_likelihood(posterior, batch_size, seed):
    rng = np.random.default_rng(seed)
    x, y, order = rng.normal(size=(20, 2)), rng.integers(3, size=20), rng.permutation(20)
    shuffled = posterior.log_likelihoods((x[order], y[order]), num_draws=3, batch_size=batch_size)
    np.testing.assert_allclose(shuffled, posterior.log_likelihoods((x, y), num_draws=3)[:, order], atol=1e-5)


@seeded
@given(
    arrays(float, (6, 2), elements=st.floats(-1e9, 1e9), unique=True),
    st.sampled_from(",;\t"),
    st.sampled_from(["\n", "\r\n"]),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
)
def test_a_table_reads_back_in_any_dialect(tmp_path_factory, numbers, delimiter, ending, encoding, quoting):
    text, path = io.StringIO(), tmp_path_factory.getbasetemp() / "table.csv"
    rows = [["size", "price"], *numbers.tolist()]
    csv.writer(text, delimiter=delimiter, lineterminator=ending, quoting=quoting).writerows(rows)
    path.write_bytes(text.getvalue().encode(encoding))
    x, y = cpe.data.load(path, target="price", hold_out=False, decimal=".").train
    np.testing.assert_array_equal(np.column_stack([x, y]), numbers)


@seeded
@given(
    st.text(
        st.characters(exclude_categories=["Cs"], exclude_characters="\0") | st.sampled_from("=@'\",\r\n"), min_size=1
    )
)
def test_any_name_survives_the_results_table(tmp_path_factory, name):
    run = RunFolder(tmp_path_factory.getbasetemp() / "names")
    run.write(pd.DataFrame({"model": [name], "method": ["m"]}), SweepSummary(panels=[]))
    assert run.read_table()["model"].tolist() == [name]


@settings(seeded, max_examples=200)
@given(st.floats(0, 1, exclude_max=True), st.integers(0, 255))
def test_a_damaged_record_is_refused_or_reads_the_same(tmp_path_factory, where, mask):
    path, value = tmp_path_factory.getbasetemp() / "record", {"loss": 0.25, "terms": np.arange(20.0)}
    write_record(path, value)
    content = bytearray(path.read_bytes())
    content[position := int(where * len(content))] ^= mask
    path.write_bytes(content if mask else content[:position])
    try:
        read = read_record(path)
    except DamagedError:
        return
    np.testing.assert_equal(read, value)
