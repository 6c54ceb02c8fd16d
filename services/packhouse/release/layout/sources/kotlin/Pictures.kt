import android.graphics.Bitmap
import kotlin.math.PI
import kotlin.math.abs
import kotlin.math.cos
import kotlin.math.sin

/** Upright, as rows of red, green and blue bytes. */
class ModelPicture(val width: Int, val height: Int, val rgb: ByteArray) {
    init {
        require(width > 0 && height > 0 && rgb.size.toLong() == 3L * width * height) {
            "${rgb.size} bytes are no picture of $width by $height pixels"
        }
    }

    constructor(bitmap: Bitmap) : this(bitmap.width, bitmap.height, rgbOf(bitmap))
}

private fun rgbOf(bitmap: Bitmap): ByteArray {
    // Only the GPU can read such a bitmap. The constant is younger than some of the systems that this runs on.
    val readable = if (bitmap.config?.name == "HARDWARE") bitmap.copy(Bitmap.Config.ARGB_8888, false) else bitmap
    val row = IntArray(bitmap.width)
    val rgb = ByteArray(3 * row.size * bitmap.height)
    for (y in 0 until bitmap.height) {
        readable.getPixels(row, 0, row.size, 0, y, row.size, 1)
        for (index in 0 until 3 * row.size) {
            rgb[3 * y * row.size + index] = (row[index / 3] shr (16 - 8 * (index % 3))).toByte()
        }
    }
    return rgb
}

/** The filters that models are trained with. Android's own scaling skips pixels as it shrinks, which costs accuracy. */
internal enum class Resample(val reach: Double) {
    NEAREST(0.0),
    BOX(0.5),
    BILINEAR(1.0),
    HAMMING(1.0),
    BICUBIC(2.0),
    LANCZOS(3.0);

    fun weight(offset: Double): Double {
        fun sinc(x: Double) = if (x == 0.0) 1.0 else sin(x * PI) / (x * PI)
        val x = abs(offset)
        return when {
            this == BOX -> if (offset > -0.5 && offset <= 0.5) 1.0 else 0.0
            x >= reach -> 0.0
            this == BILINEAR -> 1 - x
            this == HAMMING -> if (x == 0.0) 1.0 else sinc(x) * (0.54f + 0.46f * cos(x * PI))
            this == LANCZOS -> sinc(x) * sinc(x / 3)
            x < 1 -> (1.5 * x - 2.5) * x * x + 1
            else -> (((x - 5) * x + 8) * x - 4) * -0.5
        }
    }
}

internal enum class Channels { RGB, BGR, GRAYSCALE }

private const val BITS = 22

/** The old pixels that make a new one, along one axis. */
private class Taps(val first: Int, val weights: IntArray) {
    fun mix(bytes: ByteArray, start: Int, stride: Int): Byte {
        var sum = 1 shl (BITS - 1)
        for (tap in weights.indices) {
            sum += (bytes[start + (first + tap) * stride].toInt() and 0xFF) * weights[tap]
        }
        return (sum shr BITS).coerceIn(0, 255).toByte()
    }
}

/** Resizes a picture and keeps its middle, with the very bytes that the model was verified on. */
internal class ImageSettings(
    val width: Int,
    val height: Int,
    val channels: Channels,
    val resample: Resample,
    val shortestSide: Int? = null,
    val stretchTo: Pair<Int, Int>? = null,
    val roundsCropToEven: Boolean = false,
) {
    fun pixels(picture: ModelPicture): FloatTensor {
        fun scaled(side: Int) = shortestSide?.let { (it.toLong() * side / minOf(picture.width, picture.height)).toInt() }
        val columns = taps(picture.width, scaled(picture.width) ?: stretchTo?.first ?: picture.width, width)
        val rows = taps(picture.height, scaled(picture.height) ?: stretchTo?.second ?: picture.height, height)
        val narrowed = ByteArray(3 * width * picture.height) {
            columns[it / 3 % width].mix(picture.rgb, it / (3 * width) * 3 * picture.width + it % 3, 3)
        }
        val area = width * height
        fun colour(channel: Int, place: Int) =
            rows[place / width].mix(narrowed, 3 * (place % width) + channel, 3 * width).toInt() and 0xFF
        val planes = if (channels == Channels.GRAYSCALE) 1 else 3
        val values = FloatArray(planes * area) {
            when (channels) {
                Channels.RGB -> colour(it / area, it % area)
                Channels.BGR -> colour(2 - it / area, it % area)
                Channels.GRAYSCALE -> (19595 * colour(0, it) + 38470 * colour(1, it) + 7471 * colour(2, it) + 32768) shr 16
            }.toFloat()
        }
        return FloatTensor(values, 1, planes, height, width)
    }

    /** For each of the `kept` pixels in the middle, once `old` have become `resized`. Any beyond those are black. */
    private fun taps(old: Int, resized: Int, kept: Int): List<Taps> {
        val margin = if (roundsCropToEven) Math.rint((resized - kept) / 2.0).toInt() else (resized - kept) / 2
        val scale = old.toDouble() / resized
        return (margin until margin + kept).map { place ->
            when {
                place !in 0 until resized -> Taps(0, intArrayOf())
                old == resized -> Taps(place, intArrayOf(1 shl BITS))
                // Step by step, as the rounding decides between two pixels that are equally near.
                resample == Resample.NEAREST ->
                    Taps((0 until place).fold(scale / 2) { at, _ -> at + scale }.toInt(), intArrayOf(1 shl BITS))
                else -> filtered((place + 0.5) * scale, maxOf(scale, 1.0), old)
            }
        }
    }

    private fun filtered(centre: Double, spread: Double, old: Int): Taps {
        val first = maxOf((centre - resample.reach * spread + 0.5).toInt(), 0)
        val end = minOf((centre + resample.reach * spread + 0.5).toInt(), old)
        val weights = (first until end).map { resample.weight((it - centre + 0.5) * (1 / spread)) }
        val total = weights.sum()
        return Taps(first, weights.map { (it / total * (1 shl BITS) + if (it < 0) -0.5 else 0.5).toInt() }.toIntArray())
    }
}
