package android.os;

public class Build {
  public static final String DEVICE = "desktop";
  public static final String MODEL = "Desktop JVM";
  public static final String HARDWARE = "host";

  public static class VERSION {
    public static final String RELEASE = "none";
  }
}
