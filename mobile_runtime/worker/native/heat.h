// Pauses a run that has heated the processor. heat.py is its twin: keep them alike.
#pragma once

#include <algorithm>
#include <chrono>
#include <fstream>
#include <functional>
#include <string>
#include <thread>

namespace heat {

constexpr double kWarm = 50, kRise = 10, kSettled = 5, kMostDegrees = 200;
constexpr int kMostSeconds = 30, kMostZones = 256;

inline bool is_processor(const std::string& kind) {
  auto has = [&](const char* word) { return kind.find(word) != std::string::npos; };
  if (kind == "soc" || kind == "socd" || has("trip") || has("ocp")) return false;
  return has("cpu") || has("CPU") || has("soc") || has("pkg") || has("BIG");
}

// The processor's highest temperature in °C, or 0 where none can be read.
inline double temperature() {
  double hottest = 0;
  for (int number = 0; number < kMostZones; ++number) {
    std::string zone = "/sys/class/thermal/thermal_zone" + std::to_string(number), kind;
    double reading = 0;
    std::getline(std::ifstream(zone + "/type"), kind);
    if (is_processor(kind)) std::ifstream(zone + "/temp") >> reading;
    hottest = std::max(hottest, reading > kMostDegrees ? reading / 1000 : reading);
  }
  return hottest;
}

class Thermostat {
 public:
  // Returns the seconds that it waited. The first call only takes the starting temperature.
  int cool(const std::function<void()>& heartbeat) {
    double now = temperature();
    if (!start_) start_ = now;
    if (now <= std::max(start_ + kRise, kWarm)) return 0;
    for (int seconds = 1; seconds <= kMostSeconds; ++seconds) {
      for (int half = 0; half < 2; ++half) {
        heartbeat();
        std::this_thread::sleep_for(std::chrono::milliseconds(500));
      }
      now = temperature();
      if (now <= std::max(start_ + kSettled, kWarm)) return seconds;
    }
    start_ = now;  // something else keeps it hot
    return kMostSeconds;
  }

 private:
  double start_ = 0;
};

}  // namespace heat
