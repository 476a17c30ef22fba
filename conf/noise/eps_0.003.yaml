epsilon: 0.003
