# The recipe of the shipped model, for one GPU. The model card has the command and the data.
data:
  validation: 0.06
  keep_bias: 0.05

drops:
  generator: {kind: gated, widths: [32, 48, 64], blocks: [1, 1, 1]}
  guided: true
  mix: {real: 1}
  steps: 1000
  batch: 16
  crop: 256
  reuse: 2
  optimiser: muon
  learning_rate: 0.002
  warmup: 30
  average: 0.98
  discriminator_width: 16
  losses: {l1: 1, rmse: 0.5, mask: 0.02, adversarial: 0.01, adversarial_from: 0.6}
  pictures: 3000

filter:
  width: 16
  steps: 600
  batch: 16
  crop: 256
  optimiser: rmsprop
  learning_rate: 0.001
  warmup: 30

removal:
  generator: {kind: fill, widths: [32, 48, 96, 128], blocks: [1, 1, 1, 2]}
  large: {kind: fill, widths: [64, 128, 160, 192], blocks: [2, 2, 2, 2]}
  large_every: 3
  mix: {real: 0.36, generated: 0.02, transplanted: 0.08, rendered: 0.28, streaks: 0.12, dry: 0.09, mined: 0.05}
  mine_every: 20000
  steps: 60000
  checkpoint_every: 10000
  batch: 48
  crop: 256
  reuse: 3
  compile: true
  optimiser: muon
  learning_rate: 0.0012
  warmup: 300
  decay_from: 0.3
  average: 0.998
  discriminator_width: 16
  losses:
    rmse: 1
    l1: 0.2
    chroma: 0.3
    preservation: 0.2
    erasure: 1
    invention: 2
    lights: 0.1
    signals: 0.07
    mask: 0.03
    presence: 0.025
    water: 0.02
    blocked: 0.02
    downscaled: 0.6
    adversarial: 0.0005
    adversarial_from: 0.99

dry_share: 0.99
int8: true
