"""The protocol and its metrics, studies run as trials, transfer, and checkpoints."""
