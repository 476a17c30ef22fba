# @package _global_
# The share of images that an attacker who knows the detector gets through.
defaults:
  - override /dataset: cifar10_agd

grids:
  - attack: adaptive_orthogonal
    attack.best_of: true
    attack.others: '[fused,agd,exaid_unknown,mahalanobis]'
    attack.longer: 2
    attack.resubmissions: 100
    noise: eps_1_255,eps_2_255,eps_4_255,eps_8_255
    detector: fused,agd,exaid_unknown,mahalanobis
