// All that differs between Linux, which includes Android, and other systems such as macOS.
#pragma once

#include <unistd.h>

#include <csignal>
#include <cstdint>
#include <fstream>
#include <stdexcept>
#include <string>
#include <vector>

#ifdef __linux__
#include <malloc.h>
#include <sched.h>
#include <sys/prctl.h>
#endif

namespace os {

#ifdef __APPLE__
constexpr const char* kLibraryPrefix = "@rpath/";
#else
constexpr const char* kLibraryPrefix = "";
#endif

#ifdef __linux__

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

inline void die_with_parent() {}  // the parent kills its child, and an alarm ends an orphan
inline void pin_to(const std::vector<int64_t>& cpus) {
  if (!cpus.empty()) throw std::runtime_error("this system cannot pin a process to CPUs; leave out --cpus");
}
inline int64_t own_memory() { return 0; }
inline int64_t own_peak_memory() { return 0; }
inline void reset_peak_memory() {}
inline void keep_freed_memory() {}

#endif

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
