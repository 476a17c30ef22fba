# Street View house numbers, downloaded unless dataset.path names a copy.
name: svhn
flip: false
mean: 0.45
std: 0.2
