# GoogLeNet for 32x32 images.
name: googlenet
