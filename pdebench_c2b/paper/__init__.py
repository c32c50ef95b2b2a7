"""The C2BNet paper's experiments, with its claims and figures."""
