package modelbundler;

import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import org.json.JSONArray;
import org.json.JSONException;
import org.json.JSONObject;
import org.pytorch.executorch.EValue;
import org.pytorch.executorch.Tensor;

/** Gives a language model its prompt, and then the recorded tokens one by one. */
final class Generation extends Step {
  /** An argument that takes tokens, their positions, the first position, or a mask. */
  private static final class Feed {
    final int to;
    final String content;
    final String dtype;
    final int rank;
    final int size;

    Feed(JSONObject json) throws JSONException {
      to = position(json, "to");
      content = json.getString("with");
      dtype = json.getString("dtype");
      rank = json.getInt("rank");
      size = json.optInt("size");
    }
  }

  private final long[] tokens; // the prompt, and then the generated ones
  private final int prompt;
  private final int prefillCalls;
  private final boolean cached;
  private final List<Integer> ends = new ArrayList<>(); // of the tokens that each call is given
  private final List<Feed> feeds = new ArrayList<>();

  Generation(JSONObject json) throws JSONException {
    super(json);
    JSONObject generation = json.getJSONObject("generation");
    JSONArray listed = generation.getJSONArray("tokens");
    tokens = new long[listed.length()];
    for (int i = 0; i < tokens.length; i++) {
      tokens[i] = listed.getLong(i);
    }
    listed = generation.getJSONArray("feeds");
    for (int i = 0; i < listed.length(); i++) {
      feeds.add(new Feed(listed.getJSONObject(i)));
    }
    prompt = generation.getInt("prompt");
    cached = generation.getBoolean("cached");
    int prefill = generation.getInt("prefill");
    for (int end = prefill; end < prompt; end += prefill) {
      ends.add(end);
    }
    prefillCalls = ends.size() + 1;
    for (int end = prompt; end < tokens.length; end++) {
      ends.add(end);
    }
  }

  private int start(int call) {
    return cached && call > 0 ? ends.get(call - 1) : 0;
  }

  @Override
  List<EValue[]> calls(EValue[] stored) {
    List<EValue[]> calls = new ArrayList<>();
    for (int call = 0; call < ends.size(); call++) {
      EValue[] arguments = stored.clone();
      for (Feed feed : feeds) {
        arguments[feed.to] = argument(feed, numbers(feed.content, start(call), ends.get(call)));
      }
      calls.add(arguments);
    }
    return calls;
  }

  private long[] numbers(String content, int start, int end) {
    switch (content) {
      case "tokens":
        return Arrays.copyOfRange(tokens, start, end);
      case "start":
        return new long[] {start};
      case "positions":
        long[] positions = new long[end - start];
        for (int i = 0; i < positions.length; i++) {
          positions[i] = start + i;
        }
        return positions;
      case "mask":
        long[] mask = new long[end];
        Arrays.fill(mask, 1);
        return mask;
      default:
        throw new IllegalArgumentException("a generation cannot feed " + content);
    }
  }

  private static EValue argument(Feed feed, long[] numbers) {
    if (feed.dtype.equals("int")) {
      return EValue.from(numbers[0]);
    }
    long[] padded = Arrays.copyOf(numbers, Math.max(numbers.length, feed.size));
    long[] shape = Arrays.copyOfRange(new long[] {1, padded.length}, 2 - feed.rank, 2);
    if (feed.dtype.equals("int64")) {
      return EValue.from(Tensor.fromBlob(padded, shape));
    }
    int[] narrow = new int[padded.length];
    for (int i = 0; i < narrow.length; i++) {
      narrow[i] = (int) padded[i];
    }
    return EValue.from(Tensor.fromBlob(narrow, shape));
  }

  @Override
  void addFigures(JSONObject row, CallTimes before, CallTimes own) throws JSONException {
    CallTimes prefill = own.calls(0, prefillCalls);
    row.put("first_token_us", CallTimes.median(before.followedBy(prefill).totals()));
    row.put("prefill_tokens_per_s", prompt / prefill.medianSeconds());
    int decoded = ends.size() - prefillCalls;
    if (decoded > 0) {
      CallTimes decoding = own.calls(prefillCalls, ends.size());
      row.put("decode_tokens_per_s", decoded / decoding.medianSeconds());
    }
  }
}
