# @package _global_
# The AGD paper's Figure 5: how far each layer's similarities set attacks apart.
fit_attack: same
paired_clean: true

grids:
  - &cifar10
    dataset: cifar10_agd
    model: resnet18
    noise: eps_8_255
    attack: fgsm
    attack.stop: budget,first
    attack.rounded: false
    detector: agd
    detector.preset: paper
    detector.layers: '[stage1,stage2,stage3,stage4,stage5,embedding,logits]'
    detector.only.layer: stage1,stage2,stage3,stage4,stage5,embedding,logits
    detector.only.cosine: alpha,beta,gamma
    detector.only.rank: 1,2,3
    detector.combiner: mean
