# CIFAR-10, downloaded unless dataset.path names a copy.
name: cifar10
mean: 0.47
