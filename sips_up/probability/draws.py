"""Random numbers for kernels. Passing in a NumPy generator would cost 10 µs per call."""

import numpy as np
from numpy.typing import NDArray

from sips_up.compilation.decorators import compile_inline

type RandomStream = NDArray[np.uint64]


def create_stream(rng: np.random.Generator) -> RandomStream:
    """Return the state of a new SplitMix64 generator, seeded from `rng`."""
    return rng.integers(2**64, size=1, dtype=np.uint64)


@compile_inline
def sample_uniform(stream: RandomStream) -> float:
    """Advance `stream` and return a uniform sample from [0, 1), by SplitMix64 (Steele, Lea and Flood, 2014)."""
    stream[0] += np.uint64(0x9E3779B97F4A7C15)
    bits = stream[0]
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return ((bits ^ (bits >> np.uint64(31))) >> np.uint64(11)) * 2.0**-53


@compile_inline
def seed_stream(stream: RandomStream, seed: int, substream: int) -> None:
    """Reset `stream` to the start of the independent sequence number `substream` of `seed`."""
    stream[0] = np.uint64(seed) + np.uint64(substream) * np.uint64(0xD1B54A32D192ED03)
    stream[0] = np.uint64(sample_uniform(stream) * 2.0**53)
