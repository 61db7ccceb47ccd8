"""Classify a metric or a saved value by its name: a result, a timing or a fact about the machine, or neither.

A name excuses a value from the comparison only if it can mean nothing else. `train_runtime` is a timing, whereas
`ms_ssim` and `survival_time` are compared.
"""

import functools
import re

A_TIMING, A_MACHINE_FACT = "a timing", "a fact about the machine or the run"

WORD = re.compile(r"[A-Z]+(?![a-z])[0-9]*|[A-Z]?[a-z]+[0-9]*|[0-9]+|[^\W\d_]+")
RESULT = re.compile(
    r"loss(es)?|acc(uracy)?\d*|top\d+|f1|fscore|fbeta|precision|recall|sensitivity|specificity|auc|auroc|auprc|mcc|"
    r"r?mse|mae|mape|r2|err(or)?|nll|elbo|crossentropy|perplexity|ppl|bpc|bpb|(sacre)?bleu\d*|rouge\d*|meteor|wer|cer|"
    r"m?iou|dice|m?ap\d+|ndcg\d*|mrr|psnr|ssim|lpips|fid|pearsonr?|spearmanr?|correlation|scores?|"
    r"rew(ards?)?|returns?|nmi|ari|kappa|silhouette|jaccard|chrf|cider|pesq|stoi|eer|ece|brier|smape|mase|crps"
)
AT_K = re.compile(r"[^\W\d]@\d")  # as in HR@10 and pass@1
PREDICTION = re.compile(r"pred(s|icted|ictions?)?|prob(s|as?|abilit(y|ies))?|logits?|forecasts?|submission|generations")
# With one of these, "loss" or "precision" names an option.
SETTING = re.compile(r"config|cfg|args|hp|h?params|hyper\w*|scale|weight|coef\w*|threshold|patience|mixed|count")
# With one of these, a time is what the model predicts, or the name of a layer.
MODELLED = re.compile(r"pred(s|icted|ictions?)?|forecasts?|actual|targets?|labels?|weights?|bias|embed\w*|running")

# The patterns below are searched in a name's words, joined by spaces.
# Trainers put these after the name of a task or a data set, whatever that is.
TIMING_SUFFIX = re.compile(r"(\bruntime|\bper (s|sec|second)|^(mean |std )?score time)$")
# These excuse a name unless it also has a word for a result.
UNAMBIGUOUS = {
    A_TIMING: re.compile(
        r"\b(runtimes?|elapsed|time ?stamps?|datetime|unix ?time|wall ?(time|clock)|wct|timers?|timings?|"
        r"per (s|sec|second)|(step|epoch|batch|iter|data|train|training|eval) ?(times?|durations?)|time metrics|"
        r"[fs]ps|[mh]fu|tflops)\b"
    ),
    A_MACHINE_FACT: re.compile(
        r"\b(hostname|p?pid|(process|thread) id|uuid|vram|rss|([cg]pu|cuda) (mem|memory)|mem ([cg]pu|cuda)|"
        r"git (commit|hash|sha|branch)|device stats monitor)\b"
    ),
}
# These excuse a name only if all its other words are in CONTEXT.
AMBIGUOUS = {
    A_TIMING: re.compile(
        r"\b(times?|(milli|micro|nano)?sec(ond)?s?|[mun]s|minutes|hours|dur(ations?)?|took|eta|latency|latencies|"
        r"throughput|date|clock|[itw]ps|(created|started|finished|saved|updated) at|"
        r"(it|iters?|steps?|samples|tokens|tok|img|imgs|images|batches|examples) s|"
        r"(train|training|eval|val|inference|collect) speed)\b"
    ),
    A_MACHINE_FACT: re.compile(
        r"\b([kmg]i?b|[cg]pu\d*|host|port|node ip|(run|job|trial) (id|name)|(max|peak|free) (mem|memory)|"
        r"(mem|memory) (alloc|allocated|reserved|usage|used|peak|active)|(train|val|test) memory)\b"
    ),
}
CONTEXT = re.compile(
    r"\d+|p\d\d|train|training|eval|evaluation|val|valid|validation|validate|test|predict|inference|fit|setup|init|"
    r"(epoch|step|iter|iteration|sample|token|image|example|rank|run|job)s?|batch|data|loader|dataloader|load|loading|"
    r"forward|backward|fwd|bwd|optim|optimizer|update|save|checkpoint|compile|model|preparation|preprocess|postprocess|"
    r"total|avg|average|mean|median|std|min|max|peak|last|current|cumulative|per|in|of|since|this|start|end|begin|"
    r"taken|spent|left|remaining|wall|real|process|perf|stats|system|log|charts?|speed|dt|s|mem|memory|ram|cuda|alloc|"
    r"allocated|reserved|free|used|usage|util|utilization|percent|percentage|vm|swap|power|temp|temperature|active|"
    r"cached|bytes|worker|exec|execution|compute|computation|infer|refit|learn|learning|collect|collection|restore|"
    r"estimate|history|meter"
)


