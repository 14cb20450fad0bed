# Vinyals, Toshev, Bengio and Erhan (2015). The recipe is that of their released code, since the paper
# states none. Each scale changes the one above it.
paper:
  data: {corpus: coco, encoder: microsoft/resnet-50, min_count: 5}
  model: {embedding: 512, hidden: 512, dropout: 0.3}
  training:
    init: uniform
    init_scale: 0.08
    optimizer: sgd
    learning_rate: 2
    schedule: halving
    first_halving: 8
    halving_interval: 8
    steps: 500000
    batch_size: 32
    loss_per: token
    clip_norm: 5
    validations: 25
    loader_workers: 2
  decoding: {beam: 20, allow_unknown: false}
  experiment: {seeds: 5}

laptop:
  data: {corpus: coco-subset, images: 2000, min_count: 3}
  model: {embedding: 256, hidden: 256, dropout: 0.4}
  training:
    init: fan-in
    init_scale: 1
    optimizer: muon
    learning_rate: 0.003
    embedding_rate: 0.03
    matrix_rate: 0.01
    weight_decay: 0.1
    schedule: linear
    steps: null
    epochs: 10
    max_steps: 12000
    batch_size: 128
    clip_norm: 1
    validations: 3
    loader_workers: 0
  decoding: {alpha: 0.7}
  experiment: {seeds: 3}

demo:
  data: {corpus: synthetic, images: 600, encoder: random}
  model: {embedding: 64, hidden: 64, dropout: 0.1}
  training: {batch_size: 64}
  experiment: {seeds: 2, meteor: false}
