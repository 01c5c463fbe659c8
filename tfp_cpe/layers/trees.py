"""Boosted trees as a Keras layer, so that they are saved and exported like any network."""

from typing import Any, Self

import keras
import numpy as np
import tensorflow as tf

from tfp_cpe._backend.boosted_trees import Forest
from tfp_cpe.aliases import Json, Shape, Tensor


@keras.saving.register_keras_serializable("tfp_cpe")
class Trees(keras.layers.Layer):
    """Gives `num_outputs` sums of `num_trees` fixed trees each. Its weights are the arrays of a `Forest`."""

    def __init__(self, num_outputs: int, num_trees: int, num_nodes: int, depth: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.num_outputs = num_outputs
        self.num_trees = num_trees
        self.num_nodes = num_nodes
        self.depth = depth
        self.roots = self._add_fixed("roots", (num_outputs, num_trees), "int64")
        self.offsets = self._add_fixed("offsets", (num_outputs,), "float64")
        self.columns = self._add_fixed("columns", (num_nodes,), "int64")
        self.thresholds = self._add_fixed("thresholds", (num_nodes,), "float64")
        self.children = self._add_fixed("children", (num_nodes, 2), "int64")
        self.values = self._add_fixed("values", (num_nodes,), "float64")

    @classmethod
    def of(cls, forest: Forest) -> Self:
        num_outputs, num_trees = forest.roots.shape
        layer = cls(num_outputs, num_trees, len(forest.values), forest.depth, dtype="float32")
        children = np.column_stack([forest.left, forest.right])
        layer.set_weights([forest.roots, forest.offsets, forest.columns, forest.thresholds, children, forest.values])
        return layer

    def call(self, inputs: Tensor) -> Tensor:
        rows = tf.cast(inputs, tf.float64)
        nodes = tf.repeat(tf.convert_to_tensor(self.roots)[None], tf.shape(rows)[0], axis=0)
        children = tf.reshape(self.children, [-1])
        for _ in range(self.depth):
            cells = tf.gather(rows, tf.gather(self.columns, nodes), batch_dims=1)
            goes_right = cells > tf.gather(self.thresholds, nodes)
            nodes = tf.gather(children, 2 * nodes + tf.cast(goes_right, tf.int64))
        sums = self.offsets + tf.reduce_sum(tf.gather(self.values, nodes), axis=-1)
        # A comparison would hide a NaN, by which an exported model says that it has no answer.
        has_nan = tf.reduce_any(tf.math.is_nan(rows), axis=-1, keepdims=True)
        return tf.cast(tf.where(has_nan, np.float64("nan"), sums), self.compute_dtype)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return input_shape[0], self.num_outputs

    def get_config(self) -> Json:
        return {
            **super().get_config(),
            "num_outputs": self.num_outputs,
            "num_trees": self.num_trees,
            "num_nodes": self.num_nodes,
            "depth": self.depth,
        }

    def _add_fixed(self, name: str, shape: Shape, dtype: str) -> keras.Variable:
        return self.add_weight(shape, "zeros", dtype, trainable=False, autocast=False, name=name)
