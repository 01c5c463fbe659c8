"""The Fisher information of a distribution that has no formula for it, from simulated targets."""

from collections.abc import Callable

import tensorflow as tf

from tfp_cpe.aliases import Distribution, Tensor
from tfp_cpe.random_streams import RandomStream

_NUM_DRAWS = 64


def simulated_fisher_root(
    distribution_of: Callable[[Tensor], Distribution], outputs: Tensor, direction: Tensor, outputs_per_target: int
) -> Tensor:
    """Return R·`direction` for each example, where R·Rᵀ is the mean outer product of simulated scores."""
    scores = _simulated_scores(distribution_of, outputs)
    if outputs_per_target == 1:  # The outputs are independent, so the information is diagonal.
        return tf.sqrt(tf.reduce_mean(scores**2, axis=1)) * direction
    information = tf.einsum("nd...i,nd...j->n...ij", scores, scores) / _NUM_DRAWS
    eigenvalues, eigenvectors = tf.linalg.eigh(information)
    return tf.linalg.matvec(eigenvectors, tf.sqrt(tf.nn.relu(eigenvalues)) * direction)


def _simulated_scores(distribution_of: Callable[[Tensor], Distribution], outputs: Tensor) -> Tensor:
    """The gradients of ln p(y|outputs) in the outputs, for y drawn from p, in the shape [examples, draws, ...]."""
    # Other outputs get other noise, so that it averages out over the data.
    checksum = tf.bitcast(tf.cast(tf.reduce_sum(outputs), tf.float32), tf.int32)
    seed = [RandomStream.FISHER.key() % 2**31, checksum]
    copies = tf.repeat(outputs, _NUM_DRAWS, axis=0)
    with tf.GradientTape() as tape:
        tape.watch(copies)
        distribution = distribution_of(copies)
        targets = tf.stop_gradient(distribution.sample(seed=seed))
        log_p = distribution.log_prob(targets)
    scores = tape.gradient(log_p, copies)
    shape = tf.concat([[-1, _NUM_DRAWS], tf.shape(outputs)[1:]], 0)
    return tf.reshape(scores, shape)
