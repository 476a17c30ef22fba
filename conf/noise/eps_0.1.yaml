epsilon: 0.1
