# Vinyals, Toshev, Bengio and Erhan (2015). The recipe is that of their released code, since the paper
# states none. Each scale changes the one above it, and then its recipe changes that.
paper_recipe_by_default: [paper, laptop]
ours: [data.encoder, data.max_words, experiment.seeds]  # the papers do not state these
released_code: [model.dropout, training, decoding.alpha]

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
  experiment: {seeds: 5, finetune_steps: 100000}
  recipes:
    modern:
      training:
        init: fan-in
        init_scale: 1
        optimizer: muon
        learning_rate: 0.003
        embedding_rate: 0.03
        matrix_rate: 0.01
        weight_decay: 0.1
        schedule: linear
        clip_norm: 1

workstation:
  data: {corpus: coco-subset, images: 40000}
  training: {steps: null, epochs: 12, validations: 10}
  experiment: {seeds: 3, headline_seeds: 3, finetune_steps: 3000}
  recipes:
    paper:
      training: {first_halving: 7, halving_interval: 1}
    modern:
      training: {batch_size: 128}

laptop:
  data: {corpus: coco-subset, images: 2000, min_count: 3}
  model: {embedding: 256, hidden: 256}
  training: {steps: null, epochs: 10, validations: 3, loader_workers: 0}
  decoding: {alpha: 0.7}
  experiment: {seeds: 3, headline_seeds: 3, finetune_steps: 0}  # a laptop cannot fine-tune ResNet-50
  recipes:
    paper:
      training: {init: fan-in, init_scale: 1, first_halving: 6, halving_interval: 1, max_steps: 48000}
    modern:
      model: {dropout: 0.4}
      training: {batch_size: 128, max_steps: 12000}

demo:
  data: {corpus: synthetic, images: 600, encoder: random}
  model: {embedding: 64, hidden: 64, dropout: 0.1}
  experiment: {seeds: 2, meteor: false, finetune_steps: 10}
  recipes:
    modern:
      model: {dropout: 0.1}
      training: {batch_size: 64}
