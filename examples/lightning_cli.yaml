# For lightning_cli.py. Any value can be changed by a flag, such as --model.hidden 256.
seed_everything: 1
model:
  class_path: lightning_modules.Bahdanau  # or Sutskever, Cho, ShowAndTell
  init_args:
    embedding: 128
    hidden: 128
    beam: 5
data:
  # For your own text: --data datamodules.TranslationDataModule --data.files pairs.tsv
  # For captions: --data datamodules.COCODataModule --data.images 2000 --data.cnn lightning_modules.Cnn
  class_path: datamodules.Multi30kDataModule
  init_args:
    batch_size: 64
trainer:
  max_epochs: 5
