package android.app;

import android.content.Context;

public class Instrumentation {
  public Context getContext() {
    return new Context("androidTest");
  }

  public Context getTargetContext() {
    return new Context("main");
  }
}
