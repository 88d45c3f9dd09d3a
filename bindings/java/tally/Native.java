package tally;

import static java.nio.charset.StandardCharsets.UTF_8;

import java.io.IOException;
import java.nio.charset.Charset;
import java.nio.file.Path;
import java.util.Collection;
import java.util.Map;

/**
 * The C API. Methods take resources rather than their handles, which keeps them from the Cleaner
 * until the call returns.
 */
final class Native {
  private static final StackWalker STACK = StackWalker.getInstance();
  private static final String OWN_CLASSES = Native.class.getPackageName() + ".";
  private static final Charset PATH_CHARSET =
      Charset.forName(System.getProperty("native.encoding"));

  static { System.loadLibrary("tally_jni"); }

  private Native() {}

  /** Tells the C API which line of the program makes the next call, and whether it records. */
  static void noteCaller() {
    var caller = STACK.walk(frames -> frames.dropWhile(Native::isLibrary).findFirst());
    String file = caller.map(StackWalker.StackFrame::getFileName).orElse(null);
    if (file == null) {
      setSource(new byte[0], 0);
    } else {
      setSource(encode(file), caller.get().getLineNumber());
    }
    setRecording(Recording.isOn());
  }

  // The JDK is the direct caller of a method reference, as in stream.map(NDArray::relu).
  private static boolean isLibrary(StackWalker.StackFrame frame) {
    String name = frame.getClassName();
    if (name.startsWith("java.") || name.startsWith("jdk.")) return true;
    return name.startsWith(OWN_CLASSES) && name.indexOf('.', OWN_CLASSES.length()) < 0;
  }

  static byte[] encode(String text) {
    if (text.indexOf('\0') >= 0) {
      throw new IllegalArgumentException("a name holds U+0000: " + text.replace("\0", "\\0"));
    }
    return text.getBytes(UTF_8);
  }

  static byte[] encode(Path path) { return path.toFile().getPath().getBytes(PATH_CHARSET); }

  static String decode(byte[] text) { return new String(text, UTF_8); }

  // Native code calls these four.

  private static void raise(int status, byte[] text) throws IOException {
    String message = decode(text);
    switch (status) { // As TallyStatus.
      case 1 -> throw new IllegalArgumentException(message);
      case 2 -> throw new IllegalStateException(message);
      case 3 -> throw new OutOfMemoryException(message);
      case 4 -> throw new IOException(message);
      default -> throw new TallyException(message);
    }
  }

  private static void addArray(
      Collection<Map.Entry<String, NDArray>> into, byte[] key, long handle) {
    into.add(Map.entry(decode(key), new NDArray(handle)));
  }

  private static void addRow(Collection<Allocation> into, byte[] scope, byte[] name, byte[] role,
      byte[] source, long requestedBytes, long actualBytes) {
    into.add(new Allocation(
        decode(scope), decode(name), decode(role), decode(source), requestedBytes, actualBytes));
  }

  private static boolean collect(int attempt) { return Claim.collectForgotten(attempt); }

  static native void release(long handle);
  static native long runtimeCreate(
      int threads, boolean useGpu, int gpuIndex, long seed, long memoryBudget, boolean collect);

  static native long arrayCreate(Resource runtime, byte[] name, float[] values, long[] shape);
  static native long arrayCreate(Resource runtime, byte[] name, long[] values, long[] shape);
  static native long[] arrayShape(Resource array);
  static native float[] arrayReadFloats(Resource array, int count);
  static native long[] arrayReadLongs(Resource array, int count);

  static native long unary(int op, Resource x);
  static native long binary(int op, Resource a, Resource b);
  static native long binaryWithNumber(int op, Resource a, double b);

  private static native void setRecording(boolean recording);
  static native void attachGrad(Resource array);
  static native void backward(Resource loss);
  static native long grad(Resource array);

  static native long netCreate(byte[] name);
  static native void netAddDense(Resource net, long units, int activation);
  static native void netAddDropout(Resource net, double rate);
  static native void netInitialize(Resource net, Resource runtime);
  static native long netForward(Resource net, Resource x);

  static native long sgdCreate(Resource net, double learningRate, double momentum);
  static native long adamCreate(Resource net, double learningRate);
  static native void setLearningRate(Resource optimizer, double learningRate);
  static native void optimizerStep(Resource optimizer);

  static native void saveArrays(byte[] path, byte[][] keys, Resource[] arrays) throws IOException;
  static native void loadArrays(Resource runtime, byte[] path,
      Collection<Map.Entry<String, NDArray>> into) throws IOException;
  static native void netSave(Resource net, byte[] path) throws IOException;
  static native void netLoad(Resource net, byte[] path) throws IOException;

  private static native void setSource(byte[] file, int line);
  static native long[] profileStats(Resource runtime);
  static native void profileRows(Resource runtime, boolean atPeak, Collection<Allocation> into);
  static native byte[] profileTable(Resource runtime);
}
