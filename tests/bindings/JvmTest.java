import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.Collections;
import java.util.HashMap;
import java.util.Optional;
import java.util.concurrent.Callable;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.Executors;
import java.util.concurrent.atomic.AtomicReference;
import tally.*;

/** Each public method without arguments is a test, which CTest runs in a JVM of its own. */
public final class JvmTest {
  private static final int ROUNDS = 100_000;
  private static final int LENGTH = 2048;
  private static final long BYTES = 4L * LENGTH;
  private static final long BUDGET = 64L << 20;

  public static void main(String[] args) throws ReflectiveOperationException {
    JvmTest.class.getMethod(args[0]).invoke(null);
  }

  public static void scopesKeepMemoryFlat() {
    var runtime = new TallyRuntime(budgeted());
    var terms = new Terms(runtime);
    for (int round = 0; round < ROUNDS; round++) {
      try (var scope = new ResourceScope()) {
        terms.combine(round);
      }
    }
    Expect.equal(
        runtime.memory(), new MemoryStats(3 * BYTES, 7 * BYTES, 7 * BYTES, 3 + 4L * ROUNDS));
    terms.combine(0);
  }

  public static void collectingUnderPressureSurvivesWithoutScopes() {
    var runtime = new TallyRuntime(budgeted().collectUnderPressure(true));
    var terms = new Terms(runtime);
    for (int round = 0; round < ROUNDS; round++) terms.combine(round);
    Expect.equal(runtime.memory().peakBytes(), BUDGET);
  }

  public static void forgottenTemporariesExhaustTheBudgetByDefault() {
    var terms = new Terms(new TallyRuntime(budgeted()));
    Expect.fails(OutOfMemoryException.class, "budget 64.0 MiB", () -> {
      for (int round = 0; round < ROUNDS; round++) terms.combine(round);
    });
  }

  public static void threadsShareWhatACollectionFrees() throws Exception {
    var options = budgeted().memoryBudget(1024 * BYTES).collectUnderPressure(true);
    var terms = new Terms(new TallyRuntime(options));
    inThreads(4, () -> {
      for (int round = 0; round < 1500; round++) terms.combine(round);
      return null;
    });
  }

  public static void collectingSparesWhatIsReachable() {
    var runtime = new TallyRuntime(budgeted().memoryBudget(4 * BYTES).collectUnderPressure(true));
    var kept = new ArrayList<NDArray>();
    Expect.fails(OutOfMemoryException.class, "kept", () -> {
      while (true) kept.add(filled(runtime, "kept", 1));
    });
    Expect.equal(kept.size(), 4);
    kept.remove(0).close();
    for (NDArray array : kept) Expect.equal(array.plus(1).toFloats()[0], 2f);
  }

  public static void theCleanerFreesWhatTheProfileNames() throws InterruptedException {
    var runtime = new TallyRuntime();
    try (var scope = new ResourceScope()) {
      NDArray x = filled(runtime, "x", 1);
      NDArray forgotten = Optional.of(x).map(NDArray::relu).get(); // The JDK's lines do not count.
      int line = new Throwable().getStackTrace()[0].getLineNumber() - 1;
      Expect.equal(runtime.live().get(1),
          new Allocation("", "relu", "activation", "JvmTest.java:" + line, BYTES, BYTES));
      Expect.equal(forgotten.shape(), new long[] {LENGTH});
      forgotten = null;
      collectDownTo(runtime, BYTES);
      Expect.equal(x.toFloats()[0], 1f);
    }
    Expect.equal(runtime.atPeak().size(), 2);
  }

  public static void scopesNestAndUseAfterCloseThrows() throws Exception {
    var runtime = new TallyRuntime();
    var outer = new ResourceScope();
    NDArray x = runtime.array("x", new float[] {1, 2}, 2);
    NDArray temporary;
    NDArray result;
    try (var inner = new ResourceScope()) {
      temporary = x.times(2);
      result = inner.moveOut(temporary.plus(1));
      Expect.fails(IllegalArgumentException.class, "not in this scope", () -> inner.moveOut(x));
    }
    Expect.fails(IllegalStateException.class, "array has been released", temporary::toFloats);
    Expect.fails(IllegalStateException.class, "released", () -> x.plus(temporary));
    temporary.close();
    inThreads(1, () -> {
      Expect.fails(IllegalStateException.class, "belongs to the thread main", outer::close);
      return null;
    });

    outer.moveOut(result);
    new ResourceScope();
    x.times(3);
    outer.close();
    outer.close();
    Expect.equal(runtime.live().size(), 1);
    runtime.close();
    Expect.fails(IllegalStateException.class, "runtime has been released", runtime::memory);
    Expect.equal(result.toFloats(), new float[] {3, 5});
  }

  public static void closingRacesWithUseAndTheCleaner() throws Exception {
    var runtime = new TallyRuntime();
    var shared = new AtomicReference<NDArray>(filled(runtime, "", 1));
    inThreads(3, () -> {
      for (int round = 0; round < 3000; round++) race(runtime, shared, round);
      return null;
    });
    shared.set(null);
    collectDownTo(runtime, 0);
  }

  public static void closingRacesWithExit() throws InterruptedException {
    closingRacesWithTheEndOfMain();
    System.exit(0);
  }

  public static void closingRacesWithTheEndOfMain() throws InterruptedException {
    var runtime = new TallyRuntime();
    var shared = new AtomicReference<NDArray>(filled(runtime, "", 1));
    var busy = new CountDownLatch(2000);
    for (int i = 0; i < 3; i++) {
      var thread = new Thread(() -> {
        for (int round = 0;; round++, busy.countDown()) {
          race(runtime, shared, round);
          // This one is forgotten with a kernel pending.
          if (round % 100 == 0) new TallyRuntime().array("", new float[1 << 18], 1 << 18).tanh();
        }
      });
      thread.setDaemon(true);
      thread.start();
    }
    Runtime.getRuntime().addShutdownHook(new Thread(() -> {
      shared.get().close();
      System.gc();
    }));
    busy.await();
  }

