package android.os;

/** The instrumentation's arguments, which are system properties here. */
public class Bundle {
  public boolean containsKey(String key) {
    return getString(key) != null;
  }

  public String getString(String key) {
    return System.getProperty("argument." + key);
  }
}
