import Foundation

/// Part of a text as a tokenizer rewrites it, with the place in the text that it came from.
private struct Piece {
    let text: String
    let start: Int
    let end: Int
}

private func joined(_ pieces: ArraySlice<Piece>, after mark: String = "") -> Piece {
    let text = pieces.map { $0.text }.joined()
    return Piece(text: mark + text, start: pieces[pieces.startIndex].start, end: pieces[pieces.endIndex - 1].end)
}

private func matches(_ pattern: NSRegularExpression, _ text: NSString) -> [NSRange] {
    pattern.matches(in: text as String, range: NSRange(location: 0, length: text.length)).map { $0.range }
}

private let space = #"\t-\r\x85\p{Z}"#

/// What `tokenizer.json` lists.
private struct Vocabulary {
    let ids: NSDictionary
    let merges: [Any]
    private let added = NSMutableDictionary()
    private let addedPattern: NSRegularExpression

    init(_ model: BundledModel) throws {
        let file = try model.json("assets/tokenizer.json")
        guard let body = file["model"] as? NSDictionary, let ids = body["vocab"] as? NSDictionary else {
            throw ModelError("the tokenizer of \(model.name) is damaged")
        }
        var patterns: [(length: Int, text: String)] = [(length: 0, text: "(?!)")]
        for token in (file["added_tokens"] as? [NSDictionary]) ?? [] {
            let content = (token["content"] as? String) ?? ""
            let lead = (token["lstrip"] as? Bool) == true ? "[\(space)]*" : ""
            patterns.append((length: content.utf16.count, text: lead + NSRegularExpression.escapedPattern(for: content)))
            added[content] = token["id"]
        }
        let longestFirst = patterns.sorted(by: { $0.length > $1.length }).map { $0.text }
        self.ids = ids
        merges = (body["merges"] as? [Any]) ?? []
        addedPattern = try NSRegularExpression(pattern: longestFirst.joined(separator: "|"))
    }

    /// `words` gives each word's entries, for a part of the text and the place where that starts.
    func tokens(_ text: String, words: (String, Int) -> [[Piece]], placed: (Piece) -> Piece) throws -> [TextToken] {
        let whole = text as NSString
        var tokens: [TextToken] = []
        var word = 0
        var done = 0
        for range in matches(addedPattern, whole) + [NSRange(location: whole.length, length: 0)] {
            let part = whole.substring(with: NSRange(location: done, length: range.location - done))
            let found: [[Piece]] = part.isEmpty ? [] : words(part, done)
            for pieces in found {
                for piece in pieces.map(placed) {
                    tokens.append(TextToken(id: try id(piece.text, ids), start: piece.start, end: piece.end, word: word))
                }
                word += 1
            }
            done = range.location + range.length
            if range.length > 0 {
                var content = whole.substring(with: range)
                if added[content] == nil { content = content.trimmingCharacters(in: .whitespacesAndNewlines) }
                let piece = placed(Piece(text: whole.substring(with: range), start: range.location, end: done))
                tokens.append(TextToken(id: try id(content, added), start: piece.start, end: piece.end, word: word))
                word += 1
            }
        }
        return tokens
    }

    private func id(_ entry: String, _ table: NSDictionary) throws -> Int {
        guard let number = table[entry] as? Int else {
            throw ModelError("the vocabulary lacks \(entry)")
        }
        return number
    }
}

/// BERT's.
struct WordPiece: TextTokenizer {
    private static let chinese: [ClosedRange<UInt32>] = [
        0x3400...0x4DBF, 0x4E00...0x9FFF, 0xF900...0xFAFF, 0x20000...0x2A6DF,
        0x2A700...0x2B81F, 0x2B920...0x2CEAF, 0x2F800...0x2FA1F,
    ]

    private let vocabulary: Vocabulary
    private let cleans: Bool
    private let splitsChinese: Bool
    private let stripsAccents: Bool
    private let lowercases: Bool
    private let unknown: String
    private let continuation: String
    private let longestWord: Int

    init(
        _ model: BundledModel, cleans: Bool, splitsChinese: Bool, stripsAccents: Bool, lowercases: Bool,
        unknown: String, continuation: String, longestWord: Int
    ) throws {
        vocabulary = try Vocabulary(model)
        self.cleans = cleans
        self.splitsChinese = splitsChinese
        self.stripsAccents = stripsAccents
        self.lowercases = lowercases
        self.unknown = unknown
        self.continuation = continuation
        self.longestWord = longestWord
    }

    func tokens(_ text: String) throws -> [TextToken] {
        try vocabulary.tokens(text, words: words, placed: { $0 })
    }

    private func words(_ part: String, _ offset: Int) -> [[Piece]] {
        var found: [[Piece]] = [[]]
        var end = offset
        for original in part.unicodeScalars {
            let start = end
            end += UTF16.width(original)
            if cleans, isDropped(original) { continue }
            let isAlone = splitsChinese && WordPiece.chinese.contains(where: { $0.contains(original.value) })
            for scalar in normalized(original) {
                let letter = Piece(text: String(scalar), start: start, end: end)
                if scalar.properties.isWhitespace {
                    found.append([])
                } else if isAlone || isPunctuation(scalar) {
                    found.append(contentsOf: [[letter], []])
                } else {
                    found[found.count - 1].append(letter)
                }
            }
        }
        return found.filter { !$0.isEmpty }.map { (word: [Piece]) -> [Piece] in
            split(word) ?? [Piece(text: unknown, start: word[0].start, end: word[word.count - 1].end)]
        }
    }

