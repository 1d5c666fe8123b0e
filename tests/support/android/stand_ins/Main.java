import java.io.File;
import java.io.PrintStream;
import org.json.JSONArray;
import org.json.JSONObject;
import org.junit.runner.Description;
import org.junit.runner.JUnitCore;
import org.junit.runner.notification.Failure;
import org.junit.runner.notification.RunListener;
import org.pytorch.executorch.ExecuTorchRuntime;

/** Runs the instrumented test, and writes each outcome and what the runtime has to report.json. */
public class Main extends RunListener {
  private final JSONObject outcomes = new JSONObject();

  public static void main(String[] arguments) throws Exception {
    Main listener = new Main();
    JUnitCore junit = new JUnitCore();
    junit.addListener(listener);
    junit.run(Class.forName("modelbundler.BundledModelsTest"));
    JSONObject report =
        new JSONObject()
            .put("outcomes", listener.outcomes)
            .put("operators", new JSONArray(ExecuTorchRuntime.getRegisteredOps()))
            .put("backends", new JSONArray(ExecuTorchRuntime.getRegisteredBackends()));
    try (PrintStream file = new PrintStream(new File("report.json"), "UTF-8")) {
      file.print(report);
    }
  }

  @Override
  public void testStarted(Description test) {
    record(test, "passed", "");
  }

  @Override
  public void testFailure(Failure failure) {
    record(failure.getDescription(), "failed", String.valueOf(failure.getMessage()));
  }

  @Override
  public void testAssumptionFailure(Failure failure) {
    record(failure.getDescription(), "skipped", failure.getMessage());
  }

  private void record(Description test, String status, String message) {
    String model = test.getMethodName().replaceAll("^\\w+\\[(.*)]$", "$1");
    try {
      outcomes.put(model, new JSONArray().put(status).put(message));
    } catch (org.json.JSONException error) {
      throw new IllegalStateException(error);
    }
  }
}
