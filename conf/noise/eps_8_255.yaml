epsilon: 8/255
