# How unusual the stages' local intrinsic dimensionality is.
name: lid_unsupervised
