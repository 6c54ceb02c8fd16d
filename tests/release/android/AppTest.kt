import android.content.Context
import android.graphics.Bitmap
import org.junit.Assert.assertEquals
import org.junit.Assert.assertThrows
import org.junit.Test
import packhouse.notes_models.*

/** Calls the module as an app does. */
class AppTest {
    private val ids = LongTensor(longArrayOf(1L shl 60, 2), 1, 2)
    private val pixel = UByteTensor(byteArrayOf(-1))

    @Test
    fun tensorsGoInAndComeOutByName() {
        PlainModel(Context()).use { model ->
            val outputs = model.forward(tokenIds = ids, classTensor = pixel)
            assertEquals(listOf(1L shl 60, 2L), outputs.tensor0.values.toList())
            assertEquals(255, outputs.level[0])
        }
        assertEquals(listOf(1, 2), OldModel(Context()).forward(ids, pixel).tensor0.shape.toList())
    }

    @Test
    fun aWrongShapeNeverReachesTheRuntime() {
        val long = LongTensor(LongArray(9), 1, 9)
        val error = assertThrows(IllegalArgumentException::class.java) { PlainModel(Context()).forward(long, pixel) }
        assertEquals("tokenIds has the shape [1, 9], and the model takes [[1], 1..8]", error.message)
    }

    @Test
    fun aBitmapIsReadAsRedGreenAndBlue() {
        val rows = arrayOf(intArrayOf(0x7F010203, 0x7F040506), intArrayOf(0x7F070809, 0x7F0A0B0C))
        assertEquals((1..12).toList(), ModelPicture(Bitmap(rows, Bitmap.Config.HARDWARE)).rgb.map { it.toInt() })
    }

    @Test
    fun anAppsOwnTokenizerIsCutAndPaddedLikeTheOthers() {
        val engine = ModelEngine { _, inputs -> listOf(inputs[0]) }
        val tokenizer = TextTokenizer { text -> text.indices.map { TextToken(text[it].code, it, it + 1, 0) } }
        val found = OwnTokenizerModel(engine, { error(it) }, tokenizer).embed("abc")
        assertEquals(listOf(97f, 98f, 99f, 2f, 0f, 0f, 0f, 0f), found.toList())
    }

    private fun files(model: String) = ModelFiles { Context().open("packhouse/$model/$it") }

    private fun scoresFor(vararg tokens: Int) =
        FloatTensor(FloatArray(400 * tokens.size) { if (it % 400 == tokens[it / 400]) 1f else 0f }, 1, tokens.size, 400)

    @Test
    fun aLanguageModelIsGivenItsTemplateAndStopsInTime() {
        val model = ChatModel(Context())
        assertEquals("\"\$user\"\nhireply", model.chat("hi"))
        val pieces = mutableListOf<String>()
        assertEquals("<s>a", model.generate("a b c", maxTokens = 2, onText = pieces::add))
        assertEquals(listOf("<s>", "a"), pieces)
    }

    @Test
    fun aDecoderIsFedItsOwnTokensUpToItsContext() {
        val codec = object : TextCodec {
            override fun encode(text: String) = text.map { it.code }
            override fun decode(tokens: List<Int>) = tokens.joinToString(" ")
        }
        val engine = ModelEngine { method, inputs ->
            if (method == "encoder") return@ModelEngine listOf(FloatTensor(FloatArray(inputs[0].size), inputs[0].size))
            listOf(scoresFor(inputs[0][0].toInt() + inputs[2][0].toInt() + inputs[1].size))
        }
        assertEquals("4 8 13", TranslatorModel(engine, codec).generate("ab", maxTokens = 3))
        assertEquals(15, TranslatorModel(engine, codec).generate("ab").split(" ").size)
    }

    @Test
    fun aLongRecordingIsCutInAPause() {
        val spoken = files("whisper").open("assets/spoken.txt").reader().readText().split(" ").map { it.toInt() }
        val windows = mutableListOf<Int>()
        val engine = ModelEngine { method, inputs ->
            if (method == "forward") windows += inputs[0].size
            if (method == "text_decoder") listOf(scoresFor(spoken[inputs[2][0].toInt()])) else inputs
        }
        val samples = FloatArray(1500) { if (it in 800 until 820) 0f else 1f }
        assertEquals("café 🙂 café 🙂", WhisperModel(engine, files("whisper")).transcribe(samples))
        assertEquals(listOf(810, 690), windows)
    }

    @Test
    fun repeatedFramesCountOnce() {
        val engine = ModelEngine { _, _ -> listOf(scoresFor(1, 2, 2, 0, 2, 1, 3, 3)) }
        assertEquals("aa b", FramesModel(engine, files("frames")).transcribe(FloatArray(3)))
    }
}
