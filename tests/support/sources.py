"""Files that inputs are read from."""

import numpy as np

PIXELS = np.random.default_rng(0).integers(0, 256, (6, 8, 3), np.uint8)


def write(name, data):
    with open(name, "wb") as file:
        file.write(data.encode() if isinstance(data, str) else data)
    return name
