package tally;

/**
 * Something that holds native memory. That is freed by {@link #close}, by the {@link ResourceScope}
 * that it was made in, or some time after it becomes unreachable, whichever comes first.
 */
public abstract sealed class Resource
    implements AutoCloseable permits TallyRuntime, NDArray, Sequential, Optimizer {
  private final long handle; // Native code reads it.
  final Claim claim;

  Resource(long handle) {
    this.handle = handle;
    claim = new Claim(this, handle);
  }

  /**
   * Any thread may call this, any number of times. A call that is using the resource completes, and
   * later ones throw {@link IllegalStateException}.
   */
  @Override
  public final void close() {
    claim.release();
  }
}
