# Carlini and Wagner's L2 attack, with its search over c.
name: cw
targeted: false
confidence: 0
step_size: 0.01
initial_constant: 0.01
