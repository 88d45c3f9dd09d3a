package tally;

/**
 * One row of a memory profile.
 *
 * @param scope the path of a layer, such as "mlp:dense0", or empty
 * @param role "parameter", "activation" and so on
 * @param source the line that made it, such as "Train.java:42"
 * @param actualBytes after the pool's rounding
 */
public record Allocation(
    String scope, String name, String role, String source, long requestedBytes, long actualBytes) {}
