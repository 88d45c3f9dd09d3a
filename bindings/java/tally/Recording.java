package tally;

/**
 * While one is open, its thread's operators are recorded for {@link NDArray#backward}, and dropout
 * is active.
 */
public final class Recording implements AutoCloseable {
  private static final ThreadLocal<Integer> OPEN_COUNT = ThreadLocal.withInitial(() -> 0);

  private final Thread thread = Thread.currentThread();
  private boolean open = true;

  public Recording() { OPEN_COUNT.set(OPEN_COUNT.get() + 1); }

  static boolean isOn() { return OPEN_COUNT.get() > 0; }

  /** A second call does nothing. */
  @Override
  public void close() {
    if (Thread.currentThread() != thread) {
      throw new IllegalStateException("the recording belongs to the thread " + thread.getName());
    }
    if (open) OPEN_COUNT.set(OPEN_COUNT.get() - 1);
    open = false;
  }
}
