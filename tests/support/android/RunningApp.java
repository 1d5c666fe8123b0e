import java.io.File;
import java.util.Arrays;
import java.util.HashSet;
import java.util.Set;
import modelbundler.Options;
import modelbundler.Result;
import modelbundler.SelfTest;
import org.pytorch.executorch.Module;

/** An app that has a model loaded on four threads, runs the self-test, and then uses its model. */
public class RunningApp {
  public static void main(String[] arguments) throws Exception {
    Module.load(arguments[0], Module.LOAD_MODE_MMAP, 1).destroy();
    Set<String> others = threads();
    Module own = Module.load(arguments[0], Module.LOAD_MODE_MMAP, 4);
    Set<String> pool = threads();
    pool.removeAll(others);
    own.forward(own.execute("get_bundled_input_for_forward_0"));
    Result result = SelfTest.run(new File(arguments[1]), new Options().loads(1).runs(1).warmup(0));
    if (pool.size() < 3 || !threads().containsAll(pool)) {
      throw new IllegalStateException("the app's threads " + pool + " are not all there");
    }
    own.forward(own.execute("get_bundled_input_for_forward_0"));
    System.out.println(result);
  }

  private static Set<String> threads() {
    return new HashSet<>(Arrays.asList(new File("/proc/self/task").list()));
  }
}