  public static void operatorsAndGradientsAreRight() {
    var runtime = new TallyRuntime();
    NDArray a = runtime.array("a", new float[] {-2, 6}, 2);
    NDArray b = runtime.array("b", new float[] {4, 2}, 2);
    Expect.equal(a.minus(b).div(b).plus(1).times(b).toFloats(), new float[] {-2, 6});
    Expect.equal(a.relu().div(2).minus(1).sum().item(), 1f);
    Expect.equal(a.matMul(b).plus(a.mean()).plus(a.meanSquaredError(b)).item(), 32f);
    Expect.equal(Math.round(1000 * a.tanh().toFloats()[0]), -964);
    Expect.equal(Math.round(1000 * a.sigmoid().toFloats()[0]), 119);
    long[] labels = {Long.MAX_VALUE, -1};
    Expect.equal(runtime.array("", labels, 2, 1).toLongs(), labels);

    a.attachGrad();
    var earlier = new Recording();
    try (var recording = new Recording()) {
      earlier.close();
      earlier.close();
      new Recording().close();
      a.times(a).plus(a.detach()).backward();
    }
    Expect.equal(a.grad().toFloats(), new float[] {-4, 12});
    Expect.fails(IllegalArgumentException.class, "record", a.sum()::backward);

    var net =
        new Sequential("net").dense(4, Activation.GELU).dropout(0).dense(1).initialize(runtime);
    var sgd = Optimizer.sgd(net, 0, 0.9);
    sgd.setLearningRate(0.01);
    float before = net.forward(b).item();
    try (var recording = new Recording()) {
      net.forward(b).backward();
    }
    sgd.step();
    Expect.that(net.forward(b).item() < before, before);
  }

  public static void namesPathsAndErrorsSurviveTheCrossing() throws IOException {
    String name = "größe 重み 🧮"; // The last is where JNI's encoding departs from UTF-8.
    var runtime = new TallyRuntime();
    NDArray x = runtime.array(name, new float[] {1, 2}, 1, 2);
    var net = new Sequential(name).dense(1).initialize(runtime);
    var other = new Sequential("other").dense(1).initialize(runtime);
    float expected = net.forward(x).item();
    Expect.equal(runtime.live().get(0).name(), name);
    Expect.that(runtime.table().contains(name), runtime.table());

    Path file = Files.createTempFile(name, ".safetensors");
    try {
      net.save(file);
      Expect.that(Files.size(file) > 0, file);
      other.load(file);
      Expect.equal(other.forward(x).item(), expected);

      var arrays = new HashMap<String, NDArray>();
      for (int i = 0; i < 100; i++) arrays.put(name + i, x.plus(i));
      NDArray.save(file, arrays);
      Expect.equal(runtime.load(file).keySet(), arrays.keySet());
      Expect.equal(runtime.load(file).get(name + 7).toFloats(), new float[] {8, 9});
      Expect.that(runtime.live().size() > arrays.size(), runtime.live());
    } finally {
      Files.delete(file);
    }
    Expect.fails(IOException.class, file.toString(), () -> runtime.load(file));
    Expect.fails(IllegalArgumentException.class, name + " has shape [1, 2]", x::item);
    Expect.fails(IllegalArgumentException.class, "U+0000", () -> new Sequential("a\0b"));
    Expect.fails(IllegalArgumentException.class, "-1", () -> budgeted().memoryBudget(-1));
    Expect.fails(NullPointerException.class, "null", () -> x.plus(null));
  }

  private record Terms(NDArray x, NDArray y, NDArray z) {
    Terms(TallyRuntime runtime) {
      this(filled(runtime, "x", 1), filled(runtime, "y", 10), filled(runtime, "z", 100));
    }

    void combine(int round) {
      NDArray result = x.times(2).plus(y.times(3)).plus(z);
      if (round % 1000 == 0) Expect.equal(result.toFloats()[LENGTH - 1], 132f);
    }
  }

  private static TallyRuntime.Options budgeted() {
    return new TallyRuntime.Options().threads(1).memoryBudget(BUDGET);
  }

  private static NDArray filled(TallyRuntime runtime, String name, float value) {
    var values = new float[LENGTH];
    Arrays.fill(values, value);
    return runtime.array(name, values, LENGTH);
  }

  /** Uses an array that other threads close, and leaves some arrays to the Cleaner. */
  private static void race(TallyRuntime runtime, AtomicReference<NDArray> shared, int round) {
    // A chain of unreachable operands must never look closed.
    shared.getAndSet(filled(runtime, "", 0).plus(2).minus(1)).close();
    try (var scope = new ResourceScope()) {
      NDArray x = shared.get();
      Expect.equal(x.plus(x).toFloats()[0], 2f);
    } catch (IllegalStateException closed) {
      Expect.that(closed.getMessage().contains("released"), closed);
    }
    if (round % 500 == 0) System.gc();
  }

  private static void collectDownTo(TallyRuntime runtime, long bytes) throws InterruptedException {
    for (int tries = 0; tries < 1000 && runtime.memory().liveBytes() > bytes; tries++) {
      System.gc();
      Thread.sleep(20);
    }
    Expect.equal(runtime.memory().liveBytes(), bytes);
  }

  private static void inThreads(int count, Callable<Void> work) throws Exception {
    var pool = Executors.newFixedThreadPool(count);
    try {
      for (var outcome : pool.invokeAll(Collections.nCopies(count, work))) outcome.get();
    } finally {
      pool.shutdown();
    }
  }
}
