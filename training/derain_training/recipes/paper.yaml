# The paper's networks and settings; what it leaves unsaid is pix2pix's default. It needs a GPU.
drops:
  generator: {kind: unet_256, widths: [64]}
  epochs: 400
  batch: 3
  resize: 286
  crop: 256
  optimiser: adam
  learning_rate: 0.0002
  losses: {l1: 100, adversarial: 1}

filter:
  epochs: 100
  batch: 16
  resize: 286
  crop: 256
  optimiser: rmsprop
  learning_rate: 0.0001

removal:
  generator: {kind: unet_256, widths: [64]}
  epochs: 100
  batch: 3
  resize: 286
  crop: 256
  optimiser: adam
  learning_rate: 0.0002
  losses: {l1: 100, adversarial: 1}
