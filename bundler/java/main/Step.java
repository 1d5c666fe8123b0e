package modelbundler;

import java.util.ArrayList;
import java.util.List;
import org.json.JSONArray;
import org.json.JSONException;
import org.json.JSONObject;
import org.pytorch.executorch.EValue;

/** One call of a method. Its subclasses, a stream and a generation, make many. */
class Step {
  /** The argument {@code to} is the output {@code from} of the last call of a step. */
  static final class Link {
    final int to;
    final int step;
    final int from;

    Link(JSONObject json) throws JSONException {
      to = position(json, "to");
      step = json.getInt("step");
      from = position(json, "from");
    }
  }

  final String method;
  final int index;
  final String inputs;
  final String check;
  final String unchecked; // why the check gives no score; empty if it does
  final List<Link> links = new ArrayList<>();

  Step(JSONObject json) throws JSONException {
    method = json.getString("method");
    index = json.getInt("index");
    inputs = "get_bundled_input_for_" + method + "_" + index;
    check = "check_bundled_output_for_" + method + "_" + index;
    unchecked = json.optString("unchecked");
    JSONArray listed = json.optJSONArray("links");
    for (int i = 0; listed != null && i < listed.length(); i++) {
      links.add(new Link(listed.getJSONObject(i)));
    }
  }

  static Step of(JSONObject json) throws JSONException {
    if (json.has("chunks")) {
      return new Stream(json);
    }
    return json.has("generation") ? new Generation(json) : new Step(json);
  }

  /** Reads a path from the index. In a .pte it is one position in a flat list. */
  static int position(JSONObject json, String key) throws JSONException {
    return json.getJSONArray(key).getInt(0);
  }

  /** Returns the arguments of each call, but for those that links feed. */
  List<EValue[]> calls(EValue[] stored) {
    List<EValue[]> calls = new ArrayList<>();
    calls.add(stored);
    return calls;
  }

  /** Adds the figures that only this kind of step has to a row of the result. */
  void addFigures(JSONObject row, CallTimes before, CallTimes own) throws JSONException {}
}
