"""The one trainer, the two recipes, and the bases of the neural models."""
