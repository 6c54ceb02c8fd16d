import android.content.Context
import org.junit.Assert.assertEquals
import org.junit.Test
import packhouse.notes_models.*
import stand.Log

class EnginesTest {
    private val seven = IntTensor(intArrayOf(7), 1)
    private val three = IntTensor(intArrayOf(5, 0, 0), 3)

    @Test
    fun onnxChoosesTheMethodAndFeedsStateBack() {
        Log.calls.clear()
        val model = CounterOnnxModel(Context())
        repeat(2) { assertEquals(1, model.count(seven).output[0]) }
        model.scale(three)
        val counted = listOf(0, 1).map { "{count.total=$it, count.x=7, method=0}" }
        assertEquals(counted + "{method=1, scale.x=5}", Log.calls)
    }

    @Test
    fun liteRtChoosesTheSignatureAndFeedsStateBack() {
        Log.calls.clear()
        val model = CounterLitertModel(Context())
        repeat(2) { assertEquals(1, model.count(seven).output[0]) }
        model.scale(three)
        assertEquals(listOf("count{total=0, x=7}", "count{total=1, x=7}", "scale_3{x=5}"), Log.calls)
    }
}
