"""The special token ids, which are the same in every vocabulary and count towards its size."""

PAD = 0
UNK = 1
BOS = 2
EOS = 3
SPECIAL_TOKENS = ("<pad>", "<unk>", "<s>", "</s>")
