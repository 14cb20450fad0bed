# The reverse-copy study. Its source states no recipe, so both recipes are this one, the same for every arm.
# The study is small, so laptop scale is its full size.
paper_recipe_by_default: [paper, workstation, laptop, demo]
ours: [model.embedding, training, experiment]

paper:
  data: {length: 24}
  model: {embedding: 32, hidden: 64}
  training:
    init: pytorch
    optimizer: adam
    learning_rate: 0.003
    schedule: linear
    decay: 0.3
    steps: 2000
    batch_size: 64
    validations: 4
    sampling_final: 0.5
  decoding: {beam: 3}
  experiment: {seeds: 3, lengths: [4, 8, 12, 16], widths: [128, 256]}

demo:
  data: {length: 12}
  training: {steps: 400}
  experiment: {seeds: 1, headline_seeds: 3, lengths: [4, 8], widths: [128]}
