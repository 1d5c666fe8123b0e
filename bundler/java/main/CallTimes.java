package modelbundler;

import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;

/** Microseconds, with a row for each run of a sample and a column for each call in it. */
final class CallTimes {
  private static final double MICROSECONDS = 1e6;

  final List<double[]> runs = new ArrayList<>();

  /** Returns the columns from {@code start} up to {@code end}. */
  CallTimes calls(int start, int end) {
    CallTimes part = new CallTimes();
    for (double[] run : runs) {
      part.runs.add(Arrays.copyOfRange(run, start, end));
    }
    return part;
  }

  /** Returns these columns, and after them those of the same runs in {@code later}. */
  CallTimes followedBy(CallTimes later) {
    CallTimes both = new CallTimes();
    for (int i = 0; i < runs.size(); i++) {
      double[] first = runs.get(i);
      double[] second = later.runs.get(i);
      double[] run = Arrays.copyOf(first, first.length + second.length);
      System.arraycopy(second, 0, run, first.length, second.length);
      both.runs.add(run);
    }
    return both;
  }

  double[] all() {
    int calls = runs.get(0).length;
    double[] all = new double[runs.size() * calls];
    for (int i = 0; i < runs.size(); i++) {
      System.arraycopy(runs.get(i), 0, all, i * calls, calls);
    }
    return all;
  }

  /** Returns the time of each run. */
  double[] totals() {
    double[] totals = new double[runs.size()];
    for (int i = 0; i < totals.length; i++) {
      totals[i] = sum(runs.get(i));
    }
    return totals;
  }

  double medianSeconds() {
    return median(totals()) / MICROSECONDS;
  }

  static double sum(double[] times) {
    double sum = 0;
    for (double time : times) {
      sum += time;
    }
    return sum;
  }

  static double median(double[] times) {
    return percentile(times, 50);
  }

  /** Interpolates between the two nearest times, as the host does. */
  static double percentile(double[] times, double percent) {
    double[] sorted = times.clone();
    Arrays.sort(sorted);
    double rank = (sorted.length - 1) * percent / 100;
    double below = sorted[(int) rank];
    return below + (sorted[(int) Math.ceil(rank)] - below) * (rank - (int) rank);
  }

  /** Returns the time since a reading of {@code System.nanoTime}, which is never zero. */
  static double since(long start) {
    return Math.max(System.nanoTime() - start, 1) / 1000.0;
  }
}
