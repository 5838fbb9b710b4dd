"""Baseline: the benchmark's image classifiers in Keras.

usage: stock_keras.py (mnist|lenet|mlp|alexnet) DATA_DIR BATCH_SIZE EPOCHS
"""

import sys

import keras
import numpy as np
from keras.layers import Conv2D, Dense, Dropout, Flatten, Input, MaxPooling2D, Rescaling

name, root, batch_size, epochs = sys.argv[1], sys.argv[2], int(sys.argv[3]), int(sys.argv[4])
keras.utils.set_random_seed(0)
relu, same = {"activation": "relu"}, {"activation": "relu", "padding": "same"}
if name == "mnist":
    layers = [Input((28, 28, 1)), Conv2D(32, 3, **relu), MaxPooling2D(2)]
    layers += [Flatten(), Dense(128, **relu)]
elif name == "mlp":
    layers = [Input((28, 28, 1)), Flatten(), Dense(300, **relu), Dense(100, **relu)]
elif name == "lenet":
    layers = [Input((28, 28, 1)), Conv2D(20, 5, **relu), MaxPooling2D(2)]
    layers += [Conv2D(50, 5, **relu), MaxPooling2D(2), Flatten(), Dense(500, **relu)]
else:
    layers = [Input((227, 227, 3)), Rescaling(1 / 255), Conv2D(96, 11, 4, **relu)]
    layers += [MaxPooling2D(3, 2), Conv2D(256, 5, **same), MaxPooling2D(3, 2)]
    layers += [Conv2D(384, 3, **same), Conv2D(384, 3, **same), Conv2D(256, 3, **same)]
    layers += [MaxPooling2D(3, 2), Flatten()]
    layers += [Dense(4096, **relu), Dropout(0.5), Dense(4096, **relu), Dropout(0.5)]
model = keras.Sequential([*layers, Dense(10, activation="softmax")])
optimizer = keras.optimizers.SGD(0.01) if name == "alexnet" else keras.optimizers.Adam(0.001)
model.compile(optimizer, "sparse_categorical_crossentropy", metrics=["accuracy"])


def read(prefix):
    x = np.fromfile(f"{root}/MNIST/raw/{prefix}-images-idx3-ubyte", np.uint8, offset=16)
    y = np.fromfile(f"{root}/MNIST/raw/{prefix}-labels-idx1-ubyte", np.uint8, offset=8)
    return x.reshape(-1, 28, 28, 1).astype("float32") / 255, y


def images(split):
    return keras.utils.image_dataset_from_directory(
        f"{root}/{split}", batch_size=batch_size, image_size=(227, 227)
    )


if name == "alexnet":
    model.fit(images("train"), validation_data=images("val"), epochs=epochs, verbose=2)
else:
    x, y = read("train")
    val = (x[55_000:], y[55_000:])
    model.fit(x[:55_000], y[:55_000], batch_size, epochs, validation_data=val, verbose=2)
    print("test/acc", model.evaluate(*read("t10k"), batch_size, verbose=0)[1])
