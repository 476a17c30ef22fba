# @package _global_
# The EXAID paper's Figure 2: AUROC against the noise level, on CIFAR-10 and SVHN.
defaults:
  - override /model: resnet34

fit_attack: fgsm
fit_noise: 0.1

grids:
  - &budgets
    dataset: cifar10,svhn
    attack: fgsm,pgd
    attack.rounded: false
    noise: eps_0.0003,eps_0.001,eps_0.003,eps_0.01,eps_0.03,eps_0.1,eps_0.3
    detector: &all
      exaid_unknown,exaid_familiar,second_opinion,margin,anr,mahalanobis,mahalanobis_unsupervised,
      lid,lid_unsupervised
    detector.preset: paper,default
  - dataset: cifar10,svhn
    attack: cw
    attack.rounded: false
    attack.initial_constant: 0.0001,0.001,0.01
    detector: *all
    detector.preset: paper,default
