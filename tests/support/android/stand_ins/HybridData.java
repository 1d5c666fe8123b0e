package com.facebook.jni;

/** Owns the C++ half of an object. libfbjni.so finds these fields and methods by name. */
public class HybridData {
  private final Destructor mDestructor = new Destructor();

  public boolean isValid() {
    return mDestructor.mNativePointer != 0;
  }

  public synchronized void resetNative() {
    long pointer = mDestructor.mNativePointer;
    mDestructor.mNativePointer = 0;
    if (pointer != 0) {
      Destructor.deleteNative(pointer);
    }
  }

  public static class Destructor {
    private volatile long mNativePointer;

    static native void deleteNative(long pointer);
  }
}
