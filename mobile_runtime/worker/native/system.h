// All that differs between Linux, which includes Android, and other systems such as macOS.
#pragma once

#include <poll.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <cstdint>
#include <cstdlib>
#include <cstring>
#include <fstream>
#include <stdexcept>
#include <string>
#include <vector>

#ifdef __linux__
#include <fcntl.h>
#include <linux/perf_event.h>
#include <malloc.h>
#include <sched.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#endif

namespace os {

#ifdef __APPLE__
constexpr const char* kLibraryPrefix = "@rpath/";
#else
constexpr const char* kLibraryPrefix = "";
#endif

#ifdef __linux__

constexpr short kPeerClosed = POLLRDHUP;  // for poll: a socket's end, whatever is left to read

inline void die_with_parent() { prctl(PR_SET_PDEATHSIG, SIGKILL); }

inline void pin_to(const std::vector<int64_t>& cpus) {
  cpu_set_t set;
  CPU_ZERO(&set);
  for (int64_t cpu : cpus) CPU_SET(cpu, &set);
  if (!cpus.empty() && sched_setaffinity(0, sizeof set, &set)) {
    throw std::runtime_error("the device has no such CPU; check --cpus");
  }
}

inline int64_t status_bytes(const std::string& field) {
  std::ifstream status("/proc/self/status");
  for (std::string line; std::getline(status, line);) {
    if (line.rfind(field + ":", 0) == 0) return 1024 * std::stoll(line.substr(field.size() + 1));
  }
  return 0;
}

// Resident bytes, less the pages of libraries. They are 0 where the system does not tell.
inline int64_t own_memory() { return status_bytes("VmRSS") - status_bytes("RssFile"); }
inline int64_t own_peak_memory() { return status_bytes("VmHWM") - status_bytes("RssFile"); }
inline void reset_peak_memory() { std::ofstream("/proc/self/clear_refs") << "5"; }

// See keep_freed_memory in memory.py.
inline void keep_freed_memory() {
#ifdef __GLIBC__
  mallopt(M_TRIM_THRESHOLD, INT32_MAX);
  mallopt(M_MMAP_THRESHOLD, 1 << 25);
#endif
}

#else

constexpr short kPeerClosed = 0;

inline void die_with_parent() {}  // the parent kills its child, and an alarm ends an orphan
inline void pin_to(const std::vector<int64_t>& cpus) {
  if (!cpus.empty()) throw std::runtime_error("this system cannot pin a process to CPUs; leave out --cpus");
}
inline int64_t own_memory() { return 0; }
inline int64_t own_peak_memory() { return 0; }
inline void reset_peak_memory() {}
inline void keep_freed_memory() {}

#endif

// The rest of what meters.h needs. Its files stay open until the process ends.
#ifdef __linux__

class RunQueue {
 public:
  // How long this thread has stood waiting for a CPU, or -1 if the kernel does not tell.
  int64_t waited_ns() const {
    char text[80] = {};
    const char* space = pread(file_, text, sizeof text - 1, 0) > 0 ? std::strchr(text, ' ') : nullptr;
    return space ? std::atoll(space) : -1;
  }

 private:
  int file_ = open("/proc/thread-self/schedstat", O_RDONLY);
};

// A counter for this thread and those that it starts, outside the kernel.
class PerfEvent {
 public:
  PerfEvent(int64_t kind, int64_t config) {
    perf_event_attr attributes = {};
    attributes.type = kind;
    attributes.size = PERF_ATTR_SIZE_VER0;
    attributes.config = config;
    attributes.read_format = PERF_FORMAT_TOTAL_TIME_ENABLED | PERF_FORMAT_TOTAL_TIME_RUNNING;
    attributes.disabled = attributes.inherit = attributes.exclude_kernel = attributes.exclude_hv = 1;
    file_ = syscall(SYS_perf_event_open, &attributes, 0, -1, -1, 0UL);
    if (file_ < 0) error = std::string("perf_event_open: ") + std::strerror(errno);
  }

  void enable(bool on) const { ioctl(file_, on ? PERF_EVENT_IOC_ENABLE : PERF_EVENT_IOC_DISABLE, 0); }

  // The count so far, or -1 if the counter did not run for all the time that it was enabled.
  int64_t total() const {
    struct { int64_t count, enabled, running; } reading;
    return read(file_, &reading, sizeof reading) > 0 && reading.running >= reading.enabled ? reading.count : -1;
  }

  std::string error;  // why it could not be opened

 private:
  int file_;
};

#else

struct RunQueue {
  int64_t waited_ns() const { return -1; }
};

struct PerfEvent {
  PerfEvent(int64_t, int64_t) {}
  void enable(bool) const {}
  int64_t total() const { return -1; }
  std::string error = "only Linux has perf_event_open";
};

#endif

// Sends a client request without arguments. Outside Valgrind, these rotations do nothing.
inline void ask_valgrind(uint64_t code) {
  [[maybe_unused]] volatile uint64_t request[6] = {code};
#if defined(__linux__) && defined(__x86_64__)
  asm volatile("rolq $3, %%rdi; rolq $13, %%rdi; rolq $61, %%rdi; rolq $51, %%rdi; xchgq %%rbx, %%rbx"
               : : "a"(request) : "rdx", "cc", "memory");
#elif defined(__linux__) && defined(__aarch64__)
  asm volatile("mov x4, %0; ror x12, x12, #3; ror x12, x12, #13; ror x12, x12, #51; ror x12, x12, #61; orr x10, x10, x10"
               : : "r"(request) : "x3", "x4", "cc", "memory");
#endif
}

// A container or a chroot may lack these files. A runtime then crashes, or fails in a model's call.
inline void check_files_for(const std::string& engine) {
  auto require = [](const std::string& path, const std::string& folder) {
    if (access(path.c_str(), R_OK) == 0) return;
    throw std::runtime_error("the runtime needs " + path + ", which cannot be read on this device; mount " +
                             folder + " there, or run outside the container or sandbox");
  };
#if defined(__linux__) && (defined(__aarch64__) || defined(__arm__))
  require("/sys/devices/system/cpu/possible", "/sys");
  require("/sys/devices/system/cpu/present", "/sys");
  require("/proc/cpuinfo", "/proc");
#endif
  if (engine == "lite") require("/dev/urandom", "/dev");
}

}  // namespace os
