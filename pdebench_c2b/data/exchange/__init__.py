"""Other people's formats. An import runs formats → source → samples → grids → convert."""
