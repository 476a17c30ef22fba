epsilon: 16/255
