"""Models that need neither torch nor the equation."""
