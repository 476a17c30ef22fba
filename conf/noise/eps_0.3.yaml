epsilon: 0.3
