import java.io.File
import org.tensorflow.lite.Interpreter

/** The app links com.google.ai.edge.litert:litert, or its own selective build of it. */
class LiteRTEngine(file: File, methods: Map<String, MethodNames>) : NamedEngine(methods) {
    private val interpreter = Interpreter(file)

    override fun call(method: String, inputs: Map<String, TensorBytes>, outputs: List<String>): List<TensorBytes> {
        // A method with lists of sizes has a signature for each choice, such as forward_128.
        val own = interpreter.signatureKeys.filter {
            it == method || (it !in methods && Regex(Regex.escape(method) + "(_\\d+)+").matches(it))
        }
        val signature = own.firstOrNull { key ->
            inputs.all { (name, each) -> interpreter.getInputTensorFromSignature(name, key).shape().contentEquals(each.shape) }
        }
        requireNotNull(signature) { "inputs with the same list of sizes must have the same size" }
        val results = outputs.map {
            val tensor = interpreter.getOutputTensorFromSignature(it, signature)
            TensorBytes(tensor.dataType().name.lowercase(), tensor.shape())
        }
        interpreter.runSignature(inputs.mapValues { it.value.bytes }, outputs.zip(results.map { it.bytes }).toMap(), signature)
        return results
    }

    @Synchronized
    override fun close() = interpreter.close()
}
