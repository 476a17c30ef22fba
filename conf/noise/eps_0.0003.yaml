epsilon: 0.0003
