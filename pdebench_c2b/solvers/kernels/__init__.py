"""What the solvers share: vector lanes, linear solvers and argument checks.

A solver works on `LANES` systems at once, one in each lane of a vector. `batches.pack` moves a group of samples
into arrays whose last axis is the lanes, kernels compute on those, and `batches.unpack` moves the results back.
Shapes in this folder leave that last axis out. `VECTORS` counts a class's float64 work arrays, for memory checks.
A lone system gets a single lane (`jit.lanes_for`), for which the same kernels are compiled again.
"""
