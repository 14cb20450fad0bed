# Bahdanau, Cho and Bengio (2015). Each scale changes the one above it.
paper:
  data: {corpus: wmt14, max_pairs: 12000000, max_words: 150, vocabulary: words, source_size: 30000, target_size: 30000}
  model: {embedding: 620, hidden: 1000, maxout: 500, alignment: 1000}
  training:
    init: orthogonal
    init_scale: 0.01
    optimizer: adadelta
    learning_rate: 1
    schedule: constant
    epochs: 5
    batch_size: 80
    sort_window: 20
    loss_per: sentence
    clip_norm: 1
    validations: 30
    loader_workers: 2
  decoding: {beam: 12, alpha: 1}
  experiment: {short_words: 30, long_words: 50}

laptop:
  data: {corpus: multi30k, max_pairs: null, max_words: 80, vocabulary: pieces, source_size: 3000, target_size: 2000}
  model: {embedding: 128, hidden: 128, maxout: 128, alignment: 128, dropout: 0.15}
  training:
    init: fan-in
    init_scale: 1
    optimizer: adam
    learning_rate: 0.004
    embedding_rate: 0.04
    schedule: linear
    epochs: 6
    max_steps: 12000
    batch_size: 64
    sort_window: null
    loss_per: token
    validations: 3
    loader_workers: 0
  # The paper's limits of 30 and 50 words keep these shares of a Europarl sample.
  experiment: {short_words: null, long_words: null, short_share: 0.65, long_share: 0.92}

demo:
  data: {corpus: synthetic, vocabulary: words, source_size: 1000, target_size: 1000}
  model: {embedding: 48, hidden: 64, maxout: 48, alignment: 48, dropout: 0}
  training: {epochs: 4}
