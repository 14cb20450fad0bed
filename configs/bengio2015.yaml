# Bengio, Vinyals, Jaitly and Shazeer (2015), on the captioner of vinyals2015 at the same scale.
base: vinyals2015
ours: [data, model.dropout, training, decoding, experiment]  # the paper does not state these

paper:
  decoding: {beam: 3}
  experiment: {seeds: 1}

workstation:
  experiment: {seeds: 1}

laptop:
  experiment: {seeds: 2}

demo:
  experiment: {seeds: 1}
