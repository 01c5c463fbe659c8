"""The trees of scikit-learn's histogram boosting, which has no public way to give them."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray


class Forest(NamedTuple):
    """Sums of trees. The nodes of all the trees are in one list, and both children of a leaf are that leaf.

    Attributes:
        roots: [outputs, trees].
        offsets: What each output's sum starts from.
        columns, thresholds: A row goes to a node's `left` child if its value in that column is at most the threshold.
        values: Those of the leaves.
    """

    roots: NDArray[np.int64]
    offsets: NDArray[np.float64]
    columns: NDArray[np.int64]
    thresholds: NDArray[np.float64]
    left: NDArray[np.int64]
    right: NDArray[np.int64]
    values: NDArray[np.float64]
    depth: int


def forest_of(estimator: Any) -> Forest:
    """Return the trees whose sums are a fitted estimator's raw predictions, for inputs with no gaps."""
    trees = [tree.nodes for of_round in estimator._predictors for tree in of_round]
    sizes = np.array([len(tree) for tree in trees])
    roots = np.cumsum(sizes) - sizes
    nodes = np.concatenate(trees)
    root_of_node = np.repeat(roots, sizes)
    is_leaf = nodes["is_leaf"].astype(bool)
    itself = np.arange(len(nodes))
    return Forest(
        roots=roots.reshape(len(estimator._predictors), -1).T,
        offsets=np.ravel(estimator._baseline_prediction),
        columns=nodes["feature_idx"].astype(np.int64),
        thresholds=nodes["num_threshold"],
        left=np.where(is_leaf, itself, root_of_node + nodes["left"]),
        right=np.where(is_leaf, itself, root_of_node + nodes["right"]),
        values=nodes["value"],
        depth=int(nodes["depth"].max()),
    )
