# Cho et al. (2014), with the sizes and recipe of SSST-8's RNNenc, which translates whole sentences.
# Each scale changes the one above it, and then its recipe changes that.
paper_recipe_by_default: [paper, laptop]
ours: [data.max_words]  # the papers do not state it

paper:
  data: {corpus: wmt14, max_pairs: 12000000, selection: cross-entropy, max_words: 150, vocabulary: words, source_size: 30000, target_size: 30000}
  model: {embedding: 620, hidden: 1000, maxout: 500}
  training:
    init: orthogonal
    init_scale: 0.01
    optimizer: adadelta
    learning_rate: 1
    schedule: constant
    steps: 846322
    batch_size: 80
    sort_window: 20
    max_words: 30
    loss_per: sentence
    clip_norm: 1
    validations: 30
    loader_workers: 2
  decoding: {beam: 10, alpha: 1, allow_unknown: false}
  recipes:
    modern:
      training:
        init: fan-in
        init_scale: 1
        optimizer: muon
        learning_rate: 0.008
        embedding_rate: 0.08
        matrix_rate: 0.025
        weight_decay: 0.03
        schedule: linear
        decay: 0.8
        loss_per: token

workstation:
  data: {corpus: news-commentary, max_pairs: null, selection: random, max_words: 80, source_size: 20000, target_size: 20000}
  model: {embedding: 256, hidden: 768, maxout: 256, dropout: 0.2}
  training: {steps: null, epochs: 20, validations: 10}
  experiment: {headline_seeds: 3}
  recipes:
    paper:
      training: {init: fan-in, init_scale: 1}

laptop:
  data: {corpus: multi30k, max_pairs: null, selection: random, max_words: 80, vocabulary: pieces, source_size: 3000, target_size: 2000}
  model: {embedding: 128, hidden: 256, maxout: 128}
  training: {steps: null, epochs: 5, sort_window: null, max_words: null, validations: 3, loader_workers: 0}
  experiment: {headline_seeds: 3}
  recipes:
    paper:
      training: {init: fan-in, init_scale: 1, batch_size: 32, epochs: 4, max_steps: 12000}
    modern:
      model: {dropout: 0.1}
      training: {batch_size: 128, max_steps: 6000}

demo:
  data: {corpus: synthetic, vocabulary: words, source_size: 1000, target_size: 1000}
  model: {embedding: 48, hidden: 96, maxout: 48}
  training: {epochs: 4}
  recipes:
    modern:
      model: {dropout: 0}
      training: {batch_size: 64}
