"""Classify an undeclared metric by its name: a result, a timing or a fact about the machine, or neither."""

import re

WORD = re.compile(r"[A-Z]+(?![a-z])[0-9]*|[A-Z]?[a-z]+[0-9]*|[0-9]+|[^\W\d_]+")
RESULT = re.compile(
    r"loss(es)?|acc(uracy)?\d*|top\d+|f1|fscore|fbeta|precision|recall|sensitivity|specificity|auc|auroc|auprc|mcc|"
    r"r?mse|mae|mape|r2|err(or)?|nll|elbo|crossentropy|perplexity|ppl|bpc|bpb|(sacre)?bleu\d*|rouge\d*|meteor|wer|cer|"
    r"m?iou|dice|m?ap\d+|ndcg\d*|mrr|psnr|ssim|fid|pearsonr?|spearmanr?|correlation|reward|score"
)
# These change from run to run whatever the script computes.
TIMING = re.compile(
    r"\w*times?|tim(er|ers|ing|ings|estamps?)|(milli|micro|nano)?sec(ond)?s?|[mun]s|elapsed|took|latency|throughput|"
    r"[fswti]ps|[mh]fu|t?flops?"
)
# So do these, unless they are what the model is about.
PHYSICAL = re.compile(r"power|watts?|energy|emissions?|speed|duration|start")
# Facts about the machine or the run, and units that are less sure to mean a timing.
MACHINE = re.compile(
    r"s|minutes?|hours?|dt|ts|eta|date|wall\w*|clock|started|finished|created|perf|profil\w+|mem|memory|v?ram|rss|"
    r"[kmg]i?b|bytes|alloc\w*|reserved|[cg]pu\d*|cuda\d*|disk|util\w*|pid|port|host\w*|uuid|run|job|dir|path"
)
# With one of these, a time or a physical quantity is what the model predicts.
MODELLED = re.compile(r"predicted|forecast|actual")
# With one of these, "loss" or "precision" names an option.
SETTING = re.compile(r"config|cfg|args|hp|h?params|hyper\w*|scale|weight|coef\w*|threshold|patience|mixed|count")


def words_in(name: str) -> list[str]:
    """Split a name into lowercase words, at punctuation and at changes of case."""
    return [word.lower() for word in WORD.findall(name)]


def _has_word(words: list[str], kind: re.Pattern[str]) -> bool:
    return any(kind.fullmatch(word) for word in words)


def is_timing(name: str) -> bool:
    """Return whether a name looks like a duration or a throughput. This is narrower than `is_volatile`."""
    words = words_in(name)
    return _has_word(words, TIMING) and not _has_word(words, MODELLED)


def is_volatile(name: str) -> bool:
    """Return whether a name looks like something that changes from run to run whatever the script computes."""
    words = words_in(name)
    if _has_word(words, TIMING) or _has_word(words, MACHINE):
        return True
    is_score = _has_word(words, RESULT) and words[-1] not in ("duration", "speed")  # energy_mae, but not bleu_speed
    return _has_word(words, PHYSICAL) and not is_score and not _has_word(words, MODELLED)


def is_result(name: str) -> bool:
    """Return whether a name looks like a measure of the model's quality, such as a loss or an accuracy."""
    words = words_in(name)
    return _has_word(words, RESULT) and not is_volatile(name) and not _has_word(words, SETTING)


def loosely(name: str) -> str:
    """Normalise a name, so that "Val Loss", "val_loss" and "val/loss" become equal."""
    return re.sub(r"[\s_/-]+", "_", name.strip().casefold())
