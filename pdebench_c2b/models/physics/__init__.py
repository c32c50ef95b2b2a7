"""Models that know the equation."""
