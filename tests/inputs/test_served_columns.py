"""An exported model's operations encode each kind of column as `predict` does."""

import numpy as np
import pandas as pd
import pytest
import tensorflow as tf

import tfp_cpe as cpe
from tests.problems import planned
from tfp_cpe.posteriors.served_columns import encode

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

RNG = np.random.default_rng(0)
DAYS = pd.date_range("2021-01-01", periods=700)
INSTANTS = pd.date_range("2022-01-01", periods=700, freq="25h", tz="Europe/Berlin")
TOWNS = ["new  YORK", "GIESSEN", "1067", "Newark"]
# The training column, new cells for `predict`, and the same cells for an exported model.
COLUMNS = {
    "numbers": (RNG.normal(size=700), [0.5, -1.0], [0.5, -1.0]),
    "categories": (RNG.choice(["New York", "Gießen", "01067"], 700), TOWNS, TOWNS),
    "compact dates": (DAYS.strftime("%Y%m%d").astype(int), [20210228, 20221101], [20210228.0, 20221101.0]),
    "instants": (INSTANTS, INSTANTS[[10, 180]], [instant.timestamp() for instant in INSTANTS[[10, 180]]]),
}


@pytest.mark.parametrize("kind", COLUMNS)
def test_a_column_is_encoded_as_for_predict(kind):
    training_cells, cells, served_cells = COLUMNS[kind]
    x = pd.DataFrame({"day": training_cells})
    y = np.random.default_rng(1).normal(size=700)
    options = {"method": "exact", "likelihood": cpe.likelihoods.Gaussian(1.0)}
    (setting,) = planned(cpe.models.linear, (x[:600], y[:600]), (x[600:], y[600:]), **options)
    preprocessing = setting.dataset.whole.preprocessing
    (column,) = preprocessing.columns

    encoded = encode(column, tf.constant(served_cells, tf.string if column.categories else tf.float64))
    expected = preprocessing.inputs("x", pd.DataFrame({"day": cells}))
    np.testing.assert_allclose(encoded.inputs, expected, rtol=1e-5, atol=1e-6)
    assert not encoded.is_unknown.numpy().any()
