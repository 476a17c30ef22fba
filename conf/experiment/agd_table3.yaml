# @package _global_
# The AGD paper's Table 3: four networks, five attacks, five methods and the controls.
paired_clean: true

grids:
  - &cifar10
    dataset: cifar10_agd
    model: resnet18,googlenet
    noise: eps_8_255
    attack: fgsm,pgd
    detector: agd,rand1,median,mahalanobis,dknn,margin,second_opinion
    detector.preset: paper,default
    fit_attack: same,fgsm
  - &imagenet
    <<: *cifar10
    dataset: imagenet
    model: resnet50,densenet121
    noise: eps_16_255
  # The paper does not say where FGSM and PGD stop, so both readings run.
  - <<: [&first {attack.stop: first, attack.rounded: false, fit_stop: first}, *cifar10]
  - <<: [*first, *imagenet]
  - <<: [&minimal {attack: 'adef,cw,boundary', attack.rounded: false, fit_stop: first}, *cifar10]
  - <<: [*minimal, *imagenet]
