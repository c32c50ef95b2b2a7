"""Turn other people's arrays into a dataset file: formats → source → samples → grids → convert."""

from pdebench_c2b.data.importing.convert import import_dataset

__all__ = ["import_dataset"]
