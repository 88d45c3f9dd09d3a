package tally;

/** Updates a net's parameters from their gradients, by PyTorch's formulas. */
public final class Optimizer extends Resource {
  private Optimizer(long handle) { super(handle); }

  public static Optimizer sgd(Sequential net, double learningRate, double momentum) {
    return new Optimizer(Native.sgdCreate(net, learningRate, momentum));
  }

  public static Optimizer adam(Sequential net, double learningRate) {
    return new Optimizer(Native.adamCreate(net, learningRate));
  }

  public void setLearningRate(double learningRate) { Native.setLearningRate(this, learningRate); }

  /** Updates the parameters that {@link NDArray#backward} has reached since the last step. */
  public void step() {
    Native.noteCaller();
    Native.optimizerStep(this);
  }
}
