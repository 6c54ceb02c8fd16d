import java.security.MessageDigest
import java.util.Base64
import org.json.JSONArray
import org.json.JSONObject
import org.junit.Assert.assertEquals
import org.junit.Assert.assertTrue

private fun JSONArray.numbers() = List(length(), ::getDouble)

private fun JSONArray.objects() = List(length(), ::getJSONObject)

internal fun examples(files: ModelFiles) =
    files.json("assets/task.json").getJSONArray("examples").objects().map(::Example).also { assertTrue(it.isNotEmpty()) }

/** An input on its way through the source model, as its build recorded it. */
internal class Example(private val json: JSONObject) {
    val text: String get() = json.getString("text")
    val rgb: ByteArray get() = Base64.getDecoder().decode(json.getJSONObject("picture").getString("rgb"))
    val width get() = json.getJSONObject("picture").getInt("width")
    val height get() = json.getJSONObject("picture").getInt("height")

    /** Takes the package's place: it insists on the recorded inputs, and gives the recorded outputs. */
    fun engine(inputs: List<String>, outputs: List<String>) = ModelEngine { _, given ->
        assertEquals(inputs.size, given.size)
        for ((name, tensor) in inputs.zip(given)) {
            if (json.has("picture")) {
                assertEquals(json.getString("pixels_sha256"), pixelsHash(tensor))
            } else {
                assertEquals(name, tensor("inputs", name).shape.toList(), tensor.shape.toList())
                assertEquals(name, tensor("inputs", name).values.toList(), tensor.toDouble().values.toList())
            }
        }
        outputs.map { tensor("outputs", it) }
    }

    private fun tensor(side: String, name: String): DoubleTensor {
        val found = json.getJSONObject(side).optJSONObject(name) ?: return DoubleTensor(doubleArrayOf(), 0)
        val shape = found.getJSONArray("shape").numbers().map { it.toInt() }
        return DoubleTensor(found.getJSONArray("values").numbers().toDoubleArray(), *shape.toIntArray())
    }

    private fun pixelsHash(tensor: ModelTensor): String {
        val channels = tensor.shape[1]
        val bytes = ByteArray(tensor.size) { tensor[it % channels * (tensor.size / channels) + it / channels].toInt().toByte() }
        return MessageDigest.getInstance("SHA-256").digest(bytes).joinToString("") { "%02x".format(it) }
    }

    private fun answer(key: String) = json.getJSONObject("answer").getJSONArray(key)

    fun assertEmbedding(found: FloatArray) = assertNear(answer("embedding").numbers(), found.toList())

    /** Only the best labels are recorded. */
    fun assertLabels(found: List<Pair<String, Float>>) = assertScored("labels", found.take(answer("labels").length()))

    fun assertScored(key: String, found: List<Pair<String, Float>>) {
        assertEquals(answer(key).objects().map { it.getString("label") }, found.map { it.first })
        assertNear(answer(key).objects().map { it.getDouble("score") }, found.map { it.second })
    }

    fun assertTexts(found: List<String>) = assertEquals(answer("entities").objects().map { it.getString("text") }, found)

    fun assertBoxes(edges: List<Float>) =
        assertNear(answer("detections").objects().flatMap { it.getJSONArray("box").numbers() }, edges, 0.01)

    private fun assertNear(wanted: List<Double>, found: List<Float>, slack: Double = 1e-4) {
        assertEquals(wanted.size, found.size)
        wanted.zip(found) { first, second -> assertEquals(first, second.toDouble(), slack) }
    }
}
