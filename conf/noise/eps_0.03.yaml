epsilon: 0.03
