package modelbundler;

import java.util.Arrays;
import java.util.List;
import org.pytorch.executorch.Module;

/** What ExecuTorch logs from now on. Its exceptions have only a code, and the log has the cause. */
final class RuntimeLog {
  private static final String ERROR_MARK = "] E ";

  private final List<String> earlier = Arrays.asList(Module.readLogBufferStatic());

  /** Returns the exception's message, and the first error that was logged. */
  String explain(Throwable error) {
    String message = error.getMessage() == null ? error.toString() : error.getMessage();
    message = message.trim().split("\n", 2)[0]; // some releases append the whole log
    for (String entry : Module.readLogBufferStatic()) {
      int mark = entry.indexOf(ERROR_MARK);
      if (mark >= 0 && !earlier.contains(entry)) {
        return message + " (" + entry.substring(mark + ERROR_MARK.length()).trim() + ")";
      }
    }
    return message;
  }
}
