"""A generator for each random step, so that changing one step leaves the others alone."""

import hashlib

import numpy as np


def generator(seed: int, *purpose: object) -> np.random.Generator:
    digest = hashlib.sha256("/".join(map(str, (seed, *purpose))).encode()).digest()
    return np.random.default_rng(int.from_bytes(digest))
