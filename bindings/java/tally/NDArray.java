package tally;

import java.io.IOException;
import java.nio.file.Path;
import java.util.Arrays;
import java.util.List;
import java.util.Map;

/**
 * An array in native memory. Operators return a new one at once, and reading waits. Two operands
 * must have one type, and in arithmetic their shapes broadcast as in NumPy.
 */
public final class NDArray extends Resource {
  // In the order of TallyUnaryOp and TallyBinaryOp.
  private enum Unary { RELU, TANH, SIGMOID, SUM, MEAN, DETACH }
  private enum Binary { ADD, SUBTRACT, MULTIPLY, DIVIDE, MATMUL, CROSS_ENTROPY, MEAN_SQUARED_ERROR }

  NDArray(long handle) { super(handle); }

  public long[] shape() { return Native.arrayShape(this); }

  /** In row-major order, from any type. */
  public float[] toFloats() { return Native.arrayReadFloats(this, count()); }

  /** In row-major order, from any type that is not floating. */
  public long[] toLongs() { return Native.arrayReadLongs(this, count()); }

  /** The only element. */
  public float item() { return Native.arrayReadFloats(this, 1)[0]; }

  public NDArray plus(NDArray other) { return apply(Binary.ADD, other); }
  public NDArray plus(double number) { return apply(Binary.ADD, number); }
  public NDArray minus(NDArray other) { return apply(Binary.SUBTRACT, other); }
  public NDArray minus(double number) { return apply(Binary.SUBTRACT, number); }
  public NDArray times(NDArray other) { return apply(Binary.MULTIPLY, other); }
  public NDArray times(double number) { return apply(Binary.MULTIPLY, number); }
  public NDArray div(NDArray other) { return apply(Binary.DIVIDE, other); }
  public NDArray div(double number) { return apply(Binary.DIVIDE, number); }
  public NDArray matMul(NDArray other) { return apply(Binary.MATMUL, other); }

  public NDArray relu() { return apply(Unary.RELU); }
  public NDArray tanh() { return apply(Unary.TANH); }
  public NDArray sigmoid() { return apply(Unary.SIGMOID); }
  public NDArray sum() { return apply(Unary.SUM); }
  public NDArray mean() { return apply(Unary.MEAN); }

  /** The mean loss of these logits, [batch, classes], for integer labels, [batch]. */
  public NDArray crossEntropy(NDArray labels) { return apply(Binary.CROSS_ENTROPY, labels); }
  public NDArray meanSquaredError(NDArray target) {
    return apply(Binary.MEAN_SQUARED_ERROR, target);
  }

  /** The same memory, without the recorded history. */
  public NDArray detach() { return apply(Unary.DETACH); }

  /** Makes this a starting point of a {@link Recording}, with a gradient of zeros. */
  public void attachGrad() {
    Native.noteCaller();
    Native.attachGrad(this);
  }

  /** Replaces the gradients of the parameters and attached arrays that this was recorded from. */
  public void backward() {
    Native.noteCaller();
    Native.backward(this);
  }

  /** The gradient's own memory, which the next {@link #backward} overwrites. */
  public NDArray grad() { return new NDArray(Native.grad(this)); }

  /** Writes .npy if the file has that extension, and otherwise safetensors. */
  public static void save(Path file, Map<String, NDArray> arrays) throws IOException {
    var entries = List.copyOf(arrays.entrySet());
    var keys = new byte[entries.size()][];
    var values = new Resource[entries.size()];
    Arrays.setAll(keys, i -> Native.encode(entries.get(i).getKey()));
    Arrays.setAll(values, i -> entries.get(i).getValue());
    Native.saveArrays(Native.encode(file), keys, values);
  }

  private int count() { return Math.toIntExact(Arrays.stream(shape()).reduce(1, (a, b) -> a * b)); }

  private NDArray apply(Unary op) {
    Native.noteCaller();
    return new NDArray(Native.unary(op.ordinal(), this));
  }

  private NDArray apply(Binary op, NDArray other) {
    Native.noteCaller();
    return new NDArray(Native.binary(op.ordinal(), this, other));
  }

  private NDArray apply(Binary op, double number) {
    Native.noteCaller();
    return new NDArray(Native.binaryWithNumber(op.ordinal(), this, number));
  }
}
