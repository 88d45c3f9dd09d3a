package tally;

/**
 * While one is open, its thread's operators are recorded for {@link NDArray#backward}, and dropout
 * is active.
 */
public final class Recording implements AutoCloseable {
  private final Thread thread = Thread.currentThread();
  private final boolean outermost;
  private boolean open = true;

  public Recording() { outermost = !Native.setRecording(true); }

  /** A second call does nothing. */
  @Override
  public void close() {
    if (Thread.currentThread() != thread) {
      throw new IllegalStateException("the recording belongs to the thread " + thread.getName());
    }
    if (open && outermost) Native.setRecording(false);
    open = false;
  }
}
