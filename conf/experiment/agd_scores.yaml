# @package _global_
# The AGD paper's Figures 2, 4 and 7: single similarities, and how much they vary.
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
    attack.redraws: 100
    detector: agd,rand1
    detector.preset: paper
    detector.combiner: mean
    detector.only.cosine: alpha,beta,gamma
    detector.only.rank: 1,2
  - <<: [{dataset: imagenet, model: resnet50, noise: eps_16_255}, *cifar10]
