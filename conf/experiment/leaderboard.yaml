# @package _global_
# Every detector, fitted once, against every oblivious attack, ranked by its worst cell.
defaults:
  - override /dataset: cifar10_agd

grids:
  - attack: fgsm,pgd
    noise: eps_1_255,eps_2_255,eps_4_255,eps_8_255,eps_16_255
    detector: &all
      fused,agd,exaid_unknown,exaid_familiar,second_opinion,margin,anr,mahalanobis,
      mahalanobis_unsupervised,lid,lid_unsupervised,rand1,median,feature_squeezing,dknn
  - attack: fgsm,pgd
    attack.stop: first
    attack.rounded: false
    detector: *all
  - attack: cw
    attack.confidence: 0,6
    detector: *all
  - attack: deepfool,adef,boundary,apgd,square,transfer
    detector: *all
  # Not ranked: false alarms after harmless changes, and attacks that survive JPEG.
  - attack: jpeg,blur,random_noise
    noise: eps_4_255
    detector: *all
  - attack: fgsm,pgd
    attack.jpeg: 75
    detector: *all
