package tally;

/** A native failure that no standard exception fits, such as a missing GPU. */
public class TallyException extends RuntimeException {
  private static final long serialVersionUID = 1;

  TallyException(String message) { super(message); }
}
