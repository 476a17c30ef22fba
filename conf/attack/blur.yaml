# A control: a Gaussian blur.
name: blur
sigma: 0.5
