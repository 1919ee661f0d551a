"""A rule that uses the op's outputs: a graph Laplacian's second-smallest eigenvalue, and its eigenvector."""

import numpy as np
import tensorflow as tf

from proposal.gradients import check_gradient, py_op

# A path of four nodes: one row per edge, +1 and -1 at its ends.
INCIDENCE = np.array([[1.0, -1, 0, 0], [0, 1, -1, 0], [0, 0, 1, -1]])


def laplacian(weights):
    return INCIDENCE.T @ (weights[:, None] * INCIDENCE)


def fiedler(weights):
    values, vectors = np.linalg.eigh(laplacian(weights))
    return values[1], vectors[:, 1] * np.sign(vectors[0, 1])  # eigh's sign is arbitrary


def rule(inputs, outputs, upstream):
    (weights,), (value, vector), (d_value, d_vector) = inputs, outputs, upstream
    # First-order perturbation: d value = v' dL v, and d vector = pinv(value - L) dL v.
    adjoint = np.linalg.pinv(value * np.eye(4) - laplacian(weights), rtol=1e-9) @ d_vector
    return (INCIDENCE @ (d_value * vector + adjoint)) * (INCIDENCE @ vector)


connectivity = py_op(fiedler, [tf.TensorSpec([], tf.float64), tf.TensorSpec([4], tf.float64)], rule)
check_gradient(connectivity, np.array([1.0, 2.5, 0.7]))

weights = tf.Variable(np.ones(3))
with tf.GradientTape() as tape:
    value, vector = connectivity(weights)
print(f"eigenvalue {value:.4f}, gradient {tape.gradient(value, weights).numpy().round(4)}")
