# PGD with momentum and a step size that adapts.
name: apgd
stop: budget  # Or first: the smallest multiple of the perturbation that works.
