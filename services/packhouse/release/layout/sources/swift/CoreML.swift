import CoreML
import CoreVideo
import Foundation

extension BundledModel {
    /// Compiles a Core ML package on first use, which takes time: call it off the main thread.
    public func loadCoreML(configuration: MLModelConfiguration = MLModelConfiguration()) throws -> MLModel {
        let own = (configuration.copy() as? MLModelConfiguration) ?? configuration
        own.computeUnits = usable(configuration.computeUnits)
        return try MLModel(contentsOf: compiled(), configuration: own)
    }

    /// Without the processors on which this package is known to go wrong.
    private func usable(_ wanted: MLComputeUnits) -> MLComputeUnits {
        let gpu = allowsGPU && (wanted == .all || wanted == .cpuAndGPU)
        let neuralEngine = allowsNeuralEngine && wanted != .cpuOnly && wanted != .cpuAndGPU
        if gpu { return neuralEngine ? .all : .cpuAndGPU }
        if neuralEngine, #available(iOS 16.0, macOS 13.0, *) { return .cpuAndNeuralEngine }
        return .cpuOnly
    }

    /// Also deletes what earlier versions of the app compiled.
    private func compiled() throws -> URL {
        let files = FileManager.default
        // A Mac's programs share one folder of caches.
        let folder = files.urls(for: .cachesDirectory, in: .userDomainMask)[0]
            .appendingPathComponent(Bundle.main.bundleIdentifier ?? ProcessInfo.processInfo.processName)
            .appendingPathComponent(String(reflecting: BundledModel.self))
        try files.createDirectory(at: folder, withIntermediateDirectories: true)
        let current = BundledModel.all.map { $0.sha256 + ".mlmodelc" }
        for name in try files.contentsOfDirectory(atPath: folder.path) where !current.contains(name) {
            try? files.removeItem(at: folder.appendingPathComponent(name))
        }
        let kept = folder.appendingPathComponent(sha256 + ".mlmodelc")
        if !files.fileExists(atPath: kept.path) {
            let made = try MLModel.compileModel(at: url)
            do {
                try files.moveItem(at: made, to: kept)
            } catch CocoaError.fileWriteFileExists {
                try? files.removeItem(at: made)
            }
        }
        return kept
    }
}

/// A picture is given as `[1, channels, height, width]`, from 0 to 255: red first, unless `bgr`.
public final class CoreMLEngine: ModelEngine {
    private let bundled: BundledModel
    private let configuration: MLModelConfiguration
    private let hasFunctions: Bool
    private let bgr: Bool
    private let lock = NSLock()
    private var models: [String: MLModel] = [:]
    /// An MLState for each set of names, which older systems have no type for.
    private var states: [Set<String>: AnyObject] = [:]

    public init(_ bundled: BundledModel, configuration: MLModelConfiguration, hasFunctions: Bool, bgr: Bool) {
        self.bundled = bundled
        self.configuration = (configuration.copy() as? MLModelConfiguration) ?? configuration
        self.hasFunctions = hasFunctions
        self.bgr = bgr
    }

    public func run(_ method: String, inputs: [(String, AnyModelTensor)], outputs: [String]) throws -> [AnyModelTensor] {
        lock.lock()
        defer { lock.unlock() }
        let model = try load(method)
        var features: [String: Any] = [:]
        for (name, tensor) in inputs {
            features[name] = try feature(tensor, model.modelDescription.inputDescriptionsByName[name]?.type == .image)
        }
        let results = try predict(model, MLDictionaryFeatureProvider(dictionary: features))
        return try outputs.map { (name: String) -> AnyModelTensor in
            guard let array = results.featureValue(for: name)?.multiArrayValue else {
                throw ModelError("the package gave no tensor called \(name)")
            }
            return taken(array)
        }
    }

    private func load(_ method: String) throws -> MLModel {
        if let model = models[method] { return model }
        if hasFunctions, #available(iOS 18.0, macOS 15.0, *) {
            configuration.functionName = method
        }
        let model = try bundled.loadCoreML(configuration: configuration)
        models[method] = model
        return model
    }

    private func predict(_ model: MLModel, _ features: MLFeatureProvider) throws -> MLFeatureProvider {
        if #available(iOS 18.0, macOS 15.0, *), !model.modelDescription.stateDescriptionsByName.isEmpty {
            let names = Set(model.modelDescription.stateDescriptionsByName.keys)
            let state = (states[names] as? MLState) ?? model.makeState()
            states[names] = state
            return try model.prediction(from: features, using: state)
        }
        return try model.prediction(from: features)
    }

    private func feature(_ tensor: AnyModelTensor, _ isPicture: Bool) throws -> MLFeatureValue {
        if let floats = tensor as? ModelTensor<Float> {
            if isPicture { return try MLFeatureValue(pixelBuffer: pixels(floats)) }
            return MLFeatureValue(multiArray: MLMultiArray(MLShapedArray<Float>(scalars: floats.values, shape: floats.shape)))
        }
        if let doubles = tensor as? ModelTensor<Double> {
            return MLFeatureValue(multiArray: MLMultiArray(MLShapedArray<Double>(scalars: doubles.values, shape: doubles.shape)))
        }
        let integers = try ModelTensor<Int32>(given: tensor)
        return MLFeatureValue(multiArray: MLMultiArray(MLShapedArray<Int32>(scalars: integers.values, shape: integers.shape)))
    }

    /// Through MLShapedArray, as the rows of an output may have gaps between them.
    private func taken(_ array: MLMultiArray) -> AnyModelTensor {
        let shape = array.shape.map { $0.intValue }
        switch array.dataType {
        case .int32: return ModelTensor(MLShapedArray<Int32>(array).scalars, shape: shape)
        case .double: return ModelTensor(MLShapedArray<Double>(array).scalars, shape: shape)
        default: return ModelTensor(MLShapedArray<Float>(converting: array).scalars, shape: shape)
        }
    }

    private func pixels(_ tensor: ModelTensor<Float>) throws -> CVPixelBuffer {
        let (channels, height, width) = (tensor.shape[1], tensor.shape[2], tensor.shape[3])
        let format = channels == 1 ? kCVPixelFormatType_OneComponent8 : kCVPixelFormatType_32BGRA
        var made: CVPixelBuffer?
        CVPixelBufferCreate(nil, width, height, format, nil, &made)
        guard let buffer = made else { throw ModelError("there is no memory for the picture") }
        CVPixelBufferLockBaseAddress(buffer, [])
        defer { CVPixelBufferUnlockBaseAddress(buffer, []) }
        guard let base = CVPixelBufferGetBaseAddress(buffer) else { throw ModelError("there is no memory for the picture") }
        let rowBytes = CVPixelBufferGetBytesPerRow(buffer)
        let bytes = base.initializeMemory(as: UInt8.self, repeating: 255, count: rowBytes * height)
        for (index, value) in tensor.values.enumerated() {
            let (channel, place) = index.quotientAndRemainder(dividingBy: width * height)
            let (y, x) = place.quotientAndRemainder(dividingBy: width)
            let colour: Int = bgr ? channel : 2 - channel
            let column: Int = channels == 1 ? x : 4 * x + colour
            bytes[y * rowBytes + column] = value > 0 ? UInt8(min(value.rounded(), 255)) : 0
        }
        return buffer
    }
}
