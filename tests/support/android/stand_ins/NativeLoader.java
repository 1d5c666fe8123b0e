package com.facebook.soloader.nativeloader;

public class NativeLoader {
  public static boolean isInitialized() {
    return true;
  }

  public static boolean loadLibrary(String name) {
    System.loadLibrary("c"); // bionic.c, which opens the others first
    System.loadLibrary("fbjni");
    System.loadLibrary(name);
    return true;
  }
}

interface NativeLoaderDelegate {}
