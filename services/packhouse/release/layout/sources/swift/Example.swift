import CryptoKit
import Foundation
import XCTest

/// An input on its way through the source model, as its build recorded it.
struct Example: Decodable {
    struct Pixels: Decodable {
        let width: Int
        let height: Int
        let rgb: Data
    }

    struct Numbers: Decodable {
        let shape: [Int]
        let values: [Double]
    }

    struct Found: Decodable {
        let label: String
        let score: Float
        let text: String?
        let box: [Float]?
    }

    struct Answer: Decodable {
        let labels: [Found]?
        let entities: [Found]?
        let detections: [Found]?
        let embedding: [Float]?
    }

    private struct File: Decodable {
        let examples: [Example]
    }

    let text: String?
    let picture: Pixels?
    let inputs: [String: Numbers]
    let pixels_sha256: String?
    let outputs: [String: Numbers]
    let answer: Answer

    static func all(_ model: BundledModel) throws -> [Example] {
        let data = try Data(contentsOf: model.folder.appendingPathComponent("assets/task.json"))
        let examples = try JSONDecoder().decode(File.self, from: data).examples
        XCTAssertFalse(examples.isEmpty)
        return examples
    }

    func output(_ name: String) -> ModelTensor<Double> {
        ModelTensor(outputs[name]?.values ?? [], shape: outputs[name]?.shape ?? [0])
    }

    func assertInput(_ name: String, _ tensor: ModelTensor<Double>) {
        guard picture != nil else {
            XCTAssertEqual(tensor.shape, inputs[name]?.shape, name)
            XCTAssertEqual(tensor.values, inputs[name]?.values, name)
            return
        }
        let channels = tensor.shape[1]
        let area = tensor.values.count / channels
        let bytes = tensor.values.indices.map { (index: Int) -> UInt8 in
            let (place, channel) = index.quotientAndRemainder(dividingBy: channels)
            return UInt8(tensor.values[channel * area + place])
        }
        XCTAssertEqual(SHA256.hash(data: bytes).map { String(format: "%02x", $0) }.joined(), pixels_sha256)
    }
}

/// Takes the package's place.
struct Replay: ModelEngine {
    let answer: ([AnyModelTensor]) throws -> [AnyModelTensor]

    func run(_ method: String, inputs: [(String, AnyModelTensor)], outputs: [String]) throws -> [AnyModelTensor] {
        try answer(inputs.map { $0.1 })
    }
}

func assertNear(_ found: [Float], _ wanted: [Float], _ slack: Float = 1e-4) {
    XCTAssertEqual(found.count, wanted.count)
    for (first, second) in zip(found, wanted) {
        XCTAssertEqual(first, second, accuracy: slack)
    }
}
