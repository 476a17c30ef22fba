# @package _global_
# Both papers' detectors and the controls on CIFAR-10.
defaults:
  - override /dataset: cifar10_agd

grids:
  - attack: fgsm,pgd
    noise: eps_1_255,eps_2_255,eps_4_255,eps_8_255,eps_16_255
    detector: &all exaid_unknown,exaid_familiar,second_opinion,agd,margin
  - attack: fgsm,pgd
    attack.stop: first
    attack.rounded: false
    detector: *all
  - attack: cw,random_noise
    detector: *all
  # AGD fitted on the attack that it is tested on, as in its paper.
  - attack: fgsm,pgd,cw
    detector: agd
    fit_attack: same
  - attack: fgsm,pgd
    attack.stop: first
    attack.rounded: false
    detector: agd
    fit_attack: same
