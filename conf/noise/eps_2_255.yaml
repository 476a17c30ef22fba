epsilon: 2/255
