# The AGD paper's attack on classifier and detector together.
name: adaptive_joint
weight: 2
step_size: null
