# Logistic regression over the stages' Mahalanobis distances.
name: mahalanobis
