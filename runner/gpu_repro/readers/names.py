"""What a name says about a number that nobody declared: a result, a fact about the machine, or neither."""

import re

WORD = re.compile(r"[A-Z]+(?![a-z])[0-9]*|[A-Z]?[a-z]+[0-9]*|[0-9]+|[^\W\d_]+")
RESULT = re.compile(
    r"loss(es)?|acc(uracy)?\d*|top\d+|f1|fscore|fbeta|precision|recall|sensitivity|specificity|auc|auroc|auprc|mcc|"
    r"r?mse|mae|mape|r2|err(or)?|nll|elbo|crossentropy|perplexity|ppl|bpc|bpb|(sacre)?bleu\d*|rouge\d*|meteor|wer|cer|"
    r"m?iou|dice|m?ap\d+|ndcg\d*|mrr|psnr|ssim|fid|pearsonr?|spearmanr?|correlation|reward|score"
)
# These change from run to run whatever the script computes.
VOLATILE = re.compile(
    r"\w*times?|tim(er|ers|ing|ings|estamps?)|(milli|micro|nano)?sec(ond)?s?|[mun]?s|minutes?|hours?|dt|ts|eta|date|"
    r"duration|elapsed|took|latency|wall\w*|clock|start(ed)?|finished|created|speed|throughput|[fswti]ps|[mh]fu|"
    r"t?flops?|perf|profil\w+|mem|memory|v?ram|rss|[kmg]i?b|bytes|alloc\w*|reserved|[cg]pu\d*|cuda\d*|disk|util\w*|"
    r"power|watts?|energy|emissions?|pid|port|host\w*|uuid|run|job|dir|path"
)
# With one of these, "loss" or "precision" names an option.
SETTING = re.compile(r"config|cfg|args|hp|h?params|hyper\w*|scale|weight|coef\w*|threshold|patience|mixed|count")


def words_in(name: str) -> list[str]:
    return [word.lower() for word in WORD.findall(name)]


def is_volatile(name: str) -> bool:
    return any(map(VOLATILE.fullmatch, words_in(name)))


def is_result(name: str) -> bool:
    words = words_in(name)
    return any(map(RESULT.fullmatch, words)) and not is_volatile(name) and not any(map(SETTING.fullmatch, words))


def loosely(name: str) -> str:
    """The same for "Val Loss", "val_loss" and "val/loss"."""
    return re.sub(r"[\s_/-]+", "_", name.strip().casefold())
