# Fine-tune existing weights on real pairs from one camera: use it with `--init`. It skips stages 1 and 2.
drops: {steps: 1}
filter: {steps: 1}

removal:
  generator: {kind: fill, widths: [32, 48, 96, 128], blocks: [1, 1, 1, 2]} # --init replaces it
  mix: {real: 0.35, transplanted: 0.1, rendered: 0.27, streaks: 0.08, dry: 0.14, mined: 0.06}
  mine_every: 1000
  steps: 3000
  optimiser: muon
  learning_rate: 0.0003
  warmup: 100
  decay_from: 0.2
  average: 0.995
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

int8: true
