"""Five variables, and five different answers to "does it get a gradient?"."""

import numpy as np
import tensorflow as tf

from proposal.gradients import explain

a, b, c, d, e = (tf.Variable(1.5, name=name) for name in "abcde")


def loss():
    through_numpy = tf.numpy_function(np.add, [a, b], tf.float32)
    leaves_tensorflow = tf.py_function(lambda x: np.sin(x.numpy()), [c], tf.float32)
    return 3 * a + through_numpy + leaves_tensorflow + tf.nn.relu(-d)


print(explain(loss, [a, b, c, d, e]))
