# The sum of the stages' Mahalanobis distances.
name: mahalanobis_unsupervised
