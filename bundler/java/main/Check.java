package modelbundler;

import java.io.File;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.Locale;
import org.json.JSONException;
import org.json.JSONObject;
import org.pytorch.executorch.EValue;
import org.pytorch.executorch.Module;
import org.pytorch.executorch.Tensor;

/** The result of checking one sample or scenario. */
public final class Check {
  private static final String ONE_CALL = "run_bundled_self_test";
  private static final String OLDER =
      "its self-test is older than this library; renew it with `model-bundler add --self-test`";

  /** Only {@code OK} is a pass. */
  public enum Status {
    OK,
    /** The model cannot judge all of its outputs. */
    UNCHECKED,
    WRONG_OUTPUT,
    ERROR;

    String words() {
      return name().toLowerCase(Locale.ROOT).replace('_', ' ');
    }
  }

  public final Status status;

  /** Why it did not pass; empty if it did. */
  public final String detail;

  /** The worst error, as a multiple of what is allowed; NaN if there is no such figure. */
  public final float score;

  final Sample sample;

  private Check(Sample sample, Status status, String detail, float score) {
    this.sample = sample;
    this.status = status;
    this.detail = detail;
    this.score = score;
  }

  /** Checks every sample on one load of the model, most of them with run_bundled_self_test. */
  static List<Check> all(File model, int threads, List<Sample> samples) {
    float[] scores = null;
    String failure = null;
    RuntimeLog log = new RuntimeLog();
    Module module = Replay.load(model, threads);
    try {
      if (Arrays.asList(module.getMethods()).contains(ONE_CALL)) {
        scores = module.execute(ONE_CALL)[0].toTensor().getDataAsFloatArray();
      }
    } catch (RuntimeException | OutOfMemoryError error) {
      failure = log.explain(error);
    } finally {
      module.destroy();
    }
    List<Check> checks = new ArrayList<>();
    int next = 0;
    for (Sample sample : samples) {
      if (!sample.leftOut.isEmpty() || (scores == null && failure == null)) {
        checks.add(alone(model, threads, sample));
      } else {
        checks.add(failure == null ? scored(sample, scores[next++]) : error(sample, failure));
      }
    }
    return checks;
  }

  /** A sample that run_bundled_self_test leaves out has its own check, but a scenario has none. */
  private static Check alone(File model, int threads, Sample sample) {
    Step step = sample.steps.get(0);
    String gap = sample.unchecked().isEmpty() ? sample.notInJava : sample.unchecked();
    if (gap.isEmpty() && (sample.steps.size() > 1 || step.getClass() != Step.class)) {
      gap = sample.leftOut.isEmpty() ? OLDER : sample.leftOut;
    }
    if (!gap.isEmpty()) {
      return new Check(sample, Status.UNCHECKED, gap, Float.NaN);
    }
    RuntimeLog log = new RuntimeLog();
    Module module = Replay.load(model, threads);
    try {
      EValue[] inputs = Values.copies(module.execute(step.inputs));
      EValue[] outputs = Values.copies(module.execute(step.method, inputs));
      Tensor score = module.execute(step.check, outputs)[0].toTensor();
      return scored(sample, score.getDataAsFloatArray()[0]);
    } catch (RuntimeException | OutOfMemoryError error) {
      return error(sample, log.explain(error));
    } finally {
      module.destroy();
    }
  }

  private static Check scored(Sample sample, float score) {
    if (!(score <= 1)) { // so that NaN fails
      return new Check(sample, Status.WRONG_OUTPUT, excess(score), score);
    }
    String gap = sample.unchecked();
    return new Check(sample, gap.isEmpty() ? Status.OK : Status.UNCHECKED, gap, score);
  }

  static Check error(Sample sample, String detail) {
    return new Check(sample, Status.ERROR, detail, Float.NaN);
  }

  private static String excess(float score) {
    return isFinite(score)
        ? String.format(Locale.ROOT, "its outputs are off by %.3g times what is allowed", score)
        : "its outputs are not the recorded ones, and their score is " + score;
  }

  private static boolean isFinite(float score) {
    return !Float.isNaN(score) && !Float.isInfinite(score);
  }

  /** Returns whether it gave a wrong answer, or none. */
  public boolean failed() {
    return status == Status.WRONG_OUTPUT || status == Status.ERROR;
  }

  JSONObject toJson(String device) throws JSONException {
    JSONObject metrics = new JSONObject();
    if (isFinite(score)) {
      metrics.put("score", score);
    }
    return sample.row(device)
        .put("status", status.words())
        .put("detail", detail)
        .put("metrics", metrics);
  }

  @Override
  public String toString() {
    return sample + ": " + status.words() + (detail.isEmpty() ? "" : ": " + detail);
  }
}
