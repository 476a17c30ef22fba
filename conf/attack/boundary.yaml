# A random walk along the decision boundary, which sees labels only.
name: boundary
