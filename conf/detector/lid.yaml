# Logistic regression over the stages' local intrinsic dimensionality.
name: lid
