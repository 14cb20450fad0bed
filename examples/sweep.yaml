# A Weights & Biases sweep over one model's settings. docs/wandb.md explains it.
program: reproduce.py
command:
  - ${env}
  - ${interpreter}
  - ${program}
  - train
  - bahdanau
  - --scale=laptop
  - --set
  - ${args_no_hyphens} # the agent puts KEY=VALUE here, once for each parameter
method: bayes
metric:
  name: valid/perplexity
  goal: minimize
parameters: # any setting of docs/settings.md
  training.learning_rate:
    values: [0.001, 0.002, 0.004, 0.008]
  model.dropout:
    values: [0.0, 0.1, 0.3]
  model.hidden:
    values: [128, 256]
