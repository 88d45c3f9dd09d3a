import java.util.Random;
import tally.*;

/** Teaches a small net to tell two spirals apart, then shows who owned the memory. */
public final class TrainMlp {
  private static final int BATCH = 256;

  private record Batch(NDArray points, NDArray arms) {}

  public static void main(String[] args) {
    try (var program = new ResourceScope()) {
      var runtime = new TallyRuntime();
      var net = new Sequential("mlp");
      net.dense(64, Activation.RELU).dense(64, Activation.RELU).dense(2).initialize(runtime);
      var optimizer = Optimizer.adam(net, 0.01);
      var random = new Random(1);

      for (int step = 0; step <= 400; step++) {
        // The scope frees the batch, the logits and the loss.
        try (var scope = new ResourceScope(); var recording = new Recording()) {
          Batch batch = spirals(runtime, random);
          NDArray loss = net.forward(batch.points()).crossEntropy(batch.arms());
          loss.backward();
          optimizer.step();
          if (step % 100 == 0) System.out.printf("step %3d  loss %.4f%n", step, loss.item());
        }
      }
      System.out.print("\n" + runtime.table());
    }
  }

  private static Batch spirals(TallyRuntime runtime, Random random) {
    var points = new float[2 * BATCH];
    var arms = new long[BATCH];
    for (int i = 0; i < BATCH; i++) {
      arms[i] = random.nextInt(2);
      double radius = random.nextDouble(0.2, 2);
      double angle = Math.PI * (1.5 * radius + arms[i]);
      points[2 * i] = (float) (radius * Math.cos(angle));
      points[2 * i + 1] = (float) (radius * Math.sin(angle));
    }
    return new Batch(runtime.array("points", points, BATCH, 2), runtime.array("arms", arms, BATCH));
  }
}
