import ai.onnxruntime.OnnxJavaType
import ai.onnxruntime.OnnxTensor
import ai.onnxruntime.OrtEnvironment
import java.io.File

/** The app links com.microsoft.onnxruntime:onnxruntime-android, or its own reduced build of it. */
class OnnxEngine(file: File, methods: Map<String, MethodNames>) : NamedEngine(methods) {
    private val environment = OrtEnvironment.getEnvironment().apply { setTelemetry(false) }
    private val session = environment.createSession(file.path)
    private val types = OnnxJavaType.values().associateBy {
        mapOf("FLOAT" to "float32", "DOUBLE" to "float64")[it.name] ?: it.name.lowercase()
    }

    override fun call(method: String, inputs: Map<String, TensorBytes>, outputs: List<String>): List<TensorBytes> {
        val place = TensorBytes("int64", intArrayOf()).apply { bytes.putLong(0, methods.keys.indexOf(method).toLong()) }
        val given = (if (methods.size > 1) inputs + ("method" to place) else inputs).mapValues { (_, each) ->
            val shape = LongArray(each.shape.size) { each.shape[it].toLong() }
            OnnxTensor.createTensor(environment, each.bytes, shape, types.getValue(each.type))
        }
        try {
            return session.run(given, outputs.toSet()).use { results ->
                outputs.map { copied(results.get(it).get() as OnnxTensor) }
            }
        } finally {
            given.values.forEach { it.close() }
        }
    }

    @Synchronized
    override fun close() = session.close()

    private fun copied(tensor: OnnxTensor): TensorBytes {
        val type = types.entries.first { it.value == tensor.info.type }.key
        return TensorBytes(type, tensor.info.shape.map { it.toInt() }.toIntArray()).apply { bytes.put(tensor.byteBuffer) }
    }
}
