# ResNet-34 for 32x32 images.
name: resnet34
