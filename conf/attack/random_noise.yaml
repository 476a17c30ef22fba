name: random_noise
stop: budget  # Or first: the smallest multiple of the perturbation that works.
rounded: null  # To 8 bits. Null rounds unless the budget is under 1/255.
