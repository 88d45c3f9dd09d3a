package tally;

/**
 * A device's counters.
 *
 * @param reservedBytes live or cached
 */
public record MemoryStats(long liveBytes, long peakBytes, long reservedBytes, long allocations) {}
