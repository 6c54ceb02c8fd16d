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
        assertEquals((1..12).toList(), Picture(Bitmap(rows, Bitmap.Config.HARDWARE)).rgb.map { it.toInt() })
    }

    @Test
    fun anAppsOwnTokenizerIsCutAndPaddedLikeTheOthers() {
        val runner = ModelRunner { _, inputs -> listOf(inputs[0]) }
        val tokenizer = TextTokenizer { text -> text.indices.map { TextToken(text[it].code, it, it + 1, 0) } }
        val found = OwnTokenizerModel(runner, { error(it) }, tokenizer).embed("abc")
        assertEquals(listOf(97f, 98f, 99f, 2f, 0f, 0f, 0f, 0f), found.toList())
    }
}
