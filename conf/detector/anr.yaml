# Adaptive noise reduction, tuned on the fitting images.
name: anr
