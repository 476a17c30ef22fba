# Momentum FGSM on a second model, with no query to the classifier.
name: transfer
stop: budget  # Or first: the smallest multiple of the perturbation that works.
targeted: false
steps: 20
model: null  # Null trains a resnet20 on the references, or takes the other ImageNet model.
model_weights: null
model_mean: null  # Null takes the dataset's.
model_std: null
