"""Choose the test samples, and refuse a choice that would make their errors mislead."""

from typing import Literal

import numpy as np

from pdebench_c2b.core.errors import BenchError
from pdebench_c2b.core.grid import Array
from pdebench_c2b.data.repeats import repeat_groups

_FALSE_ALARMS = 1e-6
_LEAST_TREND = 0.05


def held_out(
    observation: Array,
    target: Array | None,
    count: int,
    split: Literal["last", "random", "given"] | None,
    trained: str,
    tested: str,
) -> Array:
    """Which samples are the `count` test samples: booleans (sample,), from each sample's `sketch`.

    With the `split` "last" they are the last ones. None means the same but refuses a sorted file, and "given" means
    that the last ones came from elsewhere. All three refuse a test sample that repeats a training sample. "random"
    draws whole groups of repeats, so it may take more. `trained` and `tested` name the two sets in messages.
    """
    groups = repeat_groups(observation, target)
    if split == "random":
        order = np.random.default_rng(0).permutation(groups.max() + 1)
        sizes = np.bincount(groups)[order]
        return np.isin(groups, order[np.cumsum(sizes) - sizes < count])
    train, test = np.split(groups, [len(groups) - count])
    if (leaked := np.flatnonzero(np.isin(test, train))).size:
        twin = np.flatnonzero(train == test[leaked[0]])[0]
        remedy = "import with --split random, which keeps repeats together"
        raise BenchError(
            f"{np.isin(train, test).sum()} training samples of {trained} are also test samples of {tested}, "
            f"exactly or nearly (test sample {leaked[0]} repeats training sample {twin}), so test errors would be "
            f"too low; {'remove them from one set' if split == 'given' else remedy}."
        )
    if split is None and len(train) and len(test):
        sketches = observation if target is None else np.hstack([observation, target])
        if _is_ordered(sketches[np.sort(np.unique(groups, return_index=True)[1])]):
            raise BenchError(
                f"The samples of {trained} are sorted, as in a sweep or a time series, so the last ones differ "
                "from the rest; say --split random for a test set like the training set, or --split last."
            )
    return np.arange(len(groups)) >= len(train)


def _is_ordered(sketches: Array) -> bool:
    """Whether distinct samples drift along the file, or resemble their neighbours in it."""
    from scipy.stats import kendalltau

    if len(sketches) < 10:
        return False
    sizes = np.abs(sketches - np.median(sketches, axis=0)).sum(axis=1)
    for values in *sketches.T, sizes:
        drift = kendalltau(np.arange(len(values)), values)
        for trend in drift, kendalltau(values[:-1], values[1:], alternative="greater"):
            if trend.pvalue < _FALSE_ALARMS and abs(trend.statistic) > _LEAST_TREND:
                return True
    return False
