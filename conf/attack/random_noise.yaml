# A control: plus or minus the budget on every pixel.
name: random_noise
