# All three stages and the export in seconds, to check an install and its data. The model is not usable.
data:
  longest_side: 192

drops:
  generator: {kind: gated, widths: [16, 24], blocks: [1, 1]}
  guided: true
  steps: 20
  batch: 4
  crop: 64
  learning_rate: 0.002
  discriminator_width: 8
  pictures: 32

filter:
  width: 8
  steps: 20
  crop: 64
  optimiser: rmsprop
  learning_rate: 0.001
  keep_above: 0.2

removal:
  generator: {kind: fill, widths: [32, 48, 96, 128], blocks: [1, 1, 1, 2]} # --init replaces it
  mix: {real: 3, generated: 1, transplanted: 1, rendered: 3, streaks: 1, dry: 1, mined: 0.5}
  mine_every: 20
  steps: 30
  batch: 4
  crop: 64
  optimiser: muon
  learning_rate: 0.0005
  average: 0.9
  discriminator_width: 8
  losses:
    rmse: 1
    l1: 0.2
    chroma: 0.3
    preservation: 0.2
    erasure: 0.5
    invention: 2
    lights: 0.1
    signals: 0.07
    mask: 0.03
    presence: 0.025
    water: 0.02
    blocked: 0.02
    downscaled: 0.4
    adversarial: 0.0005
    adversarial_from: 0.5
