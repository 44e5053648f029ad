# The recipe of `derain-train adapt`, sized for two CPU cores. docs/adapt.md describes the keys.
data:
  validation: 0.25
  max_dry_frames: 1600
  max_wet_frames: 1200

base: # only without --init
  steps: 24000
  learning_rate: 0.0012

drops:
  methods: {video: 1, pseudo_pairs: 3, renderer: 1}
  proposal_count: 1200

filter:
  width: 16
  steps: 300
  batch: 8
  crop: 192
  optimiser: rmsprop
  learning_rate: 0.001
  warmup: 30
  pair_count: 2000

removal:
  generator: {kind: fill, widths: [32, 48, 96, 128], blocks: [1, 1, 1, 2]} # --init replaces it
  mix: {generated: 0.72, rendered: 0.1, streaks: 0.05, dry: 0.09, mined: 0.04}
  mine_every: 400
  steps: 800
  checkpoint_every: 400
  batch: 4
  crop: 192
  optimiser: muon
  learning_rate: 0.0002
  warmup: 50
  decay_from: 0.2
  average: 0.99
  discriminator_width: 16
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

interpolation: 0.8
int8: true
