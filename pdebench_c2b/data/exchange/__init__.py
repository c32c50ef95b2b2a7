"""Other people's formats, in and out.

`convert` runs an import. `formats` and `tables` open a file as labelled arrays, `source` finds the array that a key
names, `samples` reads it in blocks, and `grids` says what its axes are. `observations` reads the same files for
`predict`, `ktc` reads the folders of the Kuopio Tomography Challenge, and `export` writes `.npz` and `.mat`.
"""
