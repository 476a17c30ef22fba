# scikit-learn's 8x8 digits, which need no download.
name: digits
size: 8
channels: 1
flip: false
mean: 0.3
std: 0.4
