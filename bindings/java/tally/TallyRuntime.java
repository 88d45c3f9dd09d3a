package tally;

import java.io.IOException;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;

/** An engine, one device's memory, and its profile. What is made on it may outlive it. */
public final class TallyRuntime extends Resource {
  /** By default: the CPU, every core, the seed 0 and no budget. */
  public static final class Options {
    private int threads;
    private boolean useGpu;
    private int gpuIndex;
    private long seed;
    private long memoryBudget;
    private boolean collectUnderPressure;

    public Options threads(int count) {
      threads = count;
      return this;
    }

    public Options gpu(int index) {
      useGpu = true;
      gpuIndex = index;
      return this;
    }

    public Options seed(long value) {
      seed = value;
      return this;
    }

    /** 0 is no limit. */
    public Options memoryBudget(long bytes) {
      if (bytes < 0) throw new IllegalArgumentException("the memory budget is " + bytes + " bytes");
      memoryBudget = bytes;
      return this;
    }

    /**
     * Whether to call {@link System#gc}, and free what was forgotten, before throwing {@link
     * OutOfMemoryException}. It is off by default, because a collection stops every thread.
     */
    public Options collectUnderPressure(boolean collect) {
      collectUnderPressure = collect;
      return this;
    }
  }

  public TallyRuntime() { this(new Options()); }

  public TallyRuntime(Options options) {
    super(Native.runtimeCreate(options.threads, options.useGpu, options.gpuIndex, options.seed,
        options.memoryBudget, options.collectUnderPressure));
  }

  /** A float32 copy of values in row-major order. The name is for the profile, and may be empty. */
  public NDArray array(String name, float[] values, long... shape) {
    Native.noteCaller();
    return new NDArray(Native.arrayCreate(this, Native.encode(name), values, shape));
  }

  /** Likewise of int64, as for labels. */
  public NDArray array(String name, long[] values, long... shape) {
    Native.noteCaller();
    return new NDArray(Native.arrayCreate(this, Native.encode(name), values, shape));
  }

  /** Reads safetensors, .npy, .npz, MXNet .params or IDX. An unnamed array has the key "0". */
  public Map<String, NDArray> load(Path file) throws IOException {
    Native.noteCaller();
    var entries = new ArrayList<Map.Entry<String, NDArray>>();
    Native.loadArrays(this, Native.encode(file), entries);
    var arrays = new LinkedHashMap<String, NDArray>();
    entries.forEach(entry -> arrays.put(entry.getKey(), entry.getValue()));
    return arrays;
  }

  public MemoryStats memory() {
    long[] counters = Native.profileStats(this);
    return new MemoryStats(counters[0], counters[1], counters[2], counters[3]);
  }

  /** Who owns the memory now, oldest first. */
  public List<Allocation> live() { return rows(false); }

  /** Who owned it at the peak. */
  public List<Allocation> atPeak() { return rows(true); }

  /** The peak as text: blocks down, roles across. */
  public String table() { return Native.decode(Native.profileTable(this)); }

  private List<Allocation> rows(boolean atPeak) {
    var rows = new ArrayList<Allocation>();
    Native.profileRows(this, atPeak, rows);
    return rows;
  }
}
