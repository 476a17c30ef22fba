# @package _global_
# fused, with no change of settings, on three classifiers that it was not designed on.
grids:
  - &resnet20
    dataset: cifar10_seen
    model: resnet20
    attack: fgsm,pgd,deepfool,cw
    noise: eps_1_255,eps_4_255,eps_16_255
    detector: fused,margin,median
  - {<<: *resnet20, dataset: svhn_10k, model: resnet34}
  - {<<: *resnet20, dataset: imagenet_2k, model: resnet50}
