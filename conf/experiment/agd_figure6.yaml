# @package _global_
# The AGD paper's Figure 6: the perturbation and the step, and subsets of the cosines.
fit_attack: same
paired_clean: true

grids:
  - &base
    dataset: cifar10_agd
    model: resnet18
    noise: eps_8_255
    attack: fgsm
    attack.stop: budget,first
    attack.rounded: false
    detector: agd
    detector.preset: paper
  - &sizes
    <<: *base
    detector.mu: '[1,3,8,16,32]'
    detector.only.mu: 1,3,8,16,32
    detector.step: '[0.0003,0.001,0.003,0.01,0.03]'
    detector.only.step: 0.0003,0.001,0.003,0.01,0.03
  - &subsets
    <<: *base
    detector.only.rank: '[1],[1,2,3,4]'
    detector.only.cosine:
      alpha,beta,gamma,[alpha,beta],[alpha,gamma],[beta,gamma],[alpha,beta,gamma]
  - <<: [&imagenet {dataset: imagenet, model: densenet121, noise: eps_16_255}, *base]
  - <<: [*imagenet, *sizes]
  - <<: [*imagenet, *subsets]
