package modelbundler;

import java.util.ArrayList;
import java.util.List;
import org.json.JSONException;
import org.json.JSONObject;
import org.pytorch.executorch.EValue;

/** Cuts one argument into chunks, and calls the method on each. */
final class Stream extends Step {
  private final int argument;
  private final int axis;
  private final int size;
  private final int rate; // elements a second, or 0
  private long length; // of the whole along the axis, once it was cut

  Stream(JSONObject json) throws JSONException {
    super(json);
    JSONObject chunks = json.getJSONObject("chunks");
    argument = position(chunks, "to");
    axis = chunks.getInt("axis");
    size = chunks.getInt("size");
    rate = chunks.optInt("rate");
  }

  @Override
  List<EValue[]> calls(EValue[] stored) {
    Values whole = Values.of(stored[argument].toTensor());
    length = whole.shape[axis];
    List<EValue[]> calls = new ArrayList<>();
    for (int start = 0; start < length; start += size) {
      EValue[] arguments = stored.clone();
      arguments[argument] = whole.slice(axis, start, size).toEValue();
      calls.add(arguments);
    }
    return calls;
  }

  @Override
  void addFigures(JSONObject row, CallTimes before, CallTimes own) throws JSONException {
    double[] chunks = own.all();
    row.put("chunk_us", CallTimes.median(chunks));
    row.put("chunk_p90_us", CallTimes.percentile(chunks, 90));
    row.put("chunk_p99_us", CallTimes.percentile(chunks, 99));
    if (rate > 0) {
      row.put("real_time_factor", own.medianSeconds() * rate / length);
    }
  }
}
