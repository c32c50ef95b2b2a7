"""Our entry to the Kuopio Tomography Challenge 2023, which examples/ktc2023.py runs. docs/measured.md explains it."""

from pdebench_c2b.data.exchange.ktc import Measurements, read_measurements
from pdebench_c2b.ktc.ensemble import Ensemble, train_ensemble

__all__ = ["Ensemble", "Measurements", "read_measurements", "train_ensemble"]
