"""The names of the results at the top of an output, and how they depend on each other."""

from unidist.labelspace import space
from unidist.labelspace.formats import embeddings, tables
from unidist.models import CONFIG, MODEL, WEIGHTS
from unidist.report import REPORT as REPORT
from unidist.training import BEST

LABEL_SPACE = space.FILE
LABELS = tables.LABELS
MERGE_COSTS = tables.MERGE_COSTS
RELATIONS = "relations.csv"
REVIEW = "review.csv"
EMBEDDINGS = embeddings.FILE
EXPANSION = "expansion.csv"
RESOLVED_CONFIG = "resolved_config.yaml"
METRICS = "metrics.json"
CORRESPONDENCES = "correspondences.csv"
PREDICTIONS = "predictions"
LABEL_ISSUES, PROPOSED_BOXES, AUDIT = OF_AUDIT = "label_issues.csv", "proposed_boxes.csv", "audit.json"
TUNED_SPACE, TUNED_CONFIG, TUNING, TUNING_PAGE = OF_TUNING = "tuned_space.json", "tuned.yaml", "tune.json", "tune.html"
CHECKSUMS, THRESHOLDS, PREPROCESSOR = "checksums.json", "thresholds.json", "preprocessor_config.json"  # of a model
MODEL_THRESHOLDS = f"{MODEL}/{THRESHOLDS}"
SWEEP = "sweep.json"
METRIC_CONFIG = "metric/metric.json"

OF_LABEL_SPACE = (LABELS, MERGE_COSTS, RELATIONS, REVIEW, EMBEDDINGS, EXPANSION, RESOLVED_CONFIG, LABEL_SPACE)
_BESIDE_CONFIG = {
    folder: tuple(f"{folder}/{name}" for name in (WEIGHTS, LABEL_SPACE, CHECKSUMS, PREPROCESSOR))
    for folder in (MODEL, BEST)
}
OF_MODEL = tuple(name for folder, names in _BESIDE_CONFIG.items() for name in (*names, f"{folder}/{CONFIG}"))
OF_METRIC = ("metric/metric.npz", "metric/backbone.safetensors")  # whose checksums its config has
OF_EVALUATION = (MODEL_THRESHOLDS, CORRESPONDENCES, METRICS)

# What is withdrawn when a result changes. A model took long to train, so it stays, and is reported as stale.
OUTDATES = {
    LABEL_SPACE: (PROPOSED_BOXES, AUDIT, REPORT),
    f"{MODEL}/{WEIGHTS}": (*OF_EVALUATION, PROPOSED_BOXES, AUDIT, REPORT),
    METRICS: (REPORT,),
}

_JSON = rb'\{\n  "format": [12],\n  "%b": '
_SEARCHED = b"shrinkage|scale|steps|trace|c1|ratio|eta|k|rank"
_PLOTS = tuple(f"experiments/{name}.png" for name in ("bias", "training", "selection", "methods"))

# For outputs without a ledger: how each result begins, and the other files that it vouches for.
BEGINNINGS: dict[str, tuple[bytes, tuple[str, ...]]] = {
    LABEL_SPACE: (_JSON % b"objective", ()),
    LABELS: (rb"dataset,id,name\n", ()),
    MERGE_COSTS: (rb"members,cost,([a-z_]+,)*exhaustive\n", ()),
    RELATIONS: (rb"parent,child,parent_ap_on_child,", ()),
    REVIEW: (rb"first,second,decision,reason\n", ()),
    EMBEDDINGS: (rb"PK.{28}format\.npy", ()),
    EXPANSION: (rb"label,class_id,class,cost,own_ap,class_ap\n", ()),
    RESOLVED_CONFIG: (rb"format: 1\nroot: ", ()),
    METRICS: (_JSON % b"partitioned", ()),
    CORRESPONDENCES: (rb"dataset,label,class_id,class,how\n", ()),
    REPORT: (rb"<!doctype html>.* unidist</title>", ()),
    f"{PREDICTIONS}/*_on_*.json": (rb'\[(\]$|\{"image_id":[^ ])', ()),
    f"{MODEL}/{CONFIG}": (_JSON % b"classes", _BESIDE_CONFIG[MODEL]),
    MODEL_THRESHOLDS: (_JSON % b"weights_sha256", ()),
    f"{BEST}/{CONFIG}": (_JSON % b"classes", _BESIDE_CONFIG[BEST]),
    SWEEP: (_JSON % b"validation", ()),
    "trials.csv": (rb"method,status,steps_taken,accuracy,neighbours,identity_share(,(%b))*\n" % _SEARCHED, ()),
    METRIC_CONFIG: (_JSON % b"method", OF_METRIC),
    "experiments/experiments.json": (_JSON % b"measurements", _PLOTS),
}


def is_model_file(name: str) -> bool:
    return name in OF_MODEL
