package modelbundler;

import java.io.File;
import java.util.List;
import org.json.JSONException;
import org.pytorch.executorch.Module;

/**
 * Checks and times every sample and scenario of a .pte that was made with {@code model-bundler add
 * --self-test}. This takes seconds for each, so keep it off the main thread.
 */
public final class SelfTest {
  private SelfTest() {}

  public static Result run(File model, Options options) {
    return run(model, model.getName(), options);
  }

  /**
   * Runs the model, which the result calls {@code name}. What goes wrong in a sample is part of the
   * result.
   *
   * @throws IllegalArgumentException if the file is no model, or has no self-test
   */
  public static Result run(File model, String name, Options options) {
    try {
      Result result = new Result(name);
      for (Check check : Check.all(model, options.threads, samples(model, name, options))) {
        Sample sample = check.sample;
        if (!check.failed() && sample.notInJava.isEmpty() && options.loads > 0) {
          RuntimeLog log = new RuntimeLog();
          try {
            result.add(Timing.measure(model, options, sample, Result.DEVICE));
          } catch (RuntimeException | OutOfMemoryError error) {
            check = Check.error(sample, "while it was timed: " + log.explain(error));
          }
        }
        result.add(check);
      }
      return result;
    } catch (JSONException error) {
      throw new IllegalArgumentException(
          name + " has a damaged index. Bundle its samples again.", error);
    }
  }

  private static List<Sample> samples(File model, String name, Options options)
      throws JSONException {
    RuntimeLog log = new RuntimeLog();
    Module module;
    try {
      module = Replay.load(model, options.threads);
    } catch (RuntimeException error) {
      String cause = log.explain(error);
      throw new IllegalArgumentException(
          "Cannot load " + name + ": " + cause + ". Check that it is a whole .pte.", error);
    }
    try {
      return Sample.listedIn(module, name);
    } finally {
      module.destroy();
    }
  }
}