    private func isDropped(_ scalar: Unicode.Scalar) -> Bool {
        switch scalar.properties.generalCategory {
        case .control: return !"\t\n\r".unicodeScalars.contains(scalar)
        case .format, .privateUse: return true
        default: return scalar.value == 0xFFFD
        }
    }

    private func isPunctuation(_ scalar: Unicode.Scalar) -> Bool {
        "$+<=>^`|~".unicodeScalars.contains(scalar) || CharacterSet.punctuationCharacters.contains(scalar)
    }

    private func normalized(_ original: Unicode.Scalar) -> [Unicode.Scalar] {
        var scalars = [original]
        if stripsAccents {
            let parts = Array(String(original).decomposedStringWithCanonicalMapping.unicodeScalars)
            scalars = parts.filter { $0.properties.generalCategory != .nonspacingMark }
        }
        return lowercases ? scalars.flatMap { Array($0.properties.lowercaseMapping.unicodeScalars) } : scalars
    }

    /// The longest entry each time.
    private func split(_ word: [Piece]) -> [Piece]? {
        if word.count > longestWord { return nil }
        var pieces: [Piece] = []
        var done = 0
        var end = word.count
        while done < word.count {
            if end == done { return nil }
            let piece = joined(word[done..<end], after: done > 0 ? continuation : "")
            if vocabulary.ids[piece.text] == nil {
                end -= 1
            } else {
                pieces.append(piece)
                done = end
                end = word.count
            }
        }
        return pieces
    }
}

/// GPT-2's and RoBERTa's.
struct BytePairs: TextTokenizer {
    private let vocabulary: Vocabulary
    private let addsSpace: Bool
    private let trimsSpans: Bool
    private let keepsFirstSpace: Bool
    private let ranks = NSMutableDictionary()
    private let word: NSRegularExpression
    /// The vocabulary writes each byte as a character that prints.
    private let symbols: [String]

    init(_ model: BundledModel, addsSpace: Bool, trimsSpans: Bool, keepsFirstSpace: Bool) throws {
        vocabulary = try Vocabulary(model)
        self.addsSpace = addsSpace
        self.trimsSpans = trimsSpans
        self.keepsFirstSpace = keepsFirstSpace
        let kinds = ["'(?:[stmd]|re|ve|ll)", " ?\\p{L}+", " ?\\p{N}+", " ?[^\(space)\\p{L}\\p{N}]+"]
        let gaps = ["[\(space)]+(?![^\(space)])", "[\(space)]+"]
        word = try NSRegularExpression(pattern: (kinds + gaps).joined(separator: "|"))
        let unprintable = (0..<256).filter { (byte: Int) -> Bool in byte <= 32 || (127...160).contains(byte) || byte == 173 }
        symbols = (0..<256).map { (byte: Int) -> String in
            let code: Int = unprintable.firstIndex(of: byte).map { $0 + 256 } ?? byte
            return String(decoding: [UInt16(code)], as: UTF16.self)
        }
        for (rank, merge) in vocabulary.merges.enumerated() {
            let pair: String = (merge as? String) ?? ((merge as? [String]) ?? []).joined(separator: " ")
            ranks[pair] = rank
        }
    }

    func tokens(_ text: String) throws -> [TextToken] {
        let units = Array(text.utf16)
        return try vocabulary.tokens(text, words: words, placed: { trimsSpans ? trimmed($0, units) : $0 })
    }

    private func words(_ part: String, _ offset: Int) -> [[Piece]] {
        let units = Array(part.utf16)
        let lead = addsSpace && units[0] != 32 ? 1 : 0
        let text = (lead == 1 ? " " + part : part) as NSString
        // The added space counts as part of the first character.
        let firstEnd = offset + (UTF16.isLeadSurrogate(units[0]) ? 2 : 1)
        return matches(word, text).map { (range: NSRange) -> [Piece] in
            var bytes: [Piece] = []
            var start = offset - lead + range.location
            for scalar in text.substring(with: range).unicodeScalars {
                let end = start + UTF16.width(scalar)
                for byte in String(scalar).utf8 {
                    bytes.append(Piece(text: symbols[Int(byte)], start: max(start, offset), end: max(end, firstEnd)))
                }
                start = end
            }
            return merged(bytes)
        }
    }

    /// Without its spaces.
    private func trimmed(_ piece: Piece, _ units: [UInt16]) -> Piece {
        let spaces = piece.text.unicodeScalars.map { String($0) == symbols[32] || $0.properties.isWhitespace }
        let leading = spaces.firstIndex(of: false) ?? spaces.count
        let trailing = Array(spaces.reversed()).firstIndex(of: false) ?? spaces.count
        let keeps = keepsFirstSpace && piece.start == 0 && leading == 1
        var start = piece.start
        for _ in 0..<leading where !keeps && start < piece.end {
            start += UTF16.isLeadSurrogate(units[start]) ? 2 : 1
        }
        return Piece(text: piece.text, start: start, end: max(start, piece.end - trailing))
    }

    private func merged(_ bytes: [Piece]) -> [Piece] {
        var pieces = bytes
        while true {
            let found = zip(pieces, pieces.dropFirst()).map { (pair: (Piece, Piece)) -> Int in
                (ranks["\(pair.0.text) \(pair.1.text)"] as? Int) ?? Int.max
            }
            guard let lowest = found.min(), lowest < Int.max, let best = found.firstIndex(of: lowest) else {
                return pieces
            }
            let both = joined(pieces[best...(best + 1)])
            pieces.replaceSubrange(best...(best + 1), with: [both])
        }
    }
}
