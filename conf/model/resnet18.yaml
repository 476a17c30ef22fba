# ResNet-18 for 32x32 images.
name: resnet18
