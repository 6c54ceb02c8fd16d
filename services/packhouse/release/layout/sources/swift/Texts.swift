import Foundation

public struct TextToken: Sendable {
    public let id: Int
    /// What it covers of the text, in UTF-16 units.
    public let start: Int
    public let end: Int
    /// The tokens of one word have the same number.
    public let word: Int

    public init(id: Int, start: Int, end: Int, word: Int) {
        self.id = id
        self.start = start
        self.end = end
        self.word = word
    }
}

public protocol TextTokenizer {
    /// All of the text's own tokens: no padding, and none of the special ones that go around them.
    func tokens(_ text: String) throws -> [TextToken]
}

public struct NamedEntity: Sendable {
    public let label: String
    public let score: Float
    public let range: NSRange
    public let text: String
}

struct EncodedText {
    let tokens: [TextToken]
    let firstRow: Int
    let ids: ModelTensor<Int>
    let mask: ModelTensor<Int>

    var tokenTypes: ModelTensor<Int> { ids.map { _ in 0 } }
}

/// Cuts a text that is too long, and pads it to a length that the package takes.
struct TextSettings {
    let tokenizer: TextTokenizer
    let prefix: String
    let before: [Int]
    let after: [Int]
    let padId: Int
    let lengths: Sizes

    func encode(_ text: String) throws -> EncodedText {
        let room = lengths.largest - before.count - after.count
        let tokens = try Array(tokenizer.tokens(prefix + text).prefix(room))
        let own: [Int] = tokens.map { $0.id }
        let ids = before + own + after
        guard !ids.isEmpty, let length = lengths.atLeast(ids.count) else {
            throw ModelError("the text has no tokens")
        }
        let padding = [Int](repeating: padId, count: length - ids.count)
        let mask = (0..<length).map { (index: Int) -> Int in index < ids.count ? 1 : 0 }
        return EncodedText(
            tokens: tokens,
            firstRow: before.count,
            ids: ModelTensor(ids + padding, shape: [1, length]),
            mask: ModelTensor(mask, shape: [1, length])
        )
    }
}

extension Labels {
    /// Joins neighbours that have one label. With `byWord`, a word has the label of its first token.
    func entities(_ probabilities: [Float], _ text: String, _ encoded: EncodedText, byWord: Bool) -> [NamedEntity] {
        var spans: [(label: String, scores: [Float], start: Int, end: Int)] = []
        for (index, token) in encoded.tokens.enumerated() {
            if byWord, index > 0, token.word == encoded.tokens[index - 1].word {
                spans[spans.count - 1].end = token.end
                continue
            }
            let row = (encoded.firstRow + index) * names.count
            let best = names.indices.max(by: { probabilities[row + $0] < probabilities[row + $1] }) ?? 0
            let begins = names[best].hasPrefix("B-")
            let label = begins || names[best].hasPrefix("I-") ? String(names[best].dropFirst(2)) : names[best]
            if begins || spans.last?.label != label {
                spans.append((label: label, scores: [], start: token.start, end: token.end))
            }
            spans[spans.count - 1].scores.append(probabilities[row + best])
            spans[spans.count - 1].end = token.end
        }
        return spans.filter { $0.label != "O" }.map { span -> NamedEntity in
            let range = NSRange(location: span.start, length: span.end - span.start)
            let score = span.scores.reduce(0, +) / Float(span.scores.count)
            return NamedEntity(label: span.label, score: score, range: range, text: (text as NSString).substring(with: range))
        }
    }
}
