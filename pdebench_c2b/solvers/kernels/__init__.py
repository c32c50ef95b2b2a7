"""What the solvers share: vector lanes, linear solvers and argument checks."""
