# Carlini and Wagner's L2 attack, with its search over c.
name: cw
targeted: false
confidence: 0
step_size: null  # 0.01, and less on images larger than 32x32.
initial_constant: 0.01
