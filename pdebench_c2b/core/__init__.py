"""The words that every layer uses: grids, errors, settings and limits."""
