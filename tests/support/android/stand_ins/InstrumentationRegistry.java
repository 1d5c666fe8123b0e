package androidx.test.platform.app;

import android.app.Instrumentation;
import android.os.Bundle;

public final class InstrumentationRegistry {
  public static Instrumentation getInstrumentation() {
    return new Instrumentation();
  }

  public static Bundle getArguments() {
    return new Bundle();
  }
}
