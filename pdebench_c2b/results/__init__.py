"""Stored results, their statistics and the leaderboard. Nothing here trains a model."""
