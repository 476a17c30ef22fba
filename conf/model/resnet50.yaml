# timm's ResNet-50, pretrained on ImageNet.
name: resnet50
mean: [0.485, 0.456, 0.406]
std: [0.229, 0.224, 0.225]
