package com.facebook.jni;

// libfbjni.so registers these native methods as it loads. Nothing here calls them.

class NativeRunnable {
  native void run();
}

class ThreadScopeSupport {
  static native void runStdFunctionImpl(long function);
}
