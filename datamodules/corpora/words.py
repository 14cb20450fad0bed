# SHIM
from datamodules.text.tokenizers import count_words as count_words
from datamodules.text.tokenizers import plain_word_counts as plain_word_counts
from datamodules.text.tokenizers import plain_words as plain_words
