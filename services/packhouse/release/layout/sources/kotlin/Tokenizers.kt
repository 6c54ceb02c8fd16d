import java.text.Normalizer
import java.util.Locale
import org.json.JSONArray

/** Part of a text as a tokenizer rewrites it, with the place in the text that it came from. */
internal class Piece(val text: String, val start: Int, val end: Int)

private fun characters(text: String, offset: Int): List<Piece> =
    generateSequence(0) { if (it < text.length) text.offsetByCodePoints(it, 1) else null }
        .zipWithNext { start, end -> Piece(text.substring(start, end), offset + start, offset + end) }
        .toList()

private fun joined(pieces: List<Piece>) = Piece(pieces.joinToString("") { it.text }, pieces[0].start, pieces.last().end)

// `\s` means one thing on Android and another in a unit test.
private const val SPACE = """\t-\r\x85\p{Z}"""

/** Reads its vocabulary from `tokenizer.json`. */
internal abstract class FileTokenizer(files: ModelFiles) : TextTokenizer {
    protected val ids = HashMap<String, Int>()
    protected val ranks = HashMap<String, Int>()
    private val added = HashMap<String, Int>()
    private val addedPattern: Regex

    init {
        val file = files.json("assets/tokenizer.json")
        val model = file.getJSONObject("model")
        model.getJSONObject("vocab").run { keys().forEach { ids[it as String] = getInt(it) } }
        val merges = model.optJSONArray("merges") ?: JSONArray()
        for (rank in 0 until merges.length()) {
            ranks[merges.optJSONArray(rank)?.run { "${getString(0)} ${getString(1)}" } ?: merges.getString(rank)] = rank
        }
        val tokens = file.getJSONArray("added_tokens").run { List(length(), ::getJSONObject) }
        tokens.associateTo(added) { it.getString("content") to it.getInt("id") }
        val patterns = tokens.sortedByDescending { it.getString("content").length }.map {
            (if (it.getBoolean("lstrip")) "[$SPACE]*" else "") + Regex.escape(it.getString("content"))
        }
        addedPattern = Regex((patterns + "(?!)").joinToString("|"))
    }

    /** Each word's entries of the vocabulary. `offset` is where this part starts in the whole text. */
    protected abstract fun words(part: String, offset: Int): List<List<Piece>>

    protected open fun placed(piece: Piece, text: String) = piece

    override fun tokens(text: String): List<TextToken> {
        val tokens = mutableListOf<TextToken>()
        var word = 0
        var done = 0
        fun add(id: Int, piece: Piece) = placed(piece, text).run { tokens += TextToken(id, start, end, word) }
        for (match in addedPattern.findAll(text) + null) {
            val end = match?.range?.first ?: text.length
            for (pieces in if (end > done) words(text.substring(done, end), done) else listOf()) {
                pieces.forEach { add(ids.getValue(it.text), it) }
                word++
            }
            if (match != null) {
                val content = if (match.value in added) match.value else match.value.replace(Regex("^[$SPACE]+"), "")
                done = match.range.last + 1
                add(added.getValue(content), Piece(match.value, end, done))
                word++
            }
        }
        return tokens
    }
}

