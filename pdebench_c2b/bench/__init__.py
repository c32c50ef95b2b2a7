"""Trials, sweeps, transfer, metrics, the result store and statistics."""
