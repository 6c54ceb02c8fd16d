/** It covers `text.substring(start, end)`. The tokens of one word have the same number as `word`. */
data class TextToken(val id: Int, val start: Int, val end: Int, val word: Int)

fun interface TextTokenizer {
    /** All of the text's own tokens: no padding, and none of the special ones that go around them. */
    fun tokens(text: String): List<TextToken>
}

/** `text` is what lies from `start` to `end` in the whole. */
data class NamedEntity(val label: String, val score: Float, val start: Int, val end: Int, val text: String)

internal class EncodedText(val tokens: List<TextToken>, val firstRow: Int, val ids: IntTensor, val mask: IntTensor) {
    val tokenTypes = IntTensor(IntArray(ids.size), *ids.shape)
}

/** Cuts a text that is too long, and pads it to a length that the package takes. */
internal class TextSettings(
    val tokenizer: TextTokenizer,
    val prefix: String,
    val before: List<Int>,
    val after: List<Int>,
    val padId: Int,
    val lengths: Iterable<Int>,
) {
    fun encode(text: String): EncodedText {
        val tokens = tokenizer.tokens(prefix + text).take(lengths.last() - before.size - after.size)
        val ids = before + tokens.map { it.id } + after
        require(ids.isNotEmpty()) { "the text has no tokens" }
        val length = lengths.first { it >= ids.size }
        val mask = IntTensor(IntArray(length) { if (it < ids.size) 1 else 0 }, 1, length)
        return EncodedText(tokens, before.size, IntTensor(IntArray(length) { ids.getOrElse(it) { padId } }, 1, length), mask)
    }
}

/** Joins neighbours that have one label. With `byWord`, a word has the label of its first token. */
internal fun Labels.entities(
    probabilities: FloatTensor,
    text: String,
    encoded: EncodedText,
    byWord: Boolean,
): List<NamedEntity> {
    class Span(val label: String, val scores: MutableList<Float>, val start: Int, var end: Int)

    val spans = mutableListOf<Span>()
    for ((index, token) in encoded.tokens.withIndex()) {
        if (byWord && index > 0 && token.word == encoded.tokens[index - 1].word) {
            spans.last().end = token.end
            continue
        }
        val row = (encoded.firstRow + index) * names.size
        val best = names.indices.maxByOrNull { probabilities[row + it] }!!
        val begins = names[best].startsWith("B-")
        val label = if (begins || names[best].startsWith("I-")) names[best].drop(2) else names[best]
        if (begins || spans.lastOrNull()?.label != label) {
            spans += Span(label, mutableListOf(), token.start, token.end)
        }
        spans.last().scores += probabilities[row + best]
        spans.last().end = token.end
    }
    return spans.filter { it.label != "O" }.map {
        NamedEntity(it.label, it.scores.average().toFloat(), it.start, it.end, text.substring(it.start, it.end))
    }
}
