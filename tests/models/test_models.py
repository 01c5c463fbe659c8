import math

import pytest

import tfp_cpe as cpe


@pytest.mark.parametrize(("network", "count"), [(cpe.models.small_cnn, 107_786), (cpe.models.large_cnn, 545_546)])
def test_the_cnns_have_the_papers_sizes(network, count):
    model = network((28, 28, 1), 10)
    assert model.count_params() == count
    assert sum(math.prod(weight.shape) for weight in cpe.to_variational(model).trainable_weights) == 2 * count


def test_a_cnn_needs_images():
    with pytest.raises(ValueError, match="channel axis"):
        cpe.models.small_cnn((28, 28), 10)
