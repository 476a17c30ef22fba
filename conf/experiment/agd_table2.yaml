# @package _global_
# The AGD paper's Table 2: the number of random perturbations.
fit_attack: same
paired_clean: true

grids:
  - &cifar10
    dataset: cifar10_agd
    model: resnet18
    noise: eps_8_255
    attack: fgsm
    attack.stop: budget,first
    attack.rounded: false
    detector: agd
    detector.preset: paper
    detector.perturbations: 5
    detector.only.copy: '[1],[1,2],[1,2,3],[1,2,3,4],[1,2,3,4,5]'
  - <<: [{dataset: imagenet, model: densenet121, noise: eps_16_255}, *cifar10]
