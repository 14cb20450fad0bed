# Direction by optimiser. SGD and Muon are sutskever2014's two recipes, and share its models.
base: sutskever2014

paper:
  experiment: {seeds: 3}

laptop:
  whole_paper:
    data: {corpus: multi30k}
