package modelbundler;

/** How samples are timed. Each setter returns this object. */
public final class Options {
  int threads = 0; // as many as the app uses
  int loads = 5;
  int warmup = 5;
  int runs = 0; // as many as fit into the time
  double seconds = 1.5;

  /**
   * Sets the number of threads. ExecuTorch then replaces the thread pool of the whole process, so a
   * model that the app has loaded may crash on its next call. Without this, the pool stays as it is.
   */
  public Options threads(int count) {
    threads = atLeast(1, count, "threads");
    return this;
  }

  /** Sets how many fresh loads of the model time each sample. With 0, samples are only checked. */
  public Options loads(int count) {
    loads = atLeast(0, count, "loads");
    return this;
  }

  /** Sets the most untimed runs after each load's first. They get as much time as timed runs. */
  public Options warmup(int count) {
    warmup = atLeast(0, count, "warmup");
    return this;
  }

  /** Makes exactly this many timed runs after each load. */
  public Options runs(int count) {
    runs = atLeast(1, count, "runs");
    return this;
  }

  /** Sets the total time to spend on the timed runs of each sample. */
  public Options seconds(double total) {
    if (!(total >= 0) || Double.isInfinite(total)) {
      throw new IllegalArgumentException("seconds must be a number from 0 up, not " + total + ".");
    }
    seconds = total;
    return this;
  }

  private static int atLeast(int least, int count, String name) {
    if (count < least) {
      throw new IllegalArgumentException(
          name + " must be from " + least + " up, not " + count + ".");
    }
    return count;
  }
}
