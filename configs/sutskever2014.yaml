# Sutskever, Vinyals and Le (2014). Each scale changes the one above it, and then its recipe changes that.
paper_recipe_by_default: [paper, workstation, laptop, demo]
# The paper does not state these, or chose otherwise.
ours: [data.max_words, model.dropout, training.sort_window]
# Shortens the demo that runs where the corpus cannot be had.
fallback: [training.steps=800]

paper:
  data: {corpus: wmt14, max_pairs: 12000000, selection: cross-entropy, max_words: 150, vocabulary: words, source_size: 160000, target_size: 80000}
  model: {embedding: 1000, hidden: 1000, layers: 4}
  training:
    init: uniform
    init_scale: 0.08
    optimizer: sgd
    learning_rate: 0.7
    schedule: halving
    first_halving: 5
    halving_interval: 0.5
    epochs: 7.5
    batch_size: 128
    loss_per: sentence
    clip_norm: 5
    validations: 30
    loader_workers: 2
  decoding: {beam: 12}
  experiment: {seeds: 5}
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
        clip_norm: 1

workstation:
  data: {corpus: news-commentary, max_pairs: null, selection: random, max_words: 80, source_size: 20000, target_size: 20000}
  model: {embedding: 512, hidden: 512, dropout: 0.2}
  training: {epochs: 20, validations: 10}
  decoding: {alpha: 1}
  experiment: {headline_seeds: 3}
  recipes:
    paper:
      training: {init: deep-lstm, init_scale: 1, first_halving: 14, halving_interval: 1}

laptop:
  data: {corpus: multi30k, max_pairs: null, selection: random, max_words: 80, vocabulary: pieces, source_size: 3000, target_size: 2000}
  model: {embedding: 128, hidden: 128}
  training: {validations: 3, loader_workers: 0}
  decoding: {alpha: 1}
  experiment: {headline_seeds: 3}
  recipes:
    paper:
      training: {init: deep-lstm, init_scale: 1, batch_size: 64, max_steps: 12000}
    modern:
      training: {epochs: 8, max_steps: 6000}
  # The paper's own command trains on Tatoeba. `train`, `study` and a user's data keep the settings above.
  whole_paper:
    data: {corpus: tatoeba}
  corpora:
    tatoeba:
      data: {source_size: 2000, target_size: 2000}
      decoding: {alpha: 0}
      recipes:
        paper:
          training: {batch_size: 32, max_steps: 12000}

demo:
  data: {corpus: synthetic, vocabulary: words, source_size: 1000, target_size: 1000}
  model: {embedding: 64, hidden: 64}
  recipes:
    modern:
      training: {epochs: 7, batch_size: 64}
