name: small
weights: null  # A state dict, which skips training.
epochs: ${scale.epochs}
processes: 1  # More trains under DDP.
