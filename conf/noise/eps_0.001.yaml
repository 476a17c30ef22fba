epsilon: 0.001
