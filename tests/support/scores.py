from reproductions.scoring.bleu import score_with_statistics


def score_translations(*arguments, **options):
    return score_with_statistics(*arguments, **options)[0]
