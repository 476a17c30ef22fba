# The softmax's change under one draw of Gaussian noise.
name: rand1
