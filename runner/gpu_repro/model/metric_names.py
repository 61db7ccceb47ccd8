"""What a name says about a number that nobody declared: a result, a fact about the machine, or neither."""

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
MACHINE = re.compile(
    r"s|minutes?|hours?|dt|ts|eta|date|wall\w*|clock|started|finished|created|perf|profil\w+|mem|memory|v?ram|rss|"
    r"[kmg]i?b|bytes|alloc\w*|reserved|[cg]pu\d*|cuda\d*|disk|util\w*|pid|port|host\w*|uuid|run|job|dir|path"
)
MODELLED = re.compile(r"predicted|forecast|actual")
# With one of these, "loss" or "precision" names an option.
SETTING = re.compile(r"config|cfg|args|hp|h?params|hyper\w*|scale|weight|coef\w*|threshold|patience|mixed|count")


def words_in(name: str) -> list[str]:
    return [word.lower() for word in WORD.findall(name)]


def is_timing(name: str) -> bool:
    """Beyond doubt."""
    words = words_in(name)
    return any(map(TIMING.fullmatch, words)) and not any(map(MODELLED.fullmatch, words))


def is_volatile(name: str) -> bool:
    words = words_in(name)
    is_scored = any(map(RESULT.fullmatch, words)) and words[-1] not in ("duration", "speed")
    kinds = (TIMING, MACHINE) if is_scored or any(map(MODELLED.fullmatch, words)) else (TIMING, MACHINE, PHYSICAL)
    return any(kind.fullmatch(word) for kind in kinds for word in words)


def is_result(name: str) -> bool:
    words = words_in(name)
    return any(map(RESULT.fullmatch, words)) and not is_volatile(name) and not any(map(SETTING.fullmatch, words))


def loosely(name: str) -> str:
    """The same for "Val Loss", "val_loss" and "val/loss"."""
    return re.sub(r"[\s_/-]+", "_", name.strip().casefold())
