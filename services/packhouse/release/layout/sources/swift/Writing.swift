import Foundation

public protocol TextCodec {
    /// With the special tokens that go around a text.
    func encode(_ text: String) throws -> [Int]

    /// Without any special tokens.
    func decode(_ tokens: [Int]) throws -> String
}

private func likeliest(_ scores: ModelTensor<Float>, _ row: Int) -> Int {
    let width = scores.shape[scores.shape.count - 1]
    let first = row * width
    return (0..<width).max(by: { scores.values[first + $0] < scores.values[first + $1] }) ?? 0
}

/// `next` is given a token and its position, and gives the scores of the one after it.
func greedy(
    start: Int, stops: [Int], most: Int, next: (ModelTensor<Int>, ModelTensor<Int>) throws -> ModelTensor<Float>
) rethrows -> [Int] {
    var tokens = [start]
    for position in 0..<max(most, 0) {
        let scores = try next(ModelTensor([tokens[position]], shape: [1, 1]), ModelTensor([position], shape: [1]))
        let token = likeliest(scores, 0)
        if stops.contains(token) { break }
        tokens.append(token)
    }
    return Array(tokens.dropFirst())
}

/// Cuts a recording that is too long for one call at the quietest moment near each window's end.
func transcript(
    _ samples: [Float], rate: Int, fewest: Int, most: Int, words: (ModelTensor<Float>) throws -> String
) rethrows -> String {
    let pause = rate / 5
    var texts: [String] = []
    var done = 0
    while samples.count - done > most {
        let first = done + max(most - 5 * rate, most / 2)
        let starts = Array(stride(from: first, through: done + most - pause, by: pause / 4))
        let energies = starts.map { (start: Int) -> Float in
            samples[start..<(start + pause)].reduce(0, { (sum: Float, value: Float) -> Float in sum + value * value })
        }
        let quietest = energies.indices.min(by: { energies[$0] < energies[$1] }) ?? 0
        let cut = starts[quietest] + pause / 2
        try texts.append(words(ModelTensor(Array(samples[done..<cut]), shape: [cut - done])))
        done = cut
    }
    var rest = Array(samples[done...])
    rest += [Float](repeating: 0, count: max(fewest - rest.count, 0))
    try texts.append(words(ModelTensor(rest, shape: [rest.count])))
    return texts.joined(separator: " ").split(whereSeparator: { $0.isWhitespace }).joined(separator: " ")
}

/// Of a model that scores each frame.
struct Symbols {
    private let symbols: [String]

    init(_ model: BundledModel) throws {
        let sound = try model.json("assets/task.json")["sound"] as? NSDictionary
        guard let symbols = sound?["symbols"] as? [String] else {
            throw ModelError("\(model.name) has no symbols")
        }
        self.symbols = symbols
    }

    func decode(_ scores: ModelTensor<Float>) throws -> String {
        let frames = (0..<scores.shape[1]).map { likeliest(scores, $0) }
        let changes = frames.indices.filter { (index: Int) -> Bool in index == 0 || frames[index] != frames[index - 1] }
        return changes.map { symbols[frames[$0]] }.joined()
    }
}

/// Of a vocabulary that writes each byte as a character that prints. It leaves out the special tokens.
struct ByteTokens {
    private var entries: [Int: String] = [:]
    private let unprintable: [UInt8] = Array(0...32) + Array(127...160) + [173]

    init(_ model: BundledModel) throws {
        let file = try model.json("assets/tokenizer.json")
        guard let body = file["model"] as? NSDictionary, let ids = body["vocab"] as? NSDictionary else {
            throw ModelError("the tokenizer of \(model.name) is damaged")
        }
        for (entry, id) in ids {
            entries[(id as? Int) ?? -1] = entry as? String
        }
        for token in (file["added_tokens"] as? [NSDictionary]) ?? [] {
            entries[(token["id"] as? Int) ?? -1] = nil
        }
    }

    func decode(_ tokens: [Int]) throws -> String {
        let letters = tokens.compactMap { entries[$0] }.joined().utf16
        let bytes = letters.map { (code: UInt16) -> UInt8 in code < 256 ? UInt8(code) : unprintable[Int(code) - 256] }
        return String(decoding: bytes, as: UTF8.self)
    }
}
