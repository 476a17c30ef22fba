name: cw
rounded: true
confidence: 0
searches: ${scale.cw_searches}
steps: ${scale.cw_steps}
step_size: 0.01
initial_constant: 0.01
