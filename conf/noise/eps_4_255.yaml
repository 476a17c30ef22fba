epsilon: 4/255
