# The softmax's change under a 2x2 median filter.
name: median
