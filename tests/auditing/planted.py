"""A model in which one class is known to slip: it gains a neighbour that rarely beats it."""

import numpy as np

import perdure


def points(axes, each=60, seed=0):
    """Unit Gaussians far out along the axis given for each name, or between axes for a tuple of weights."""
    centres = [np.eye(8)[axis] if isinstance(axis, int) else np.pad(axis, (0, 8 - len(axis))) for axis in axes.values()]
    noise = np.random.default_rng([seed, *next(iter(axes)).encode()]).normal(size=(len(axes) * each, 8))
    return (10 * np.repeat(centres, each, axis=0) + noise).astype("float32"), np.repeat(list(axes), each)


def crowd(path, victim, rival, **options):
    """Learn five classes, then a neighbour of the first. Returns the second result."""
    perdure.learn(path, *points({victim: 0, "b": 1, "c": 2, "d": 3, "e": 4}), new=True, recipe="lda", **options)
    return perdure.learn(path, *points({rival: (1, 0, 0, 0, 0, 0.3)}))
