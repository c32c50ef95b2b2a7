"""Datasets: their type, their HDF5 file, and how they are generated, imported and exported."""
