import collections

import numpy as np
import pytest
import tensorflow as tf
from scipy import stats

import tfp_cpe as cpe
from tests.problems import sweep_reference
from tfp_cpe.data.augmentation import NamedAugmentation
from tfp_cpe.inputs.examples import Examples
from tfp_cpe.training.batches import endless_batches
from tfp_cpe.training.method import Target

IMAGE = np.arange(6 * 7 * 2, dtype="float32").reshape(6, 7, 2)
COPIES = Examples(np.tile(IMAGE, (3000, 1, 1, 1)), np.zeros(3000))


@pytest.mark.parametrize(("name", "flips"), [("standard", (1, -1)), ("crop", (1,))])
def test_every_crop_and_flip_is_equally_likely(name, flips):
    padded = np.tile(IMAGE[0, 0], (14, 15, 1))
    padded[4:-4, 4:-4] = IMAGE
    crops = {padded[i : i + 6, j : j + 7][:, ::flip].tobytes() for i in range(9) for j in range(9) for flip in flips}
    counts = collections.Counter(image.tobytes() for image in NamedAugmentation.named(name, COPIES).once(COPIES).x)
    assert set(counts) == crops
    assert stats.chisquare(list(counts.values())).pvalue > 1e-4


def test_shuffling_is_one_permutation_of_whole_pixels():
    shuffle = NamedAugmentation.named("shuffle", COPIES)
    first, second = (shuffle(tf.constant(COPIES.x[:2]), key, key).numpy().reshape(2, -1, 2) for key in (1, 2))
    assert np.array_equal(first[0], second[1])
    assert sorted(first[0].tolist()) == IMAGE.reshape(-1, 2).tolist() != first[0].tolist()


def test_batches_are_new_at_each_step_and_follow_the_seed():
    target = Target(COPIES, None, None, 1.0, (COPIES[:4], NamedAugmentation.named("standard", COPIES)))
    runs = [[x.numpy().tobytes() for x, _ in endless_batches(target, 4, seed).take(3)] for seed in (0, 0, 1)]
    assert runs[0] == runs[1]
    assert len({*runs[0], *runs[2]}) == 6


def test_a_sweep_measures_the_training_loss_on_augmented_data_and_the_test_loss_on_clean_data():
    train, _, _ = cpe.data.load("demo", train_size=300)
    options = {"lams": [1], "method": "swag", "epochs": 10, "num_draws": 8, "point_fit": False, "workers": 1}
    study = cpe.sweep(cpe.models.linear((28, 28, 1), 10), train, train, augment=["none", "shuffle"], **options)
    plain, shuffled = study.table.itertuples()
    assert plain.gibbs_train == plain.gibbs_test
    assert shuffled.gibbs_train < 1 < 2 < shuffled.gibbs_test
    losses = -study.posterior(1, augment="none").log_likelihoods(train, num_draws=8).mean(axis=1)
    assert plain.loss_covariance == pytest.approx(losses.var(ddof=1))
    assert "shuffle augmentation" in repr(study)


def test_what_cannot_be_augmented_is_refused():
    with pytest.raises(ValueError, match="needs one input of images"):
        sweep_reference("orthogonal", "mfvi", augment="standard")
    data = COPIES.x[:4], [0, 1, 0, 1]
    with pytest.raises(ValueError, match="can't augment"):
        cpe.sweep(cpe.models.linear((6, 7, 2), 2), data, data, method="hmc", augment="crop")
