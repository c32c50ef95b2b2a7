"""A benchmark suite for learning PDE inverse problems."""
