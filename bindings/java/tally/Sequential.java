package tally;

import java.io.IOException;
import java.nio.file.Path;

/** A net that applies its layers in order. Threads that share it take turns. */
public final class Sequential extends Resource {
  /** The name begins the path of each layer in the profile: "mlp:dense0". */
  public Sequential(String name) { super(Native.netCreate(Native.encode(name))); }

  /** Adds a dense layer. Its first input fixes how many features it takes. */
  public Sequential dense(long units, Activation activation) {
    Native.netAddDense(this, units, activation.ordinal());
    return this;
  }

  public Sequential dense(long units) { return dense(units, Activation.NONE); }

  public Sequential dropout(double rate) {
    Native.netAddDropout(this, rate);
    return this;
  }

  /** Comes after the last layer, and before any other use. */
  public Sequential initialize(TallyRuntime runtime) {
    Native.noteCaller();
    Native.netInitialize(this, runtime);
    return this;
  }

  public NDArray forward(NDArray x) {
    Native.noteCaller();
    return new NDArray(Native.netForward(this, x));
  }

  /** Writes the weights as safetensors, under PyTorch's keys. */
  public void save(Path file) throws IOException { Native.netSave(this, Native.encode(file)); }

  /** A file that does not fit this net changes nothing. */
  public void load(Path file) throws IOException {
    Native.noteCaller();
    Native.netLoad(this, Native.encode(file));
  }
}
