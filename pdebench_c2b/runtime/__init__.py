"""What a command runs on: safe files, the console, workers, and users' code."""
