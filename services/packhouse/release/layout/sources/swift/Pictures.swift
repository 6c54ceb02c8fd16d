import CoreGraphics
import Foundation
#if canImport(UIKit)
import UIKit
#endif

/// Upright, as rows of red, green and blue bytes.
public struct ModelPicture: Sendable {
    public let width: Int
    public let height: Int
    public let rgb: [UInt8]

    public init(width: Int, height: Int, rgb: [UInt8]) throws {
        guard width > 0, height > 0, rgb.count == 3 * width * height else {
            throw ModelError("\(rgb.count) bytes are no picture of \(width) by \(height) pixels")
        }
        self.width = width
        self.height = height
        self.rgb = rgb
    }

    public init(_ image: CGImage) throws {
        guard let space = CGColorSpace(name: CGColorSpace.sRGB),
            let context = CGContext(
                data: nil, width: image.width, height: image.height, bitsPerComponent: 8,
                bytesPerRow: 4 * image.width, space: space, bitmapInfo: CGImageAlphaInfo.noneSkipLast.rawValue
            ),
            let data = context.data
        else {
            throw ModelError("there is no memory for the picture")
        }
        let whole = CGRect(x: 0, y: 0, width: image.width, height: image.height)
        context.clear(whole)
        context.draw(image, in: whole)
        let bytes = data.assumingMemoryBound(to: UInt8.self)
        let count = 3 * image.width * image.height
        let rgb = withExtendedLifetime(context) { () -> [UInt8] in
            (0..<count).map { (index: Int) -> UInt8 in bytes[index + index / 3] }
        }
        try self.init(width: image.width, height: image.height, rgb: rgb)
    }
}

#if canImport(UIKit)
extension ModelPicture {
    /// A camera stores its photos on their side, and only drawing turns them.
    public init(_ image: UIImage) throws {
        let format = UIGraphicsImageRendererFormat()
        format.scale = image.scale
        format.preferredRange = .standard
        let drawn = UIGraphicsImageRenderer(size: image.size, format: format).image(actions: { _ in image.draw(at: .zero) })
        guard let upright = drawn.cgImage else {
            throw ModelError("the picture has no pixels")
        }
        try self.init(upright)
    }
}
#endif

/// The filters that models are trained with. The system's own scaling gives other pixels, which costs accuracy.
enum Resample {
    case nearest, box, bilinear, hamming, bicubic, lanczos

    var reach: Double {
        switch self {
        case .nearest, .box: return 0.5
        case .bilinear, .hamming: return 1
        case .bicubic: return 2
        case .lanczos: return 3
        }
    }

    func weight(_ offset: Double) -> Double {
        func sinc(_ x: Double) -> Double { x == 0 ? 1 : sin(x * Double.pi) / (x * Double.pi) }
        let x = abs(offset)
        if x >= reach { return offset == 0.5 ? 1 : 0 }
        switch self {
        case .nearest, .box: return 1
        case .bilinear: return 1 - x
        case .hamming:
            let window: Double = Double(Float(0.54)) + Double(Float(0.46)) * cos(x * Double.pi)
            return x == 0 ? 1 : sinc(x) * window
        case .lanczos: return sinc(x) * sinc(x / 3)
        case .bicubic:
            let near: Double = 1.5 * x - 2.5
            let far: Double = (x - 5) * x + 8
            if x < 1 { return near * x * x + 1 }
            return (far * x - 4) * -0.5
        }
    }
}

enum Channels {
    case rgb, bgr, grayscale
}

/// The old pixels that make a new one, along one axis.
private struct Taps {
    static let bits = 22
    static let whole = 1 << bits

    let first: Int
    let weights: [Int]

    func mix(_ bytes: [UInt8], _ start: Int, _ stride: Int) -> Int {
        var sum = Taps.whole / 2
        for tap in weights.indices {
            let place: Int = start + (first + tap) * stride
            sum += Int(bytes[place]) * weights[tap]
        }
        return min(max(sum >> Taps.bits, 0), 255)
    }
}

/// Resizes a picture and keeps its middle, with the very bytes that the model was verified on.
struct ImageSettings {
    let width: Int
    let height: Int
    let channels: Channels
    let resample: Resample
    var shortestSide: Int? = nil
    var stretchTo: (Int, Int)? = nil
    let roundsCropToEven: Bool

    func pixels(_ picture: ModelPicture) -> ModelTensor<Float> {
        var size = stretchTo ?? (picture.width, picture.height)
        if let side = shortestSide {
            let shortest = min(picture.width, picture.height)
            size = (side * picture.width / shortest, side * picture.height / shortest)
        }
        let columns = taps(picture.width, size.0, width)
        let rows = taps(picture.height, size.1, height)
        var narrowed = [UInt8]()
        narrowed.reserveCapacity(3 * width * picture.height)
        for y in 0..<picture.height {
            for index in 0..<(3 * width) {
                let start: Int = 3 * y * picture.width + index % 3
                narrowed.append(UInt8(columns[index / 3].mix(picture.rgb, start, 3)))
            }
        }
        let planes = (0..<3).map { (channel: Int) -> [Int] in
            (0..<(width * height)).map { (place: Int) -> Int in
                let start: Int = 3 * (place % width) + channel
                return rows[place / width].mix(narrowed, start, 3 * width)
            }
        }
        if channels == .grayscale {
            let shares = [19595, 38470, 7471]
            let gray = planes[0].indices.map { (place: Int) -> Float in
                var sum = 32768
                for channel in 0..<3 {
                    sum += shares[channel] * planes[channel][place]
                }
                return Float(sum >> 16)
            }
            return ModelTensor(gray, shape: [1, 1, height, width])
        }
        let ordered: [[Int]] = channels == .bgr ? Array(planes.reversed()) : planes
        return ModelTensor(ordered.joined().map { Float($0) }, shape: [1, 3, height, width])
    }

    /// For each of the `kept` pixels in the middle, once `old` have become `resized`. Any beyond those are black.
    private func taps(_ old: Int, _ resized: Int, _ kept: Int) -> [Taps] {
        let half = Double(resized - kept) / 2
        let margin = Int(half.rounded(roundsCropToEven ? .toNearestOrEven : .towardZero))
        let scale = Double(old) / Double(resized)
        return (margin..<(margin + kept)).map { (place: Int) -> Taps in
            if place < 0 || place >= resized { return Taps(first: 0, weights: []) }
            if old == resized { return Taps(first: place, weights: [Taps.whole]) }
            if resample != .nearest { return filtered((Double(place) + 0.5) * scale, max(scale, 1), old) }
            // Step by step, as the rounding decides between two pixels that are equally near.
            return Taps(first: Int(repeatElement(scale, count: place).reduce(scale / 2, +)), weights: [Taps.whole])
        }
    }

    private func filtered(_ centre: Double, _ spread: Double, _ old: Int) -> Taps {
        let reach = resample.reach * spread
        let first = max(Int(centre - reach + 0.5), 0)
        let end = min(Int(centre + reach + 0.5), old)
        let weights = (first..<end).map { (place: Int) -> Double in
            let offset: Double = Double(place) - centre + 0.5
            return resample.weight(offset * (1 / spread))
        }
        let total = weights.reduce(0, +)
        let scaled = weights.map { (weight: Double) -> Double in weight / total * Double(Taps.whole) }
        return Taps(first: first, weights: scaled.map { Int($0.rounded()) })
    }
}
