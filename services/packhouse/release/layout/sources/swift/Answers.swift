import CoreGraphics
import Foundation

public struct Classification: Sendable {
    public let label: String
    public let score: Float
}

public struct Detection: Sendable {
    public let label: String
    public let score: Float
    /// In the picture's pixels, from its top left corner.
    public let box: CGRect
}

struct Labels {
    let names: [String]

    init(_ model: BundledModel) throws {
        guard let names = try model.json("assets/task.json")["labels"] as? [String] else {
            throw ModelError("\(model.name) has no labels")
        }
        self.names = names
    }

    func ranked(_ probabilities: [Float]) -> [Classification] {
        let found = zip(names, probabilities).map { Classification(label: $0.0, score: $0.1) }
        return found.sorted(by: { $0.score > $1.score })
    }

    func detections(boxes: [Float], scores: [Float], classes: [Int], count: Int, width: Int, height: Int) -> [Detection] {
        let sides = [Double(width), Double(height)]
        return (0..<count).map { (row: Int) -> Detection in
            let edges = (0..<4).map { (edge: Int) -> Double in Double(boxes[4 * row + edge]) * sides[edge % 2] }
            let box = CGRect(x: edges[0], y: edges[1], width: edges[2] - edges[0], height: edges[3] - edges[1])
            return Detection(label: names[classes[row]], score: scores[row], box: box)
        }
    }
}
