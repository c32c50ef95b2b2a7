"""The parts of `auto`: symmetries, its two networks, and their blend."""
