package modelbundler;

import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import org.json.JSONArray;
import org.json.JSONException;
import org.json.JSONObject;
import org.pytorch.executorch.Module;

/** A sample or a scenario, as the model's index describes it. A sample has one step. */
final class Sample {
  private static final String GET_INDEX = "get_bundled_index";
  private static final int INDEX_VERSION = 1;

  final Object label; // its name, or else its index
  final String digest;
  final boolean reload;
  final String notInJava;
  final String leftOut; // why the one call has no score for it; empty if it has
  final List<Step> steps = new ArrayList<>();

  private Sample(JSONObject json) throws JSONException {
    JSONArray listed = json.getJSONArray("steps");
    for (int i = 0; i < listed.length(); i++) {
      steps.add(Step.of(listed.getJSONObject(i)));
    }
    label = json.has("name") ? json.get("name") : steps.get(0).index;
    digest = json.getString("digest");
    reload = json.optBoolean("reload");
    notInJava = json.optString("not_in_java");
    leftOut = json.optString("left_out");
  }

  /** Returns why the model cannot judge one of its steps, or nothing. */
  String unchecked() {
    for (Step step : steps) {
      if (!step.unchecked.isEmpty()) {
        return at(step) + step.unchecked;
      }
    }
    return "";
  }

  static List<Sample> listedIn(Module module, String model) throws JSONException {
    if (!Arrays.asList(module.getMethods()).contains(GET_INDEX)) {
      throw new IllegalArgumentException(
          model + " has no self-test. Add one with `model-bundler add --self-test`.");
    }
    JSONObject index = new JSONObject(module.execute(GET_INDEX)[0].toStr());
    if (index.getInt("version") > INDEX_VERSION) {
      throw new IllegalArgumentException(
          model + " is newer than this library. Write it again with `model-bundler java --force`.");
    }
    List<Sample> samples = new ArrayList<>();
    JSONArray listed = index.getJSONArray("samples");
    for (int i = 0; i < listed.length(); i++) {
      samples.add(new Sample(listed.getJSONObject(i)));
    }
    return samples;
  }

  /** Returns the fields with which each row of a result starts. */
  JSONObject row(String device) throws JSONException {
    return new JSONObject()
        .put("device", device)
        .put("method", steps.get(0).method)
        .put("sample", label)
        .put("index", steps.get(0).index);
  }

  /** Returns a prefix for messages that names the step, if there are several. */
  private String at(Step step) {
    return steps.size() > 1 ? "call " + steps.indexOf(step) + " (" + step.method + "): " : "";
  }

  @Override
  public String toString() {
    String shown = label instanceof String ? "'" + label + "'" : label.toString();
    return steps.get(0).method + "[" + shown + "]";
  }
}
