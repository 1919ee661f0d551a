"""Backbones of your own: a plain network from nothing, and one of Keras's applications.

The tests run the second only without its weights.
"""

import keras
import numpy as np


def from_scratch():
    x = images = keras.Input((None, None, 3))
    maps = []
    for channels in (16, 32, 64, 96, 128):
        for stride in (2, 1):
            x = keras.layers.Conv2D(channels, 3, stride, "same", kernel_initializer="he_normal")(x)
            x = keras.layers.ReLU()(x)
        maps.append(x)
    return keras.Model(images, maps[1:])


def efficientnet(weights="imagenet"):
    net = keras.applications.EfficientNetB0(include_top=False, weights=weights)
    names = ["block2b_add", "block3b_add", "block5c_add", "top_activation"]
    net = keras.Model(net.input, [net.get_layer(name).output for name in names])
    # This network scales its own input, so give it back pixels from 0 to 255.
    images = keras.Input((None, None, 3))
    mean, deviation = 255 * np.array([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])
    return keras.Model(images, net(keras.layers.Rescaling(deviation, offset=mean)(images)))
