# One step along the sign of the loss's gradient.
name: fgsm
stop: budget  # Or first: the smallest multiple of the perturbation that works.
targeted: false
