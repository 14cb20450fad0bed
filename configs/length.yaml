# The study of length. At laptop scale its fixed summary and its attention are bahdanau2015's own models.
base: bahdanau2015
ours: [data.join, experiment.seeds]

paper:
  data: {join: 2}
  experiment: {seeds: 3, headline_seeds: 3}

laptop:
  data: {join: 4}

demo:
  data: {join: 3}
  training: {epochs: 2}
  experiment: {long_share: 1}
