import java.nio.ByteBuffer
import java.nio.ByteOrder

/** A tensor as a runtime takes it. `type` is a name such as float32. */
class TensorBytes(val type: String, val shape: IntArray, val bytes: ByteBuffer = zeros(type, shape))

/** What the package calls a method's tensors, with its state at the start. */
class MethodNames(val inputs: List<String>, val outputs: List<String>, val state: Map<String, TensorBytes>)

/** For runtimes that take tensors by name, and leave it to the app to feed each state back. */
abstract class NamedEngine(protected val methods: Map<String, MethodNames>) : ModelEngine {
    private val states = methods.mapValues { it.value.state }.toMutableMap()

    /** The results must be copies. */
    protected abstract fun call(method: String, inputs: Map<String, TensorBytes>, outputs: List<String>): List<TensorBytes>

    @Synchronized
    override fun run(method: String, inputs: List<ModelTensor>): List<ModelTensor> {
        val names = methods.getValue(method)
        val given = names.inputs.zip(inputs.map(::packed)).toMap() + states.getValue(method)
        given.values.forEach { it.bytes.rewind() }
        val results = call(method, given, names.outputs + names.state.keys.map { it + "_next" })
        states[method] = names.state.keys.zip(results.drop(names.outputs.size)).toMap()
        return results.take(names.outputs.size).map(::unpacked)
    }

    private fun packed(tensor: ModelTensor) = when (tensor) {
        is FloatTensor -> TensorBytes("float32", tensor.shape).apply { bytes.asFloatBuffer().put(tensor.values) }
        is DoubleTensor -> TensorBytes("float64", tensor.shape).apply { bytes.asDoubleBuffer().put(tensor.values) }
        is IntTensor -> TensorBytes("int32", tensor.shape).apply { bytes.asIntBuffer().put(tensor.values) }
        is LongTensor -> TensorBytes("int64", tensor.shape).apply { bytes.asLongBuffer().put(tensor.values) }
        is ByteTensor -> TensorBytes("int8", tensor.shape).apply { bytes.put(tensor.values) }
        is UByteTensor -> TensorBytes("uint8", tensor.shape).apply { bytes.put(tensor.values) }
    }

    private fun unpacked(tensor: TensorBytes): ModelTensor = with(tensor) {
        val size = shape.fold(1, Int::times)
        bytes.rewind()
        when (type) {
            "float32" -> FloatTensor(FloatArray(size).also { bytes.asFloatBuffer().get(it) }, *shape)
            "float64" -> DoubleTensor(DoubleArray(size).also { bytes.asDoubleBuffer().get(it) }, *shape)
            "int32" -> IntTensor(IntArray(size).also { bytes.asIntBuffer().get(it) }, *shape)
            "int64" -> LongTensor(LongArray(size).also { bytes.asLongBuffer().get(it) }, *shape)
            "int8" -> ByteTensor(ByteArray(size).also { bytes.get(it) }, *shape)
            "uint8" -> UByteTensor(ByteArray(size).also { bytes.get(it) }, *shape)
            else -> error("there is no class for a tensor of $type")
        }
    }
}

private fun zeros(type: String, shape: IntArray): ByteBuffer {
    val bits = type.filter { it.isDigit() }.toIntOrNull() ?: 8
    return ByteBuffer.allocateDirect(shape.fold(bits / 8, Int::times)).order(ByteOrder.nativeOrder())
}
