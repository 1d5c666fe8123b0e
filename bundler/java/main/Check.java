package modelbundler;

import java.io.File;
import java.util.List;
import java.util.Locale;
import org.json.JSONException;
import org.json.JSONObject;
import org.pytorch.executorch.EValue;

/** What became of one sample or scenario. */
public final class Check {
  /** Only {@code OK} is a pass. */
  public enum Status {
    OK,
    /** Java cannot run it, or the model cannot judge all of its outputs. */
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

  static Check of(File model, int threads, Sample sample) {
    if (!sample.notInJava.isEmpty()) {
      return new Check(sample, Status.UNCHECKED, sample.notInJava, Float.NaN);
    }
    String place = "";
    RuntimeLog log = new RuntimeLog();
    try (Replay replay = new Replay(model, threads, sample)) {
      String unchecked = null;
      float worst = Float.NaN;
      for (int position = 0; position < sample.steps.size(); position++) {
        Step step = sample.steps.get(position);
        place = sample.at(step);
        List<EValue[]> parts = replay.run(position);
        if (!step.unchecked.isEmpty()) {
          unchecked = place + step.unchecked;
          continue;
        }
        float score = replay.score(step, step.joined(parts));
        if (!(score <= 1)) { // so that NaN fails
          return new Check(sample, Status.WRONG_OUTPUT, place + excess(score), score);
        }
        worst = Float.isNaN(worst) ? score : Math.max(worst, score);
      }
      return unchecked == null
          ? new Check(sample, Status.OK, "", worst)
          : new Check(sample, Status.UNCHECKED, unchecked, worst);
    } catch (Replay.RefusedOutputs refused) {
      return new Check(sample, Status.WRONG_OUTPUT, place + refused.getMessage(), Float.NaN);
    } catch (RuntimeException | OutOfMemoryError error) {
      return error(sample, place + log.explain(error));
    }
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
