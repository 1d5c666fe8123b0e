package modelbundler;

import java.io.File;
import org.json.JSONArray;
import org.json.JSONException;
import org.json.JSONObject;

/** Times one sample on several fresh loads of the model, which stand in for processes. */
final class Timing {
  private static final int LEAST_RUNS = 5;
  private static final int MOST_RUNS = 10000;

  private final File model;
  private final Options options;
  private final Sample sample;
  private final CallTimes times = new CallTimes();
  private final JSONArray processes = new JSONArray();
  private final double[] loadUs;
  private final double[] firstUs;
  private final double[] regenerateUs;
  private Replay replay;
  private boolean reload;
  private int restores;

  private Timing(File model, Options options, Sample sample) {
    this.model = model;
    this.options = options;
    this.sample = sample;
    reload = sample.reload;
    loadUs = new double[options.loads];
    firstUs = new double[options.loads];
    regenerateUs = new double[options.loads];
  }

  /** Returns the sample's row of the result. */
  static JSONObject measure(File model, Options options, Sample sample, String device)
      throws JSONException {
    Timing timing = new Timing(model, options, sample);
    try {
      for (int load = 0; load < options.loads; load++) {
        timing.measureLoad(load);
      }
      return timing.row(device);
    } finally {
      timing.unload();
    }
  }

  private void measureLoad(int load) throws JSONException {
    load();
    loadUs[load] = replay.loadUs;
    regenerateUs[load] = replay.regenerateUs;
    firstUs[load] = CallTimes.sum(replay.time());
    JSONArray warmup = new JSONArray();
    long deadline = deadline();
    while (warmup.length() < options.warmup && System.nanoTime() - deadline < 0) {
      warmup.put(CallTimes.sum(run()));
    }
    JSONArray timed = new JSONArray();
    deadline = deadline();
    while (!enough(timed.length(), deadline)) {
      double[] run = run();
      times.runs.add(run);
      timed.put(CallTimes.sum(run));
    }
    processes.put(
        new JSONObject()
            .put("load_us", loadUs[load])
            .put("first_us", firstUs[load])
            .put("warmup_us", warmup)
            .put("times_us", timed));
  }

  private long deadline() {
    return System.nanoTime() + (long) (1e9 * options.seconds / options.loads);
  }

  private boolean enough(int runs, long deadline) {
    if (options.runs > 0) {
      return runs >= options.runs;
    }
    return runs >= MOST_RUNS || (runs >= LEAST_RUNS && System.nanoTime() - deadline >= 0);
  }

  /** Times one run. A model whose state overruns is loaded again before each, untimed. */
  private double[] run() {
    if (!reload) {
      try {
        return replay.time();
      } catch (RuntimeException overrun) {
        reload = true; // any other cause comes up again below
      }
    }
    load();
    restores++;
    return replay.time();
  }

  private void load() {
    unload();
    replay = new Replay(model, options.threads, sample);
  }

  private void unload() {
    if (replay != null) {
      replay.close();
      replay = null;
    }
  }

  private JSONObject row(String device) throws JSONException {
    double[] totals = times.totals();
    JSONObject row =
        sample.row(device)
            .put("threads", options.threads)
            .put("engine", "executorch")
            .put("inputs", sample.digest)
            .put("median_us", CallTimes.median(totals))
            .put("median_low_us", JSONObject.NULL)
            .put("median_high_us", JSONObject.NULL)
            .put("p90_us", CallTimes.percentile(totals, 90))
            .put("p99_us", CallTimes.percentile(totals, 99))
            .put("load_us", CallTimes.median(loadUs))
            .put("first_us", CallTimes.median(firstUs))
            .put("regenerate_us", CallTimes.median(regenerateUs))
            .put("peak_memory_bytes", JSONObject.NULL)
            .put("warnings", new JSONArray())
            .put("operators", new JSONArray())
            .put("processes", processes)
            .put("restores", restores);
    JSONArray steps = new JSONArray();
    int start = 0;
    for (int position = 0; position < sample.steps.size(); position++) {
      Step step = sample.steps.get(position);
      int calls = replay.callCount(position);
      CallTimes own = times.calls(start, start + calls);
      step.addFigures(row, times.calls(0, start), own);
      steps.put(
          new JSONObject()
              .put("method", step.method)
              .put("calls", calls)
              .put("median_us", CallTimes.median(own.totals())));
      start += calls;
    }
    return start > 1 ? row.put("steps", steps) : row;
  }
}
