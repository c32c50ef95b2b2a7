"""Turn other people's arrays into a dataset file, or into observations to predict from."""

from pdebench_c2b.data.importing.convert import import_dataset
from pdebench_c2b.data.importing.observations import read_observations

__all__ = ["import_dataset", "read_observations"]
