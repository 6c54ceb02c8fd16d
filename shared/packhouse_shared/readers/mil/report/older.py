"""Describes the kinds of Core ML model that came before ML Programs. Numbers are fields of Model.proto."""

from collections import Counter
from dataclasses import dataclass, field

from packhouse_shared.readers.flatbuffer import DamagedError
from packhouse_shared.readers.mil.program import MAX_NESTING
from packhouse_shared.readers.mil.wire import Message

_KINDS = {
    200: "pipelineClassifier", 201: "pipelineRegressor", 202: "pipeline", 300: "glmRegressor",
    301: "supportVectorRegressor", 302: "treeEnsembleRegressor", 303: "neuralNetworkRegressor",
    304: "bayesianProbitRegressor", 400: "glmClassifier", 401: "supportVectorClassifier",
    402: "treeEnsembleClassifier", 403: "neuralNetworkClassifier", 404: "kNearestNeighborsClassifier",
    500: "neuralNetwork", 501: "itemSimilarityRecommender", 502: "mlProgram", 555: "customModel",
    556: "linkedModel", 560: "classConfidenceThresholding", 600: "oneHotEncoder", 601: "imputer",
    602: "featureVectorizer", 603: "dictVectorizer", 604: "scaler", 606: "categoricalMapping",
    607: "normalizer", 609: "arrayFeatureExtractor", 610: "nonMaximumSuppression", 900: "identity",
    2000: "textClassifier", 2001: "wordTagger", 2002: "visionFeaturePrint",
    2003: "soundAnalysisPreprocessing", 2004: "gazetteer", 2005: "wordEmbedding", 2006: "audioFeaturePrint",
    3000: "serializedModel",
}  # fmt: skip
# The common layers. A rarer one is shown by its field number.
_LAYERS = {
    100: "convolution", 120: "pooling", 130: "activation", 140: "innerProduct", 150: "embedding",
    160: "batchnorm", 165: "mvn", 170: "l2normalize", 175: "softmax", 180: "lrn", 190: "crop", 200: "padding",
    210: "upsample", 211: "resizeBilinear", 220: "unary", 230: "add", 231: "multiply", 240: "average",
    245: "scale", 250: "bias", 260: "max", 261: "min", 270: "dot", 280: "reduce", 290: "loadConstant",
    300: "reshape", 301: "flatten", 310: "permute", 320: "concat", 330: "split", 345: "reorganizeData",
    350: "slice", 400: "simpleRecurrent", 410: "gru", 420: "uniDirectionalLSTM", 430: "biDirectionalLSTM",
    500: "custom", 600: "copy", 605: "branch", 615: "loop", 660: "clip", 760: "tanh", 790: "erf", 795: "gelu",
    880: "addBroadcastable", 885: "powBroadcastable", 890: "divideBroadcastable",
    900: "multiplyBroadcastable", 905: "subtractBroadcastable", 920: "tile", 925: "stack", 930: "gather",
    950: "softmaxND", 975: "splitND", 980: "concatND", 985: "transpose", 995: "sliceStatic",
    1040: "embeddingND", 1045: "batchedMatmul", 1065: "getShape", 1070: "loadConstantND", 1120: "squeeze",
    1125: "expandDims", 1130: "flattenTo2D", 1140: "reshapeStatic", 1150: "rankPreservingReshape",
    1155: "constantPad", 1260: "reduceMax", 1270: "reduceSum", 1280: "reduceMean", 1330: "whereBroadcastable",
    1350: "layerNormalization", 1471: "convolution3d",
}  # fmt: skip


@dataclass
class Contents:
    # Layers, or for a pipeline the kinds of its models.
    operators: Counter[str] = field(default_factory=Counter)
    # All parameters as they are encoded, as these kinds keep weights and settings together.
    parameter_bytes: int = 0


def kind_of(specification: Message) -> tuple[int, str]:
    number = next((number for number in specification.fields if number >= 200), 0)
    return number, _KINDS.get(number, "unknown")


def add_contents(specification: Message, contents: Contents, depth: int = 0) -> None:
    if depth > MAX_NESTING:
        raise DamagedError(f"pipelines are nested over {MAX_NESTING} deep")
    number, kind = kind_of(specification)
    body = specification.message(number)
    if kind.startswith("pipeline"):
        for model in (body if kind == "pipeline" else body.message(1)).messages(1):
            add_contents(model, contents, depth + 1)
    elif kind.startswith("neuralNetwork"):
        for layer in body.messages(1):
            number = next((number for number in layer.fields if number >= 100), 0)
            contents.operators[_LAYERS.get(number, f"layer{number}")] += 1
            contents.parameter_bytes += len(layer.raw(number))
    else:
        contents.operators[kind] += 1
        contents.parameter_bytes += len(body.data)
