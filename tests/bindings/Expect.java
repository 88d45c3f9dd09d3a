import java.util.Arrays;
import java.util.Objects;

/** Assertions, so that the tests need nothing but a JDK. */
final class Expect {
  interface Action {
    void run() throws Exception;
  }

  private Expect() {}

  static void that(boolean condition, Object detail) {
    if (!condition) throw new AssertionError(detail);
  }

  static void equal(Object actual, Object expected) {
    if (Objects.deepEquals(actual, expected)) return;
    throw new AssertionError("unequal: " + Arrays.deepToString(new Object[] {actual, expected}));
  }

  static void fails(Class<? extends Exception> type, String text, Action action) {
    try {
      action.run();
    } catch (Exception thrown) {
      if (thrown.getClass() == type && thrown.getMessage().contains(text)) return;
      throw new AssertionError("expected " + type + " with \"" + text + "\"", thrown);
    }
    throw new AssertionError("expected " + type);
  }
}
