package tally;

/**
 * The budget or the system has refused native memory. The message names the largest owners. Every
 * array is intact, so the program may free some and go on.
 */
public final class OutOfMemoryException extends TallyException {
  private static final long serialVersionUID = 1;

  OutOfMemoryException(String message) { super(message); }
}
