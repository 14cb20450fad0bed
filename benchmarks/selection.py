"""Whether cross-entropy selection beats a random draw: python -m benchmarks.selection FOLDER PAIRS

Each choice of pairs trains a bigram model of the target side. Both have the same vocabulary, and are judged
on the test set, which neither choice has seen.
"""

import math
import sys
from collections import Counter, defaultdict

from datamodules.corpora import CorpusOptions, open_corpus
from datamodules.corpora.relevance import BigramModel, split_words
from datamodules.corpora.select import Selection


def main(folder: str, pairs: int) -> None:
    source = open_corpus([folder])
    texts: dict[tuple[str, str], list[str]] = defaultdict(list)
    for how in ("random", "cross-entropy"):
        for chosen in Selection(source, CorpusOptions(max_words=80, max_pairs=pairs, selection=how)):
            texts[how, chosen.split] += (line.split("\t")[1] for line in chosen.lines)
    counts = {
        how: Counter(word for text in lines for word in split_words(text))
        for (how, split), lines in texts.items()
        if split == "train"
    }
    vocabulary = frozenset().union(*counts.values())
    for name, seen in counts.items():
        model = BigramModel(texts[name, "train"], vocabulary)
        test = [model.words(text) for text in texts[name, "test"]]
        tokens = sum(len(words) - 1 for words in test)
        perplexity = math.exp(sum(model.cross_entropy(words) * (len(words) - 1) for words in test) / tokens)
        unseen = sum(word not in seen for words in test for word in words[1:-1]) / tokens
        print(f"{name}: {seen.total():,} tokens, test perplexity {perplexity:.1f}, unseen {unseen:.2%}")


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]))
