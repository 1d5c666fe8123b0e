package modelbundler;

import android.os.Build;
import java.io.File;
import java.io.FileOutputStream;
import java.io.IOException;
import java.io.OutputStream;
import java.nio.charset.StandardCharsets;
import java.util.ArrayList;
import java.util.Collections;
import java.util.List;
import org.json.JSONArray;
import org.json.JSONException;
import org.json.JSONObject;

/** A model's checks and times. {@code model-bundler bench} and {@code compare} read its JSON. */
public final class Result {
  static final String DEVICE = "app:" + Build.DEVICE;
  private static final int VERSION = 1;

  private final String model;
  private final List<Check> checks = new ArrayList<>();
  private final JSONArray timings = new JSONArray();

  Result(String model) {
    this.model = model;
  }

  void add(Check check) {
    checks.add(check);
  }

  void add(JSONObject timing) {
    timings.put(timing);
  }

  public List<Check> checks() {
    return Collections.unmodifiableList(checks);
  }

  /** Returns whether every sample ran, and all its outputs were judged to be right. */
  public boolean passed() {
    return !checks.isEmpty() && count(Check.Status.OK) == checks.size();
  }

  /** Returns whether a sample gave a wrong answer or none. Unchecked ones neither pass nor fail. */
  public boolean failed() {
    return count(Check.Status.WRONG_OUTPUT) + count(Check.Status.ERROR) > 0;
  }

  public int count(Check.Status status) {
    int count = 0;
    for (Check check : checks) {
      if (check.status == status) {
        count++;
      }
    }
    return count;
  }

  public void save(File file) throws IOException {
    try (OutputStream stream = new FileOutputStream(file)) {
      stream.write(toJson().getBytes(StandardCharsets.UTF_8));
    }
  }

  public String toJson() {
    try {
      JSONArray checked = new JSONArray();
      for (Check check : checks) {
        checked.put(check.toJson(DEVICE));
      }
      JSONArray notes = new JSONArray();
      if (timings.length() > 0) {
        notes.put("An app took these times, in one process. They include Java's JNI calls.");
      }
      return new JSONObject()
          .put("kind", "benchmark")
          .put("version", VERSION)
          .put("machines", new JSONArray().put(machine()))
          .put("failures", new JSONArray())
          .put("notes", notes)
          .put("model", model)
          .put("results", timings)
          .put("self_test", checked)
          .toString();
    } catch (JSONException notANumber) {
      throw new IllegalStateException(notANumber);
    }
  }

  private static JSONObject machine() throws JSONException {
    return new JSONObject()
        .put("device", DEVICE)
        .put("product", Build.MODEL + ", Android " + Build.VERSION.RELEASE)
        .put("cpu", Build.HARDWARE + " " + System.getProperty("os.arch"))
        .put("runtime", "the app's executorch")
        .put("governor", JSONObject.NULL)
        .put("temperature_c", JSONObject.NULL)
        .put("battery_percent", JSONObject.NULL);
  }

  /** Returns the verdict, and a line for each sample. */
  @Override
  public String toString() {
    String verdict = passed() ? "OK" : failed() ? "FAILED" : "PARTLY CHECKED";
    StringBuilder text = new StringBuilder(verdict + ": " + model);
    for (Check check : checks) {
      text.append('\n').append(check);
    }
    return text.toString();
  }
}
