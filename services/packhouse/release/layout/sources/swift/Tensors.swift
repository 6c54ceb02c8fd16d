import Foundation

public struct ModelError: LocalizedError {
    public let errorDescription: String?

    public init(_ message: String) {
        errorDescription = message
    }
}

/// A `ModelTensor` of any element.
public protocol AnyModelTensor {
    var shape: [Int] { get }
}

/// Its values are in row-major order.
public struct ModelTensor<Element>: AnyModelTensor {
    public let values: [Element]
    public let shape: [Int]

    public init(_ values: [Element], shape: [Int]) {
        precondition(values.count == shape.reduce(1, *), "\(values.count) values don't fill the shape \(shape)")
        self.values = values
        self.shape = shape
    }

    init(given tensor: AnyModelTensor) throws {
        guard let typed = tensor as? ModelTensor<Element> else {
            throw ModelError("the package gave \(type(of: tensor)) in place of a tensor of \(Element.self)")
        }
        self = typed
    }

    public func map<Other>(_ change: (Element) -> Other) -> ModelTensor<Other> {
        ModelTensor<Other>(values.map(change), shape: shape)
    }

    func requireShape(_ name: String, _ allowed: [Sizes]) throws {
        guard shape.count == allowed.count, zip(allowed, shape).allSatisfy({ $0.0.atLeast($0.1) == $0.1 }) else {
            throw ModelError("\(name) has the shape \(shape), and the model takes \(allowed)")
        }
    }
}

/// What an axis may measure.
enum Sizes {
    /// In rising order.
    case listed([Int])
    case range(Int, Int)

    var largest: Int {
        switch self {
        case .listed(let sizes): return sizes[sizes.count - 1]
        case .range(_, let high): return high
        }
    }

    func atLeast(_ size: Int) -> Int? {
        switch self {
        case .listed(let sizes): return sizes.first(where: { $0 >= size })
        case .range(let low, let high): return size <= high ? max(size, low) : nil
        }
    }
}

/// A loaded package. `outputs` names all of them, in order.
public protocol ModelEngine {
    func run(_ method: String, inputs: [(String, AnyModelTensor)], outputs: [String]) throws -> [AnyModelTensor]
}

extension BundledModel {
    /// An NSDictionary, as Swift's own takes two spellings of an accented letter for one key.
    func json(_ path: String) throws -> NSDictionary {
        let data = try Data(contentsOf: folder.appendingPathComponent(path))
        guard let object = try JSONSerialization.jsonObject(with: data) as? NSDictionary else {
            throw ModelError("\(path) of \(name) is damaged")
        }
        return object
    }
}
