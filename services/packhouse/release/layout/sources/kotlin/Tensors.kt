import java.io.Closeable
import java.io.InputStream

/** Its values are in row-major order. */
sealed class ModelTensor(val shape: IntArray, val size: Int) {
    init {
        require(size == shape.fold(1, Int::times)) { "$size values don't fill the shape ${shape.toList()}" }
    }

    abstract operator fun get(index: Int): Number

    fun toFloat() = this as? FloatTensor ?: FloatTensor(FloatArray(size) { this[it].toFloat() }, *shape)

    fun toDouble() = this as? DoubleTensor ?: DoubleTensor(DoubleArray(size) { this[it].toDouble() }, *shape)

    fun toInt() = this as? IntTensor ?: IntTensor(IntArray(size) { this[it].toInt() }, *shape)

    fun toLong() = this as? LongTensor ?: LongTensor(LongArray(size) { this[it].toLong() }, *shape)

    fun toByte() = ByteTensor(ByteArray(size) { this[it].toByte() }, *shape)

    fun toUByte() = UByteTensor(ByteArray(size) { this[it].toInt().toByte() }, *shape)

    internal fun requireShape(name: String, vararg allowed: Iterable<Int>) {
        require(shape.size == allowed.size && shape.indices.all { shape[it] in allowed[it] }) {
            "$name has the shape ${shape.toList()}, and the model takes ${allowed.toList()}"
        }
    }
}

class FloatTensor(val values: FloatArray, vararg shape: Int) : ModelTensor(shape, values.size) {
    override fun get(index: Int) = values[index]
}

class DoubleTensor(val values: DoubleArray, vararg shape: Int) : ModelTensor(shape, values.size) {
    override fun get(index: Int) = values[index]
}

class IntTensor(val values: IntArray, vararg shape: Int) : ModelTensor(shape, values.size) {
    override fun get(index: Int) = values[index]
}

class LongTensor(val values: LongArray, vararg shape: Int) : ModelTensor(shape, values.size) {
    override fun get(index: Int) = values[index]
}

class ByteTensor(val values: ByteArray, vararg shape: Int) : ModelTensor(shape, values.size) {
    override fun get(index: Int) = values[index]
}

/** Each byte stands for 0 to 255. */
class UByteTensor(val values: ByteArray, vararg shape: Int) : ModelTensor(shape, values.size) {
    override fun get(index: Int) = values[index].toInt() and 0xFF
}

/** A loaded package. */
fun interface ModelEngine : Closeable {
    fun run(method: String, inputs: List<ModelTensor>): List<ModelTensor>

    override fun close() {}
}

/** Opens the files that travel with a package, by their path from its folder. */
fun interface ModelFiles {
    fun open(path: String): InputStream
}

internal fun BundledModel.files(context: android.content.Context) = ModelFiles { context.assets.open("$folder/$it") }

internal fun ModelFiles.json(path: String) = org.json.JSONObject(open(path).bufferedReader().use { it.readText() })
