package tally;

import java.lang.ref.Cleaner;
import java.lang.ref.PhantomReference;
import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.atomic.AtomicLong;

/**
 * The duty to release one resource's handle, once. It does not keep the resource reachable, so the
 * Cleaner can free one that is forgotten inside a scope.
 */
final class Claim extends PhantomReference<Resource> {
  private static final int MAX_COLLECTIONS = 32;
  private static final Cleaner CLEANER = Cleaner.create();
  private static final Set<Claim> OPEN = ConcurrentHashMap.newKeySet();
  private static final AtomicLong RELEASES = new AtomicLong();
  private static final ThreadLocal<Long> RELEASES_AT_LAST_COLLECTION = new ThreadLocal<>();

  private final long handle;
  private final Cleaner.Cleanable cleanable;
  private ResourceScope scope; // Null outside every scope.

  Claim(Resource owner, long handle) {
    super(owner, null);
    this.handle = handle;
    OPEN.add(this);
    move(null, ResourceScope.innermost());
    cleanable = CLEANER.register(owner, this::releaseOnce);
  }

  /** Returns whether the claim was open, and in the scope {@code from}. */
  synchronized boolean move(ResourceScope from, ResourceScope to) {
    if (scope != from || !OPEN.contains(this)) return false;
    if (from != null) from.members.remove(this);
    if (to != null) to.members.add(this);
    scope = to;
    return true;
  }

  /** On return the handle is released, even if another thread had begun to do that. */
  void release() {
    releaseOnce();
    cleanable.clean();
  }

  private synchronized void releaseOnce() {
    if (!move(scope, null)) return;
    Native.release(handle);
    RELEASES.incrementAndGet();
    OPEN.remove(this);
  }

  /**
   * Runs the collector, and releases what it finds without waiting for the Cleaner. Returns whether
   * a request for memory is worth trying again.
   */
  static boolean collectForgotten(int attempt) {
    System.gc();
    for (Claim claim : OPEN) {
      if (claim.refersTo(null)) claim.releaseOnce();
    }
    // Other threads may take what is freed, so go on for as long as anything is.
    long releases = RELEASES.get();
    boolean hopeful = attempt == 0 || releases != RELEASES_AT_LAST_COLLECTION.get();
    RELEASES_AT_LAST_COLLECTION.set(releases);
    return hopeful && attempt + 1 < MAX_COLLECTIONS;
  }
}
