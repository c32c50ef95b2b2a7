"""A torch module and a scikit-learn regressor as models.

c2b-bench run --problem elliptic --model examples/wrapped_models.py:Perceptron
c2b-bench run --problem elliptic --model examples/wrapped_models.py:Trees
"""

import numpy as np
from sklearn.ensemble import ExtraTreesRegressor
from torch import nn

import pdebench_c2b as c2b


def perceptron(sensors: tuple[int, ...], mesh: tuple[int, ...]) -> nn.Module:
    inputs, outputs = int(np.prod(sensors)), int(np.prod(mesh))
    return nn.Sequential(nn.Flatten(), nn.Linear(inputs, 64), nn.GELU(), nn.Linear(64, outputs))


Perceptron = c2b.from_torch(perceptron)
Trees = c2b.from_sklearn(ExtraTreesRegressor(n_estimators=20))
