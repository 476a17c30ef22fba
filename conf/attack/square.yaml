# A random search over square patches, which sees logits only.
name: square
stop: budget  # Or first: the smallest multiple of the perturbation that works.
targeted: false
