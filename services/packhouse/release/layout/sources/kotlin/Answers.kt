data class Classification(val label: String, val score: Float)

/** The edges of its box are in the picture's pixels. */
data class Detection(
    val label: String,
    val score: Float,
    val left: Float,
    val top: Float,
    val right: Float,
    val bottom: Float,
)

internal class Labels(files: ModelFiles) {
    val names = files.json("assets/task.json").getJSONArray("labels").run { List(length(), ::getString) }

    fun ranked(probabilities: FloatTensor) =
        names.mapIndexed { index, name -> Classification(name, probabilities[index]) }.sortedByDescending { it.score }

    fun detections(
        boxes: FloatTensor,
        scores: FloatTensor,
        classes: IntTensor,
        count: IntTensor,
        width: Int,
        height: Int,
    ) = List(count[0]) { row ->
        val (left, top, right, bottom) = boxes.values.copyOfRange(4 * row, 4 * row + 4)
        Detection(names[classes[row]], scores[row], left * width, top * height, right * width, bottom * height)
    }
}
