# @package _global_
# Both detectors and the controls on scikit-learn's digits, with no download.
defaults:
  - override /dataset: digits
  - override /model: small

scale:
  trunk_steps: 80

grids:
  - attack: fgsm,pgd
    noise: eps_0.1,eps_0.3
    detector: agd,exaid_unknown,second_opinion,margin
    fit_attack: same
  - attack: random_noise
    noise: eps_0.3
    detector: agd,exaid_unknown,second_opinion,margin
    fit_attack: fgsm
