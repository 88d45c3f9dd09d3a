package tally;

import java.util.Collections;
import java.util.LinkedHashSet;
import java.util.Set;

/**
 * Closes the resources that its thread makes while it is the innermost open scope.
 *
 * <pre>{@code
 * try (var scope = new ResourceScope()) {
 *   return scope.moveOut(x.times(2).plus(y));
 * }
 * }</pre>
 */
public final class ResourceScope implements AutoCloseable {
  private static final ThreadLocal<ResourceScope> INNERMOST = new ThreadLocal<>();

  // Kept here, not in a scope of the C API, so that closing also relieves the Cleaner of them.
  final Set<Claim> members = Collections.synchronizedSet(new LinkedHashSet<>());
  private final Thread thread = Thread.currentThread();
  private final ResourceScope outer = innermost();
  private boolean open = true;

  public ResourceScope() { INNERMOST.set(this); }

  static ResourceScope innermost() { return INNERMOST.get(); }

  /** Passes a resource of this scope to the scope around it, or else to the caller. */
  public <T extends Resource> T moveOut(T resource) {
    requireOwnThread();
    if (!resource.claim.move(this, outer)) {
      throw new IllegalArgumentException("the resource is closed, or not in this scope");
    }
    return resource;
  }

  /** Also closes any scope inside this one that is still open. A second call does nothing. */
  @Override
  public void close() {
    requireOwnThread();
    while (open) innermost().leave();
  }

  private void leave() {
    open = false;
    INNERMOST.set(outer);
    for (Claim claim : members.toArray(new Claim[0])) claim.release();
  }

  private void requireOwnThread() {
    if (Thread.currentThread() != thread) {
      throw new IllegalStateException("the scope belongs to the thread " + thread.getName());
    }
  }
}
