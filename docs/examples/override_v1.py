"""Gradient overrides in a tf.compat.v1 graph: a rule for a py_func, and a clip on an Identity."""

import numpy as np
import tensorflow as tf

from proposal.gradients import override_gradient

with tf.Graph().as_default(), tf.compat.v1.Session() as session:
    x = tf.constant([1.0, 3.0])
    with override_gradient("PyFunc", lambda op, upstream: 2 * op.inputs[0] * upstream):
        squared = tf.compat.v1.py_func(np.square, [x], tf.float32, stateful=False)
    with override_gradient("Identity", lambda op, upstream: tf.clip_by_value(upstream, -5, 5)):
        clipped = tf.identity(x)
    print("py_func:", session.run(tf.gradients(squared, x)[0]))
    print("clipped:", session.run(tf.gradients(clipped**2, x)[0]))
