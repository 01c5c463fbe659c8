import math

import numpy as np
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


@pytest.mark.parametrize(
    ("name", "count"),
    [("resnet18", 11_173_962), ("resnet20", 272_474), ("resnet50", 23_520_842), ("vgg16", 15_245_130)],
)
def test_the_cifar_networks_have_their_published_sizes(name, count):
    model = getattr(cpe.models, name)((32, 32, 3), 10)
    assert sum(math.prod(weight.shape) for weight in model.trainable_weights) == count


@pytest.mark.long
@pytest.mark.parametrize("method", ["mfvi", "sgld", "swag"])
@pytest.mark.parametrize("name", ["resnet18", "resnet20", "resnet50", "vgg16"])
def test_each_network_trains_and_is_evaluated_under_each_method(name, method):
    x, y = cpe.data.demo().train
    data = np.pad(x[:8], ((0, 0), (2, 2), (2, 2), (0, 0)), "edge").repeat(3, axis=-1), y[:8]
    model = getattr(cpe.models, name)((32, 32, 3), 10)
    options = {"lams": [1e4], "epochs": 4, "batch_size": 4, "num_draws": 3, "learning_rate": 1e-3}
    study = cpe.sweep(model, data, data, method=method, **options)
    assert study.table["steps"][0] == 8
    assert np.isfinite(study.table[["gibbs_train", "bayes_test"]]).all(axis=None)
    assert study.table["gibbs_test"][0] > study.table["bayes_test"][0]  # The draws differ.
