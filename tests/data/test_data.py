import numpy as np
import pytest

import tfp_cpe as cpe
from tfp_cpe.data import load

X, Y = np.arange(100.0)[:, None], np.arange(100) // 50


def test_the_demo_is_the_start_of_fashion_mnist():
    data = cpe.data.demo()
    assert [x.shape for x, _ in data] == [(4000, 28, 28, 1), (1000, 28, 28, 1), (2000, 28, 28, 1)]
    assert data.train[1][:5].tolist() == [9, 0, 0, 3, 0]
    assert data.test[1][:5].tolist() == [9, 2, 1, 1, 6]
    assert (data.train[0].mean(), data.train[0].std()) == pytest.approx((0, 1), abs=0.02)


def test_missing_parts_are_held_out_and_share_no_example(tmp_path):
    np.savez(tmp_path / "d.npz", X=X.ravel(), y=Y)
    data = load(str(tmp_path / "d.npz"))
    assert [len(y) for _, y in data] == [64, 16, 20]
    assert sorted(np.concatenate([x for x, _ in data])) == list(X)
    assert all(np.array_equal(x.ravel() // 50, y) and len(set(y)) == 2 for x, y in data)


def test_given_parts_are_kept(tmp_path):
    np.savez(tmp_path / "d.npz", x_train=X, y_train=Y, x_val=X[:7], y_val=Y[:7])
    np.savez(tmp_path / "t.npz", x=X[:3], y=Y[:3])
    data = load(str(tmp_path / "d.npz"), str(tmp_path / "t.npz"), train_size=90)
    assert [len(y) for _, y in data] == [90, 7, 3]


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"a": X}, "holds the arrays"),
        ({"x": X}, "both x and y"),
        ({"x": X, "y": Y[:5]}, "a row for each example"),
        ({"x_test": X, "y_test": Y}, "no training part"),
        ({"x": X[:3], "y": Y[:3]}, "too few"),
        ({"x": np.array([{}, {}]), "y": Y[:2]}, "numeric arrays"),
    ],
)
def test_bad_files_are_refused(tmp_path, arrays, message):
    np.savez(tmp_path / "d.npz", **arrays)
    with pytest.raises(ValueError, match=message):
        load(str(tmp_path / "d.npz"))
