epsilon: 0.01