/** BERT's. */
internal class WordPiece(
    files: ModelFiles,
    private val cleans: Boolean,
    private val splitsChinese: Boolean,
    private val stripsAccents: Boolean,
    private val lowercases: Boolean,
    private val unknown: String,
    private val continuation: String,
    private val longestWord: Int,
) : FileTokenizer(files) {
    private val dropped = Regex("""(?![\t\n\r])[\p{Cc}\p{Cf}\p{Co}\x{FFFD}]""")
    private val accent = Regex("""\p{Mn}""")
    private val space = Regex("[$SPACE]")
    private val punctuation = Regex("""[!-/:-@\[-`\{-~\p{P}]""")
    private val chinese = Regex(
        """[\x{3400}-\x{4DBF}\x{4E00}-\x{9FFF}\x{F900}-\x{FAFF}\x{20000}-\x{2A6DF}""" +
            """\x{2A700}-\x{2B81F}\x{2B920}-\x{2CEAF}\x{2F800}-\x{2FA1F}]""",
    )

    override fun words(part: String, offset: Int): List<List<Piece>> {
        val words = mutableListOf(mutableListOf<Piece>())
        for (original in characters(part, offset).filterNot { cleans && dropped.matches(it.text) }) {
            var text = original.text
            if (stripsAccents) text = Normalizer.normalize(text, Normalizer.Form.NFD).replace(accent, "")
            if (lowercases) text = text.lowercase(Locale.ROOT)
            for (letter in characters(text, 0).map { Piece(it.text, original.start, original.end) }) {
                when {
                    space.matches(letter.text) -> words.add(mutableListOf())
                    punctuation.matches(letter.text) || (splitsChinese && chinese.matches(original.text)) ->
                        words.addAll(listOf(mutableListOf(letter), mutableListOf()))
                    else -> words.last().add(letter)
                }
            }
        }
        return words.filter { it.isNotEmpty() }.map { word ->
            split(word) ?: listOf(Piece(unknown, word[0].start, word.last().end))
        }
    }

    /** The longest entry each time. */
    private fun split(word: List<Piece>): List<Piece>? {
        if (word.size > longestWord) return null
        val pieces = mutableListOf<Piece>()
        var done = 0
        while (done < word.size) {
            val mark = Piece(if (done > 0) continuation else "", word[done].start, word[done].start)
            fun upTo(end: Int) = joined(listOf(mark) + word.subList(done, end))
            val end = (word.size downTo done + 1).find { upTo(it).text in ids } ?: return null
            pieces += upTo(end)
            done = end
        }
        return pieces
    }
}

/** GPT-2's and RoBERTa's. */
internal class BytePairs(
    files: ModelFiles,
    private val addsSpace: Boolean,
    private val trimsSpans: Boolean,
    private val keepsFirstSpace: Boolean,
) : FileTokenizer(files) {
    private val word = Regex("""'(?:[stmd]|re|ve|ll)| ?\p{L}+| ?\p{N}+| ?[^$SPACE\p{L}\p{N}]+|[$SPACE]+(?![^$SPACE])|[$SPACE]+""")

    // The vocabulary writes each byte as a character that prints.
    private val unprintable = (0..32) + (127..160) + 173
    private val symbols = List(256) { (if (it in unprintable) 256 + unprintable.indexOf(it) else it).toChar().toString() }

    override fun words(part: String, offset: Int): List<List<Piece>> {
        val lead = if (addsSpace && !part.startsWith(" ")) " " else ""
        return word.findAll(lead + part).map { match ->
            val bytes = characters(match.value, offset - lead.length + match.range.first).flatMap { letter ->
                // The added space counts as part of the first character.
                val place = if (letter.start < offset) Piece("", offset, offset + part.offsetByCodePoints(0, 1)) else letter
                letter.text.toByteArray().map { Piece(symbols[it.toInt() and 0xFF], place.start, place.end) }
            }
            merged(bytes.toMutableList())
        }.toList()
    }

    private fun merged(pieces: MutableList<Piece>): List<Piece> {
        fun rank(index: Int) = ranks["${pieces[index].text} ${pieces[index + 1].text}"] ?: Int.MAX_VALUE
        while (true) {
            val best = (0 until pieces.size - 1).minByOrNull(::rank)
            if (best == null || rank(best) == Int.MAX_VALUE) return pieces
            pieces[best] = joined(listOf(pieces[best], pieces.removeAt(best + 1)))
        }
    }

    /** Without its spaces. */
    override fun placed(piece: Piece, text: String): Piece {
        if (!trimsSpans) return piece
        fun isSpace(letter: Char) = letter.toString() == symbols[32] || letter.isWhitespace() || letter == '\u0085'
        val leading = piece.text.takeWhile(::isSpace).length
        var start = piece.start
        repeat(if (keepsFirstSpace && start == 0 && leading == 1) 0 else leading) {
            if (start < piece.end) start = text.offsetByCodePoints(start, 1)
        }
        return Piece(piece.text, start, maxOf(start, piece.end - piece.text.takeLastWhile(::isSpace).length))
    }
}
