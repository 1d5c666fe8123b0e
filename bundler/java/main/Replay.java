package modelbundler;

import java.io.Closeable;
import java.io.File;
import java.util.ArrayList;
import java.util.List;
import org.pytorch.executorch.EValue;
import org.pytorch.executorch.Module;

/** A freshly loaded model, and so one in its saved state, that times the calls of one sample. */
final class Replay implements Closeable {
  // Module.load takes 0 for half of the processors, and leaves the pool alone only below that.
  private static final int KEEP_THREAD_POOL = -1;

  final double loadUs;
  final double regenerateUs; // of the first step's inputs
  private final Module module;
  private final Sample sample;
  private final List<List<EValue[]>> calls = new ArrayList<>(); // the arguments, by step and call
  private final EValue[][] results; // of the last call of each step that a link reads
  private final boolean[] linked;
  private EValue[] arguments; // a field, as an output may lie in an argument's memory

  Replay(File model, int threads, Sample sample) {
    this.sample = sample;
    results = new EValue[sample.steps.size()][];
    linked = new boolean[sample.steps.size()];
    long start = System.nanoTime();
    module = load(model, threads);
    try {
      for (Step step : sample.steps) {
        module.loadMethod(step.method);
      }
      loadUs = CallTimes.since(start);
      double[] regenerating = new double[sample.steps.size()];
      for (int position = 0; position < regenerating.length; position++) {
        regenerating[position] = prepare(sample.steps.get(position));
      }
      regenerateUs = regenerating[0];
    } catch (RuntimeException | OutOfMemoryError error) {
      module.destroy();
      throw error;
    }
  }

  static Module load(File model, int threads) {
    return Module.load(model.getPath(), Module.LOAD_MODE_MMAP, threads > 0 ? threads : KEEP_THREAD_POOL);
  }

  /** Makes the arguments of a step's calls, and returns the time that the model took for that. */
  private double prepare(Step step) {
    module.loadMethod(step.inputs);
    long start = System.nanoTime();
    EValue[] stored = module.execute(step.inputs);
    double elapsed = CallTimes.since(start);
    calls.add(step.calls(Values.copies(stored)));
    for (Step.Link link : step.links) {
      linked[link.step] = true;
    }
    return elapsed;
  }

  int callCount(int position) {
    return calls.get(position).size();
  }

  /** Makes every call, and returns the time of each. */
  double[] time() {
    int count = 0;
    for (List<EValue[]> step : calls) {
      count += step.size();
    }
    double[] times = new double[count];
    int next = 0;
    for (int position = 0; position < calls.size(); position++) {
      String method = sample.steps.get(position).method;
      for (int call = 0; call < callCount(position); call++) {
        feed(position, call);
        long start = System.nanoTime();
        EValue[] outputs = module.execute(method, arguments);
        times[next++] = CallTimes.since(start);
        keep(position, outputs);
      }
    }
    return times;
  }

  private void feed(int position, int call) {
    arguments = calls.get(position).get(call).clone();
    for (Step.Link link : sample.steps.get(position).links) {
      // The first call of a step has no state to be fed, and takes what is stored.
      if (call > 0 || link.step < position) {
        arguments[link.to] = results[link.step][link.from];
      }
    }
  }

  private void keep(int position, EValue[] outputs) {
    if (linked[position]) {
      results[position] = Values.copies(outputs);
    }
  }

  @Override
  public void close() {
    module.destroy();
  }
}
