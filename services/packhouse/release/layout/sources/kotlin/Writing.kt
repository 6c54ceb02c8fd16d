interface TextCodec {
    /** With the special tokens that go around a text. */
    fun encode(text: String): List<Int>

    /** Without any special tokens. */
    fun decode(tokens: List<Int>): String
}

private fun FloatTensor.likeliest(row: Int): Int {
    val width = shape.last()
    var best = 0
    for (index in 1 until width) {
        if (values[row * width + index] > values[row * width + best]) best = index
    }
    return best
}

/** `next` is given a token and its position, and gives the scores of the one after it. */
internal fun greedy(start: Int, stops: List<Int>, most: Int, next: (IntTensor, IntTensor) -> FloatTensor): List<Int> {
    val tokens = mutableListOf(start)
    for (position in 0 until most) {
        val token = next(IntTensor(intArrayOf(tokens.last()), 1, 1), IntTensor(intArrayOf(position), 1)).likeliest(0)
        if (token in stops) break
        tokens += token
    }
    return tokens.drop(1)
}

/** Cuts a recording that is too long for one call at the quietest moment near each window's end. */
internal fun transcript(samples: FloatArray, rate: Int, fewest: Int, most: Int, words: (FloatTensor) -> String): String {
    val pause = rate / 5
    val texts = mutableListOf<String>()
    var done = 0
    while (samples.size - done > most) {
        val starts = done + maxOf(most - 5 * rate, most / 2)..done + most - pause step pause / 4
        val cut = starts.minByOrNull { at -> (at until at + pause).sumOf { samples[it].toDouble() * samples[it] } }!! + pause / 2
        texts += words(FloatTensor(samples.copyOfRange(done, cut), cut - done))
        done = cut
    }
    val rest = samples.copyOfRange(done, samples.size).copyOf(maxOf(samples.size - done, fewest))
    texts += words(FloatTensor(rest, rest.size))
    return texts.joinToString(" ").trim().replace(Regex("\\s+"), " ")
}

/** Of a model that scores each frame. */
internal class Symbols(files: ModelFiles) {
    private val symbols = files.json("assets/task.json").getJSONObject("sound").getJSONArray("symbols")

    fun decode(scores: FloatTensor): String {
        val frames = List(scores.shape[1], scores::likeliest)
        return frames.filterIndexed { index, each -> each != frames.getOrNull(index - 1) }.joinToString("") { symbols.getString(it) }
    }
}

/** Of a vocabulary that writes each byte as a character that prints. It leaves out the special tokens. */
internal class ByteTokens(files: ModelFiles) {
    private val entries = HashMap<Int, String>()
    private val unprintable = (0..32) + (127..160) + 173

    init {
        val file = files.json("assets/tokenizer.json")
        file.getJSONObject("model").getJSONObject("vocab").run { keys().forEach { entries[getInt(it as String)] = it } }
        file.getJSONArray("added_tokens").run { repeat(length()) { entries.remove(getJSONObject(it).getInt("id")) } }
    }

    fun decode(tokens: List<Int>): String {
        val letters = tokens.joinToString("") { entries[it].orEmpty() }
        return String(letters.map { unprintable.getOrElse(it.code - 256) { _ -> it.code }.toByte() }.toByteArray())
    }
}
