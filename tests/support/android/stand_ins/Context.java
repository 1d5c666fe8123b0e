package android.content;

import android.content.res.AssetManager;
import java.io.File;

/** Its folders lie in the current one. */
public class Context {
  private final String sourceSet;

  public Context(String sourceSet) {
    this.sourceSet = sourceSet;
  }

  public AssetManager getAssets() {
    return new AssetManager(new File("src/" + sourceSet + "/assets"));
  }

  public File getCacheDir() {
    return made("cache");
  }

  public File getExternalFilesDir(String type) {
    return made("external");
  }

  private static File made(String name) {
    File folder = new File(name);
    folder.mkdirs();
    return folder;
  }
}
