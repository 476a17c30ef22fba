# timm's DenseNet-121, pretrained on ImageNet.
name: densenet121
mean: [0.485, 0.456, 0.406]
std: [0.229, 0.224, 0.225]
