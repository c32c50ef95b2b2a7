"""A prior for targets that are scenes: a background with a few deformed copies of one template.

template.py draws a scene, search.py finds the scenes that explain a measurement, learning.py learns the prior from
training targets, and inversion.py joins it to the solver.
"""
