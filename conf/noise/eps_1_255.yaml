epsilon: 1/255
