# @package _global_
# EXAID's kinds of negative, its inputs, its explainer and its background.
defaults:
  - override /dataset: cifar10_agd

grids:
  - &base
    attack: pgd
    noise: eps_1_255,eps_8_255
    detector: exaid_unknown
    detector.preset: paper,default
  - {<<: *base, detector.other_classes: 0}
  - {<<: *base, detector.wrong_negatives: false}
  - {<<: *base, detector: exaid_familiar}
  - {<<: *base, detector: second_opinion}
  - {<<: *base, detector.preset: paper, detector.with_image: false}
  - {<<: *base, detector.explainer: 'gradient_shap,integrated_gradients,input_x_gradient'}
  - {<<: *base, detector.background: '1,8'}
