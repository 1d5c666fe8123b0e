package android.content.res;

import java.io.File;
import java.io.FileInputStream;
import java.io.IOException;
import java.io.InputStream;

public class AssetManager {
  private final File root;

  public AssetManager(File root) {
    this.root = root;
  }

  /** As on Android, a file or a missing folder has no children. */
  public String[] list(String path) {
    String[] children = new File(root, path).list();
    return children == null ? new String[0] : children;
  }

  public InputStream open(String path) throws IOException {
    return new FileInputStream(new File(root, path));
  }
}
