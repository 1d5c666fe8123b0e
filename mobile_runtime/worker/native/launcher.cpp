// Starts the portable runner through the loader and libc that travel with it in lib/, as Android
// has neither. This program is linked statically, so it needs nothing of the device.
#include <limits.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <string>
#include <vector>

int main(int count, char** words) {
  char self[PATH_MAX] = {};
  std::string path = readlink("/proc/self/exe", self, sizeof self - 1) > 0 ? self : words[0];
  std::string lib = path.substr(0, path.rfind('/') + 1) + "lib";
  std::string loader = lib + "/" LOADER, runner = lib + "/runner", option = "--library-path";
  std::vector<char*> arguments = {loader.data(), option.data(), lib.data(), runner.data()};
  arguments.insert(arguments.end(), words + 1, words + count + 1);  // with the closing null
  unsetenv("LD_PRELOAD");  // what the device preloads, as Termux does, is for its own libc
  execv(loader.c_str(), arguments.data());
  std::fprintf(stderr, "Error: cannot start %s: %m. Copy the folder lib along with the runner, and let its "
               "files be executed.\n", loader.c_str());
  return 2;
}
