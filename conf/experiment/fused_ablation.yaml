# @package _global_
# What each part of fused adds and costs, and what the parts left out would add.
defaults:
  - override /dataset: cifar10_agd

grids:
  - &budgets
    attack: fgsm,pgd
    noise: eps_1_255,eps_2_255,eps_4_255,eps_8_255,eps_16_255
    detector: fused
  - <<: *budgets
    detector.without: confidence,median,shift,noise,density,second_opinion
  - <<: *budgets
    detector.besides: flip,neighbours,agd,exaid
