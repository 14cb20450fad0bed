# Bahdanau, Cho and Bengio (2015). Each scale changes the one above it, and then its recipe changes that.
# `whole_paper` changes that scale alone, and not for `train` and `study`, which take the system alone.
paper_recipe_by_default: [paper]
# The paper does not state these, or chose otherwise.
ours: [data.max_words, training.epochs, decoding, experiment.patience, experiment.short_share, experiment.long_share]

paper:
  data: {corpus: wmt14, max_pairs: 12000000, selection: cross-entropy, max_words: 150, vocabulary: words, source_size: 30000, target_size: 30000}
  model: {embedding: 620, hidden: 1000, maxout: 500, alignment: 1000}
  training:
    init: orthogonal
    init_scale: 0.01
    optimizer: adadelta
    learning_rate: 1
    schedule: constant
    epochs: 5  # the starred model's, for `train`. The paper's rows take experiment.updates.
    batch_size: 80
    sort_window: 20
    loss_per: sentence
    clip_norm: 1
    validations: 30
    loader_workers: 2
  decoding: {beam: 12, alpha: 1}
  experiment: {short_words: 30, long_words: 50, updates: [846000, 471000, 600000, 288000, 667000], patience: 3}
  recipes:
    modern:
      training:
        init: fan-in
        init_scale: 1
        optimizer: adam
        learning_rate: 0.004
        embedding_rate: 0.04
        schedule: linear
        loss_per: token

workstation:
  data: {corpus: news-commentary, max_pairs: null, selection: random, max_words: 80, source_size: 20000, target_size: 20000}
  model: {embedding: 256, hidden: 512, maxout: 256, alignment: 512, dropout: 0.3}
  training: {epochs: 15, validations: 10}
  experiment: {updates: null, headline_seeds: 3}
  recipes:
    paper:
      training: {init: fan-in, init_scale: 1}
    modern:
      training: {learning_rate: 0.001, embedding_rate: 0.01}

laptop:
  data: {corpus: multi30k, max_pairs: null, selection: random, max_words: 80, vocabulary: pieces, source_size: 3000, target_size: 2000}
  model: {embedding: 128, hidden: 128, maxout: 128, alignment: 128}
  training: {epochs: 6, sort_window: null, validations: 3, loader_workers: 0}
  # The paper's limits of 30 and 50 tokens keep these shares of a Europarl sample.
  experiment: {short_words: null, long_words: null, short_share: 0.55, long_share: 0.86, updates: null, headline_seeds: 3}
  recipes:
    paper:
      training: {init: fan-in, init_scale: 1, batch_size: 32, epochs: 2, max_steps: 12000}
    modern:
      model: {dropout: 0.15}
      training: {batch_size: 64, max_steps: 12000}
  # Captions are too short for the paper's question, so its models train on joined ones. docs/length.md
  # says how the optimiser and the updates were chosen.
  whole_paper:
    data: {join: 4}
    training: {validations: 5}
    experiment: {seeds: 3, short_words: 30, long_words: 50, short_share: 1, long_share: 1, patience: null,
                 summary_factor: 2, updates: [2000, 1250, 2000, 1250, 3000]}
    recipes:
      modern:
        model: {dropout: 0}
        training: {optimizer: muon, learning_rate: 0.008, embedding_rate: 0.08, matrix_rate: 0.025, weight_decay: 0.03, decay: 0.8}

demo:
  data: {corpus: synthetic, vocabulary: words, source_size: 1000, target_size: 1000}
  model: {embedding: 48, hidden: 64, maxout: 48, alignment: 48}
  training: {epochs: 4}
  recipes:
    modern:
      model: {dropout: 0}
