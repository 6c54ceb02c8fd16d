import Foundation

/// A tensor as a runtime takes it. `type` is a name such as float32.
public struct TensorBytes {
    public let type: String
    public let shape: [Int]
    public let data: Data

    public init(_ type: String, _ shape: [Int], _ data: Data? = nil) {
        let bits = Int(type.filter { $0.isNumber }) ?? 8
        self.type = type
        self.shape = shape
        self.data = data ?? Data(count: shape.reduce(bits / 8, *))
    }

    init(packing tensor: AnyModelTensor) throws {
        func packed<Element>(_ element: Element.Type, _ type: String) -> TensorBytes? {
            guard let typed = tensor as? ModelTensor<Element> else { return nil }
            return TensorBytes(type, typed.shape, typed.values.withUnsafeBytes { Data($0) })
        }
        let found = [
            packed(Float.self, "float32"), packed(Int64.self, "int64"), packed(Int32.self, "int32"),
            packed(Int8.self, "int8"), packed(UInt8.self, "uint8"), packed(Bool.self, "bool"),
        ]
        guard let bytes = found.compactMap({ $0 }).first else {
            throw ModelError("the runtime takes no \(Swift.type(of: tensor))")
        }
        self = bytes
    }

    func values<Element>(_ element: Element.Type) -> [Element] {
        data.withUnsafeBytes { Array($0.bindMemory(to: element)) }
    }

    func unpacked() throws -> AnyModelTensor {
        switch type {
        case "float32": return ModelTensor(values(Float.self), shape: shape)
        case "int64": return ModelTensor(values(Int64.self), shape: shape)
        case "int32": return ModelTensor(values(Int32.self), shape: shape)
        case "int8": return ModelTensor(values(Int8.self), shape: shape)
        case "uint8": return ModelTensor(values(UInt8.self), shape: shape)
        case "bool": return ModelTensor(values(Bool.self), shape: shape)
        default: throw ModelError("the package gave a tensor of \(type)")
        }
    }
}

/// Calls a method with its inputs and state by name, and copies the wanted results.
public typealias NamedCall = (_ method: String, _ inputs: [String: TensorBytes], _ wanted: [String]) throws -> [TensorBytes]

/// For runtimes that take tensors by name. It feeds each method's state back.
public final class NamedEngine: ModelEngine {
    private let call: NamedCall
    private var states: [String: [String: TensorBytes]]
    private let lock = NSLock()

    public init(states: [String: [String: TensorBytes]], call: @escaping NamedCall) {
        self.states = states
        self.call = call
    }

    public func run(_ method: String, inputs: [(String, AnyModelTensor)], outputs: [String]) throws -> [AnyModelTensor] {
        lock.lock()
        defer { lock.unlock() }
        var given = states[method] ?? [:]
        let carried = given.keys.sorted()
        for (name, tensor) in inputs {
            given[name] = try TensorBytes(packing: tensor)
        }
        let results = try call(method, given, outputs + carried.map { $0 + "_next" })
        states[method] = Dictionary(uniqueKeysWithValues: zip(carried, results.dropFirst(outputs.count)))
        return try results.prefix(outputs.count).map { try $0.unpacked() }
    }
}
