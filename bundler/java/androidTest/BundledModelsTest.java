package modelbundler;

import static org.junit.Assert.assertFalse;
import static org.junit.Assert.assertTrue;
import static org.junit.Assume.assumeTrue;

import android.content.Context;
import android.content.res.AssetManager;
import android.os.Bundle;
import androidx.test.platform.app.InstrumentationRegistry;
import java.io.File;
import java.io.FileOutputStream;
import java.io.IOException;
import java.io.InputStream;
import java.io.OutputStream;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.HashSet;
import java.util.List;
import java.util.Set;
import org.junit.Test;
import org.junit.runner.RunWith;
import org.junit.runners.Parameterized;

/**
 * Runs the self-test of each .pte among the assets, and saves each result as JSON.
 *
 * <p>The instrumentation's arguments are {@code models}, with assets or absolute paths between
 * commas, and those of {@link Options}.
 */
@RunWith(Parameterized.class)
public final class BundledModelsTest {
  private static final String OF_THE_TEST = "androidTest/"; // starts the names of its own assets
  private static final int COPY_BYTES = 1 << 16;
  private static final int LONGEST_TITLE = 120;

  private final String name;

  public BundledModelsTest(String name, String title) {
    this.name = name;
  }

  /** Android Test Orchestrator names a file after each test, and crashes on a slash. */
  @Parameterized.Parameters(name = "{1}")
  public static List<Object[]> tests() throws IOException {
    List<Object[]> tests = new ArrayList<>();
    Set<String> titles = new HashSet<>();
    for (String name : models()) {
      String title = name.replaceAll("[^\\w.-]", "_");
      title = title.substring(Math.max(title.length() - LONGEST_TITLE, 0));
      while (!titles.add(title)) {
        title += "_";
      }
      tests.add(new Object[] {name, title});
    }
    return tests;
  }

  private static List<String> models() throws IOException {
    String named = arguments().getString("models");
    if (named != null) {
      return Arrays.asList(named.trim().split("\\s*,\\s*", -1));
    }
    List<String> found = new ArrayList<>();
    find(app().getAssets(), "", "", found);
    find(test().getAssets(), OF_THE_TEST, "", found);
    assertFalse(
        "No .pte is among the assets. Put one there, or name its path in the argument `models`.",
        found.isEmpty());
    return found;
  }

  @Test
  public void givesTheRecordedAnswers() throws IOException {
    File saved = new File(resultsFolder(), name + ".json");
    saved.getParentFile().mkdirs();
    saved.delete(); // or a crash would leave the result of an earlier run
    Result result = run();
    result.save(saved);
    assertFalse(result.toString(), result.failed());
    assertTrue("No sample could be checked. " + result, result.count(Check.Status.OK) > 0);
    assumeTrue(result.toString(), result.passed()); // so it counts as skipped, and not as passed
  }

  private Result run() throws IOException {
    if (new File(name).isAbsolute()) {
      return SelfTest.run(new File(name), name, options());
    }
    File copy = File.createTempFile("model", ".pte", app().getCacheDir());
    try {
      try (InputStream asset = openAsset();
          OutputStream file = new FileOutputStream(copy)) {
        byte[] buffer = new byte[COPY_BYTES];
        for (int count = asset.read(buffer); count >= 0; count = asset.read(buffer)) {
          file.write(buffer, 0, count);
        }
      }
      return SelfTest.run(copy, name, options());
    } finally {
      copy.delete();
    }
  }

  private InputStream openAsset() throws IOException {
    return name.startsWith(OF_THE_TEST)
        ? test().getAssets().open(name.substring(OF_THE_TEST.length()))
        : app().getAssets().open(name);
  }

  private static void find(AssetManager assets, String prefix, String folder, List<String> found)
      throws IOException {
    for (String child : assets.list(folder)) {
      String path = folder.isEmpty() ? child : folder + "/" + child;
      if (child.endsWith(".pte")) {
        found.add(prefix + path);
      } else {
        find(assets, prefix, path, found);
      }
    }
  }

  /** Gradle names a folder that it copies to the host after the tests. */
  private static File resultsFolder() {
    String gradles = arguments().getString("additionalTestOutputDir");
    File folder = gradles != null ? new File(gradles) : app().getExternalFilesDir(null);
    return new File(folder != null ? folder : app().getFilesDir(), "model-bundler");
  }

  private static Options options() {
    Options options = new Options();
    Bundle given = arguments();
    if (given.containsKey("threads")) {
      options.threads(Integer.parseInt(given.getString("threads")));
    }
    if (given.containsKey("loads")) {
      options.loads(Integer.parseInt(given.getString("loads")));
    }
    if (given.containsKey("warmup")) {
      options.warmup(Integer.parseInt(given.getString("warmup")));
    }
    if (given.containsKey("runs")) {
      options.runs(Integer.parseInt(given.getString("runs")));
    }
    if (given.containsKey("seconds")) {
      options.seconds(Double.parseDouble(given.getString("seconds")));
    }
    return options;
  }

  private static Bundle arguments() {
    return InstrumentationRegistry.getArguments();
  }

  private static Context app() {
    return InstrumentationRegistry.getInstrumentation().getTargetContext();
  }

  private static Context test() {
    return InstrumentationRegistry.getInstrumentation().getContext();
  }
}
