// Android's libc on top of glibc, as far as ExecuTorch needs it. Here stands only what differs:
// own_NAME takes the place of NAME. bionic.py adds a line for every name that the libraries import.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { FILE_BYTES = 152, MUTEX_BYTES = 40, JNI_1_6 = 0x10006, LOG_WARN = 5 };
enum { SC_PAGESIZE = 0x27, SC_PAGE_SIZE = 0x28, SC_PROCESSORS = 0x60, SC_PROCESSORS_ONLINE = 0x61 };

// The JVM has loaded libstdc++ and libgcc, whose names must not win over those of Android's libc++.
int JNI_OnLoad(void* vm, void* reserved) {
  if (!dlopen("libexecutorch.so", RTLD_NOW | RTLD_DEEPBIND)) {
    fprintf(stderr, "%s\n", dlerror());
    abort();
  }
  return JNI_1_6;
}

// The standard streams are the three items of an array.
__attribute__((symver("__sF@LIBC"))) char streams[3][FILE_BYTES];
__attribute__((symver("stdout@LIBC"))) void* output_stream = streams[1];
__attribute__((symver("stderr@LIBC"))) void* error_stream = streams[2];

static FILE* stream(void* file) {
  return file == streams[1] ? stdout : file == streams[2] ? stderr : file;
}

#define WITH_ARGUMENTS(last, call) \
  va_list arguments;               \
  va_start(arguments, last);       \
  int result = call;               \
  va_end(arguments);               \
  return result

static int own_vfprintf(void* file, const char* format, va_list arguments) {
  return vfprintf(stream(file), format, arguments);
}
static int own_fprintf(void* file, const char* format, ...) {
  WITH_ARGUMENTS(format, own_vfprintf(file, format, arguments));
}
static size_t own_fwrite(const void* data, size_t size, size_t count, void* file) {
  return fwrite(data, size, count, stream(file));
}
static int own_fputs(const char* text, void* file) { return fputs(text, stream(file)); }
static int own_fputc(int character, void* file) { return fputc(character, stream(file)); }
static int own_fflush(void* file) { return fflush(stream(file)); }

static long own_sysconf(int name) {
  if (name == SC_PAGESIZE || name == SC_PAGE_SIZE) return sysconf(_SC_PAGESIZE);
  if (name == SC_PROCESSORS || name == SC_PROCESSORS_ONLINE) return sysconf(_SC_NPROCESSORS_ONLN);
  return -1;
}

// On arm64, glibc's mutex ends in padding that Android's lacks.
static int own_pthread_mutex_init(void* mutex, const pthread_mutexattr_t* attributes) {
  pthread_mutex_t whole;
  int status = pthread_mutex_init(&whole, attributes);
  memcpy(mutex, &whole, MUTEX_BYTES);
  return status;
}

static int* own___errno(void) { return &errno; }
static char* own___gnu_strerror_r(int code, char* text, size_t size) {
  return strerror_r(code, text, size);
}
static size_t own___strlen_chk(const char* text) { return strlen(text); }
static char* own___strchr_chk(const char* text, int character) { return strchr(text, character); }
static char* own___strrchr_chk(const char* text, int character) { return strrchr(text, character); }
static ssize_t own___write_chk(int file, const void* data, size_t size) {
  return write(file, data, size);
}
static int own___system_property_get(const char* name, char* value) { return value[0] = 0; }
static void own_android_set_abort_message(const char* message) { fprintf(stderr, "%s\n", message); }
static void own___assert2(const char* file, int line, const char* function, const char* claim) {
  fprintf(stderr, "%s:%d: %s\n", file, line, claim);
  abort();
}

// liblog.so
int __android_log_vprint(int priority, const char* tag, const char* format, va_list arguments) {
  if (priority < LOG_WARN) return 0;
  vfprintf(stderr, format, arguments);
  return fputc('\n', stderr);
}
int __android_log_print(int priority, const char* tag, const char* format, ...) {
  WITH_ARGUMENTS(format, __android_log_vprint(priority, tag, format, arguments));
}
int __android_log_write(int priority, const char* tag, const char* text) {
  return __android_log_print(priority, tag, "%s", text);
}
void __android_log_assert(const char* claim, const char* tag, const char* format, ...) {
  fprintf(stderr, "%s: %s\n", tag, format ? format : claim);
  abort();
}

// Exports `name` under Android's version of it. The loader asks pick_NAME where it leads.
#define EXPORT(name, version, target)                 \
  static void* pick_##name(void) { return target; }   \
  __attribute__((ifunc("pick_" #name), symver(#name "@" #version))) void android_##name(void);
#define REPLACE(name, version) EXPORT(name, version, own_##name)
#define FORWARD(name, version)                \
  extern void glibc_##name(void) __asm__(#name); \
  EXPORT(name, version, glibc_##name)
