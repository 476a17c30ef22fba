# @package _global_
# The AGD paper's Table 4: its white-box attack, against Rand-1 and AGD.
defaults:
  - override /dataset: imagenet
  - override /model: resnet50

fit_attack: pgd
paired_clean: true

grids:
  - attack: adaptive_joint
    attack.rounded: false
    attack.step_size: 0.1,0.03
    attack.momentum: 0
    noise: eps_0.1
    detector: rand1,agd
    detector.preset: paper
    detector.top_k: 1,4
    detector.stand_in: mean