def words_in(name: str) -> list[str]:
    """Split a name into lowercase words, at punctuation and at changes of case."""
    return [word.lower() for word in WORD.findall(name)]


def _has_word(words: list[str], kind: re.Pattern[str]) -> bool:
    return any(kind.fullmatch(word) for word in words)


@functools.lru_cache(4096)
def why_no_result(name: str) -> str | None:
    """Return A_TIMING or A_MACHINE_FACT if the name can mean nothing else, and otherwise None.

    In a dotted name, such as `results.time.3`, the keys that only lead to the timing do not matter.
    """
    keys = name.split(".")
    kinds = (_kind_of(words_in(keys[at]), words_in(" ".join(keys[at + 1 :]))) for at in reversed(range(len(keys))))
    return next(filter(None, kinds), None)


def _kind_of(key: list[str], below: list[str]) -> str | None:
    """Classify the words of one key together with those of the keys below it."""
    words = key + below
    text, own = " ".join(words), " ".join(key)
    if _has_word(words, MODELLED):
        return None
    if TIMING_SUFFIX.search(text) and not RESULT.fullmatch(text.partition(" per ")[0].rpartition(" ")[2]):
        return A_TIMING
    if _has_word(words, RESULT):
        return None
    for kind, pattern in UNAMBIGUOUS.items():
        # All that `layer_timings` holds is timings, whereas `runtime_info` or `timestamp_encoder` can hold anything.
        ends = [match.end() for match in pattern.finditer(text) if match.start() < len(own)]
        if ends and (_is_context(own[ends[-1] :].split()) or _is_context(below)):
            return kind
    kinds = [kind for kind, pattern in AMBIGUOUS.items() if pattern.search(text)]
    for pattern in AMBIGUOUS.values():
        text = pattern.sub("", text)
    return kinds[0] if kinds and _is_context(text.split()) else None


def _is_context(words: list[str]) -> bool:
    return all(map(CONTEXT.fullmatch, words))


def is_result(name: str) -> bool:
    """Return whether a name looks like a measure of the model's quality, such as a loss or an accuracy."""
    words = words_in(name)
    is_named = _has_word(words, RESULT) or "mAP" in name or "exact" in words or AT_K.search(name)
    if _has_word(words, SETTING) or not is_named:
        return False
    # In `loss_time` and `bleu_speed`, the result only says what was timed.
    after = " ".join(words[max((n + 1 for n, word in enumerate(words) if RESULT.fullmatch(word)), default=0) :])
    return after != "speed" and why_no_result(after) is None


def is_prediction(name: str) -> bool:
    """Return whether a column or a file is named like a model's predictions."""
    words = words_in(name)
    return _has_word(words, PREDICTION) and not any(map(why_no_result, words))


def loosely(name: str) -> str:
    """Normalise a name, so that "Val Loss", "val_loss" and "val/loss" become equal."""
    return re.sub(r"[\s_/-]+", "_", name.strip().casefold())
