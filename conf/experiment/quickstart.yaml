# @package _global_
# fused, both papers' detectors and the controls on scikit-learn's digits, with no download.
defaults:
  - override /dataset: digits
  - override /model: small

scale:
  trunk_steps: 80

grids:
  - attack: fgsm,pgd
    noise: eps_8_255,eps_16_255,eps_0.1
    detector: &all fused,agd,exaid_unknown,second_opinion,margin
  - attack: random_noise
    noise: eps_0.1
    detector: *all
