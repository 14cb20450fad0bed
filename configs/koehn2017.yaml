# Koehn and Knowles (2017), on the model that bahdanau2015 trains at the same scale.
base: bahdanau2015
ours: [experiment.beams]

paper:
  experiment: {beams: [1, 2, 4, 8, 12, 20, 30, 50, 100, 200]}

demo:
  experiment: {beams: [1, 2, 4, 12, 50, 200]}
