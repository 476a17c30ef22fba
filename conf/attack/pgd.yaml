# Projected gradient descent from a random start.
name: pgd
stop: budget  # Or first: the smallest multiple of the perturbation that works.
targeted: false
steps: 20
