from packhouse.web.snippets import snippets
from packhouse_shared.interface import Feature, Method, Port
from packhouse_shared.manifest import Package, Verification


def test_swift_tensors_are_made_as_executorch_allows():
    features = [
        Feature(name="x", dtype="float16", shape=[2, 3]),
        Feature(name="temperature", dtype="float32", shape=[]),
        Feature(name="mask", dtype="bool", shape=[4]),
    ]
    ports = [Port.model_construct(name=each.name, feature=each) for each in features]
    method = Method.model_construct(name="forward", inputs=ports)
    package = Package.model_construct(format="executorch", path="a/M.pte", methods=[method])
    (swift,) = (each for each in snippets(package, frozenset()) if each.language == "Swift")
    assert [line.partition(",  //")[0].strip() for line in swift.lines[-4:-1]] == [
        "AnyTensor(data: Data(count: 12), shape: [2, 3], dataType: .half)",
        "Tensor<Float>(0)",
        "Tensor<Bool>(Array(repeating: false, count: 4), shape: [4])",
    ]


def test_core_ml_is_loaded_without_the_processors_that_are_ruled_out():
    def settings(*ruled_out):
        package = Package.model_construct(
            format="coreml",
            path="a/M.mlpackage",
            methods=[Method(name="forward", inputs=[], outputs=[])],
            verification=Verification.model_construct(ruled_out=ruled_out),
        )
        return [line for line in snippets(package, frozenset())[0].lines if "computeUnits" in line]

    assert (settings(), settings("neural_engine")) == ([], ["configuration.computeUnits = .cpuAndGPU"])
